"""The prose of a Markdown or plain text: what is left without code blocks and markup."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_WITH_PROSE = "inline", "html_block"
# It always matches, since both the byte order mark and the front matter may be absent.
_FRONT_MATTER = re.compile(
    r"(?s)\ufeff?(?:(---|\+\+\+) *\r?\n(?=\S).*?\n(?:\1|\.\.\.) *(?:\r?\n|\Z))?"
)
# Markdown takes indented lines for code, but a letter indents its sentences too.
_INDENTED_PROSE = re.compile(r"""\s*["“]?[A-Z][a-z'’]*(?:,? [A-Za-z'’]+){3}[^={}<>$_/\\|]*""")
_CODE_ELEMENT = re.compile(r"(?is)<(code|kbd|pre|samp|script|style|tt)\b.*?(?:</\1>|\Z)")
_MARKUP = re.compile(
    r"""(?mx) ^[ \t>]* (?:(?:\#+ | [-+*](?:\ \[[ xX]\])? | \d+[.)]) [ \t]+)?  # of a block
    | (?<![^\W_]) [*_~]+ (?=\S) | (?<=\S) [*_~]+ (?![^\W_])  # emphasis
    | </?(?:a|b|i|u|em|strong|span|mark|small) (?:\s[^<>]*)? >"""
)


class Prose(NamedTuple):
    text: str  # the blocks, with a blank line between them
    offsets: list[int]  # of each character in the source; -1 for inline code, which is only context


def prose_of(source: str) -> Prose:
    source = re.sub(r"\r(?!\n)", "\n", source)  # which keeps the offsets
    characters, offsets, env = list[str](), list[int](), dict[str, Any]()
    for start, stop, is_html in _blocks(source, env):
        block = source[start:stop].rstrip()
        found: dict[str, Any] = env | {"source": block, "code": [], "markup": [], "tags": []}
        _parser().inline.parse(block, _parser(), found, [])
        shown, places = [*block, "\n", "\n"], [*range(start, start + len(block)), -1, -1]
        markup = _within(found["markup"] + [one.span() for one in _MARKUP.finditer(block)])
        code = _within(found["code"] + [one.span() for one in _CODE_ELEMENT.finditer(block)])
        for at in (tags := _within(found["tags"]) - markup - code) | code:
            shown[at], places[at] = "\n" if is_html and at in tags else shown[at], -1
        kept = [at for at in range(len(shown)) if at in code or at not in markup]
        characters += (shown[at] for at in kept)
        offsets += (places[at] for at in kept)
    return Prose("".join(characters), offsets)


def _within(spans: list[tuple[int, int]]) -> set[int]:
    return {at for span in spans for at in range(*span)}


def _blocks(source: str, env: dict[str, Any]) -> Iterator[tuple[int, int, bool]]:
    """Yields where each block of prose starts and stops, and whether it is HTML."""
    first = found.end() if (found := _FRONT_MATTER.match(source)) else 0
    ends = (first + end.end() for end in re.finditer("\n", source[first:]))
    lines, done = [first, *ends, len(source)], 0
    tokens = _parser().parse(source[first:], env)
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        is_indented = token.type == "code_block" and _INDENTED_PROSE.fullmatch(token.content)
        # The cells of a table's row share their line.
        if token.map and token.map[0] >= done and (is_indented or token.type in _WITH_PROSE):
            start, done = token.map
            if is_indented and following and following.type == "paragraph_open" and following.map:
                done = following.map[1] if following.map[0] == done else done  # a first line
            yield lines[start], lines[done], token.type == "html_block"


@cache
def _parser() -> "MarkdownIt":
    """Builds a parser whose inline rules note their spans, as its inline tokens have none."""
    from markdown_it import MarkdownIt, rules_inline

    def noting(rule: Callable[[Any, bool], bool], kind: str) -> Callable[[Any, bool], bool]:
        def noted(state: Any, silent: bool) -> bool:
            start = state.pos
            if (matched := rule(state, silent)) and not silent and state.src is state.env["source"]:
                spans = [(start, state.pos)]
                if rule is rules_inline.link:  # its label is prose
                    label_end = state.md.helpers.parseLinkLabel(state, start)
                    spans = [(start, start + 1), (label_end, state.pos)]
                state.env[kind] += spans
            return matched

        return noted

    parser = MarkdownIt().enable("table").disable("inline")
    parser.inline.ruler.at("backticks", noting(rules_inline.backtick, "code"))
    parser.inline.ruler.at("html_inline", noting(rules_inline.html_inline, "tags"))
    parser.inline.ruler.at("image", noting(rules_inline.image, "markup"))
    parser.inline.ruler.at("link", noting(rules_inline.link, "markup"))
    return parser
