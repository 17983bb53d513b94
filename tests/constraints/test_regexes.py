"""Regular expressions as automata, against Python's own matcher."""

import itertools
import random
import re

import pytest

import unmask
from unmask.constraints.automata import Budget
from unmask.constraints.patterns import compiled, pattern_of
from unmask.constraints.regexes import containing, matching

TEXTS = ["".join(t) for n in range(4) for t in itertools.product("aB1 é\n", repeat=n)]


def drawn(rng, depth=3):
    if not depth:
        return rng.choice(["a", "b", ".", r"\d", r"\S", "[^a]", "[a-é]", r"[^\s1]", "", "(?i:b)"])
    one, two = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    repeat = rng.choice(["*", "+", "?", "{2}", "{,2}", "{1,2}?", "{2,}"])
    return rng.choice([one + two, f"(?:{one}|{two})", f"({one}){repeat}"])


def test_drawn_expressions_match_what_python_matches():
    rng = random.Random(0)
    for _ in range(60):
        written = drawn(rng)
        anchored = rng.choice(["{}", "^{}", "{}$", "^{}$|1", "^(?=.*a){}", "^(?!a){}"]).format(
            written
        )
        whole, partial = matching(written, Budget()), containing(anchored, Budget())
        for text in TEXTS:
            assert whole.accepts(map(ord, text)) == bool(re.fullmatch(written, text)), written
            found = re.search(anchored.replace("$", r"\Z"), text)  # as in JavaScript
            assert partial.accepts(map(ord, text)) == bool(found), (anchored, text)


@pytest.mark.parametrize(
    ("written", "text", "other"),
    [
        ("A.{1,20}", "A" + "é" * 20, "A" + "é" * 21),
        ("Answer: .{1,100}", "Answer: 😀", "Answer: "),
        (r"[A-Z][A-Za-z ]{10,40}\.", "The old fox runs.", "The fox."),
        ("- .{1,60}", "- a", "- a\nb"),
        (r'{"a": \d+}', '{"a": 12}', '{"a": ٣}'),
        ("a{,3}b", "aaab", "aaaab"),
        (r"(?a)\w+", "a_1", "é"),
        ("(?x) a b  # two letters", "ab", "a b"),
        (r"[[:upper:]][\p{Greek}1]\x{e9}(?<x>\PL)\z", "Aβé!", "Aβéa"),
        ("(?i)[^k]", "a", "K"),
    ],
)
def test_everyday_expressions_compile(written, text, other):
    own = compiled(pattern_of({"regex": written}))
    assert (own.accepts(text.encode()), own.accepts(other.encode())) == (True, False)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("((a{999}){999}){999}", "too large"),
        ("(){999999999}", "too large"),
        (r"\p{L}{1,999}", "too large"),
        ("(" * 5000 + ")" * 5000, "nested too deeply"),
        (r"\p{Nothing}", "does not parse"),
        (r"[^\s\S]", "can match nothing"),
        (r"\ba", "word boundary"),
        ("[a-z&&[^e]]", "set operation"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_gives_the_real_cause(written, cause):
    with pytest.raises(unmask.SettingsError, match=cause):
        pattern_of({"regex": written})
