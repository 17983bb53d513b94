"""The values of `format` that are enforced. Each admits the usual forms, and only valid ones."""

from functools import cache

from unmask.constraints.automata import Budget, Dfa
from unmask.constraints.regexes import matching

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURS = r"(?:0[48]|[2468][048]|[13579][26])"
_DAY = r"(?:0[1-9]|1\d|2[0-8])"
_DATE = (
    rf"(?:{_YEAR}-(?:02-{_DAY}|(?:0[469]|11)-(?:{_DAY}|29|30)|(?:0[13578]|1[02])-(?:{_DAY}|29|3[01]))"
    rf"|(?:\d\d{_FOURS}|{_FOURS}00)-02-29)"
)
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d+)?(?:Z|[+-]{_CLOCK})"
# RFC 3339 lets no unit be skipped between two others.
_HOURS = r"T(?:\d{1,9}H(?:\d{1,9}M(?:\d{1,9}S)?)?|\d{1,9}M(?:\d{1,9}S)?|\d{1,9}S)"
_DAYS = r"(?:\d{1,9}Y(?:\d{1,9}M(?:\d{1,9}D)?)?|\d{1,9}M(?:\d{1,9}D)?|\d{1,9}D)"

_HEX = "[0-9A-Fa-f]"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_GROUP = f"{_HEX}{{1,4}}"
_LABEL = r"[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*"
_SHORT_LABEL = r"[A-Za-z0-9](?:-?[A-Za-z0-9]){0,30}"  # at most 63 characters
_HOST = rf"(?:{_SHORT_LABEL}\.)*{_SHORT_LABEL}"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_EMAIL = rf"{_ATOM}(?:\.{_ATOM})*@(?:{_LABEL}\.)+[A-Za-z]{{2,}}"

_NAME = rf"(?:[\w.~!$&'()*+,;=-]|%{_HEX}{_HEX})"
_SEGMENT = rf"(?:{_NAME}|[:@])"
_PATH = rf"(?:/{_SEGMENT}*)*"
_SUFFIX = rf"(?:\?(?:{_SEGMENT}|[/?])*)?(?:#(?:{_SEGMENT}|[/?])*)?"
_AUTHORITY = rf"//(?:(?:{_NAME}|:)+@)?{_NAME}*(?::\d+)?{_PATH}"
_URI = rf"[A-Za-z][A-Za-z0-9+.-]*:(?:{_AUTHORITY}|/?{_SEGMENT}+{_PATH}){_SUFFIX}"
_REFERENCE = rf"{_URI}|(?:{_AUTHORITY}|/(?:{_SEGMENT}+{_PATH})?|{_NAME}+{_PATH})?{_SUFFIX}"
_POINTER = r"(?:/(?:[^/~]|~[01])*)*"


def _groups(count: int, at_most: bool = False) -> str:
    if not count:
        return ""
    return f"(?:{_GROUP}(?::{_GROUP}){{{'0,' * at_most}{count - 1}}}){'?' * at_most}"


FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|\d{{1,9}}W)",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOST,
    "idn-hostname": _HOST,
    "ipv4": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "ipv6": "|".join([_groups(8), *(f"{_groups(n)}::{_groups(7 - n, True)}" for n in range(8))]),
    "uri": _URI,
    "iri": _URI,
    "uri-reference": _REFERENCE,
    "iri-reference": _REFERENCE,
    "uri-template": r"(?:[\w.~:/?#@!$&()*+,;=-]|\{[+#./;?&]?\w+\*?(?:,\w+\*?)*\})*",
    "uuid": "-".join(f"{_HEX}{{{count}}}" for count in (8, 4, 4, 4, 12)),
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]+0?)(?:#|{_POINTER})",
}
LONGEST = {"hostname": 253, "idn-hostname": 253}
TESTED = {"regex"}  # not a regular language


@cache
def automaton(name: str) -> Dfa:
    return matching(FORMATS[name], Budget())
