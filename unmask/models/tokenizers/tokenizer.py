"""Text to ids and back. Whatever a user types stays text, special-token strings included."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, SupportsInt

import numpy as np

from decoding.types import Ints, Vocabulary
from unmask.errors import UnmaskError, first_line
from unmask.models.tokenizers.codecs import Codec

_BROKEN = "\ufffd"  # what part of a character's bytes decodes to
_LONGEST_CHARACTER_RUN = 16  # tokens
# A byte-level vocabulary writes a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
_USUAL_TAGS = [
    f"<{end}{name}>" for name in ("think", "tool_call", "tool_response") for end in ("", "/")
]
_QUOTED = re.compile(r"""(?s)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
# The parameters of transformers' renderer, and what it gives to every template.
_NOT_ARGUMENTS = {"messages", "conversations", "tools", "chat_template", "add_generation_prompt"}
_NOT_ARGUMENTS |= {"continue_final_message", "return_assistant_tokens_mask"}


def is_control(token: str, codec: Codec) -> bool:
    return token in codec.controls or bool(re.fullmatch(r"<\|\w+\|>", token))


def _tags_of(codec: Codec, reasoning_tokens: Iterable[str]) -> set[str]:
    """Finds tokens such as <think>, which structure a chat but are not marked as special."""
    written = re.findall(r"<[^\s<>]+>|\[[^\s\[\]]+\]", codec.template or "")
    return {*written, *reasoning_tokens, *_USUAL_TAGS} & codec.added


class Tokenizer:
    """A model's tokenizer.

    Public are `encode`, `decode`, `token_text`, `vocab_size`, `mask_id` and `ending_ids`.
    """

    def __init__(
        self, codec: Codec, size: int, vocabulary: Vocabulary, reasoning_tokens: Iterable[str] = ()
    ) -> None:
        self.vocab_size = size  # the width of the logits
        self.mask_id, self.ending_ids = vocabulary.mask_id, vocabulary.ending_ids
        if not isinstance(codec.template, str | None):
            raise UnmaskError("The tokenizer's chat_template is not text.")
        self.codec = codec
        self.tokens = {token_id: token for token, token_id in codec.vocab.items()}
        controls = {token for token in codec.vocab if is_control(token, codec)}
        controls |= {self.tokens.get(i, "") for i in (self.mask_id, *self.ending_ids)}
        controls, tags = controls - {""}, _tags_of(codec, reasoning_tokens)
        codec.keep_as_text(tags)
        unknown = {self.id_of("unk_token")}
        self.control_ids = {codec.vocab[token] for token in controls} - unknown
        # Only a chat template or the model may write these.
        self._reserved_ids = {codec.vocab[token] for token in controls | tags} - unknown
        reserved = sorted(controls | tags, key=len, reverse=True)
        self._reserved = re.compile(f"({'|'.join(map(re.escape, reserved)) or '(?!)'})")
        # Decoding after a word keeps the space that some tokenizers drop at the start.
        self._anchor = codec.encode(["a"])[0]
        self._anchor_length = len(codec.decode(self._anchor))
        self._alone: dict[int, str] = {}

    def id_of(self, role: str) -> int | None:
        return self.codec.vocab.get(self.codec.named.get(role))  # type: ignore[arg-type]

    @cached_property
    def fingerprint(self) -> str:
        listed = json.dumps(sorted(self.codec.vocab.items()), ensure_ascii=False)
        return hashlib.sha256(listed.encode()).hexdigest()

    def encode(self, text: str) -> list[int]:
        """Adds no special token, and reads none: a typed "<think>" is ordinary text."""
        return self.encode_many([text])[0]

    def encode_many(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            ids if self._reserved_ids.isdisjoint(ids) else self._spelled_out(ids)
            for ids in self.codec.encode(texts)
        ]

    def _spelled_out(self, ids: list[int]) -> list[int]:
        """Spells out a reserved token that the tokenizer's own model can produce."""
        spelled: list[int] = []
        for token_id in ids:
            if token_id in self._reserved_ids:
                for character in self.tokens[token_id]:
                    spelled += self.codec.encode([character])[0]
            else:
                spelled.append(token_id)
        return spelled

    def template_reads(self, name: str) -> bool:
        """Tells whether the chat template's code, and not its text, mentions this variable."""
        code = re.findall(r"(?s){[{%](.*?)[%}]}", self.codec.template or "")
        return any(name in re.findall(r"\w+", _QUOTED.sub("", part)) for part in code)

    @cached_property
    def writes_json_tool_calls(self) -> bool:
        """Whether the template lists tools, and writes <tool_call>{"name": ...}</tool_call>."""
        call = {"name": "probe", "arguments": {"key": 1}}
        asked = {"role": "user", "content": "a"}
        called = {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}
        parameters = {"type": "object", "properties": {}}
        tool = {"name": "listed_probe", "description": "a", "parameters": parameters}
        try:
            text = self._render([asked, called], {}, [{"type": "function", "function": tool}])
        except UnmaskError:
            return False
        form = rf"<tool_call>\s*{re.escape(json.dumps(call))}\s*</tool_call>"
        return "listed_probe" in text and bool(re.search(form, text))

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        arguments: Mapping[str, Any],
        omits: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> list[int]:
        """Encodes a chat, with `arguments` for its template. Every given string stays text."""
        # A marker inside each typed tag keeps it apart from the template's own. Digits survive
        # whatever a template does to a string.
        marker = str(10**30 + secrets.randbelow(10**30))

        def marked(value: Any) -> Any:
            if isinstance(value, str):
                return self._reserved.sub(lambda found: marker.join(found[0]), value)
            if isinstance(value, Mapping):
                return {marked(key): marked(item) for key, item in value.items()}
            return [*map(marked, value)] if isinstance(value, list | tuple) else value

        rendered = self._render(marked(messages), marked(arguments), marked(tools))
        rendered = re.sub(omits, "", rendered, count=1) if omits else rendered
        ids = [*self.codec.chat_prefix]
        for index, part in enumerate(self._reserved.split(rendered)):
            ids += [self.codec.vocab[part]] if index % 2 else self.encode(part.replace(marker, ""))
        return ids

    def _render(self, messages: Any, arguments: Mapping[str, Any], tools: Any) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        if taken := sorted(_NOT_ARGUMENTS & arguments.keys()):
            raise UnmaskError(f"template_arguments cannot set {taken[0]}, which unmask sets.")
        try:
            rendered: str = render_jinja_template(
                [[{**one, "content": one.get("content") or ""} for one in messages]],
                tools=tools or None,
                chat_template=self.codec.template,
                add_generation_prompt=True,
                **{**self.codec.named, **arguments},
            )[0][0]
            rendered.encode()  # refuses half a surrogate pair
        except Exception as error:  # a template can raise anything
            cause = first_line(error)
            raise UnmaskError(f"The model's chat template refuses the prompt: {cause}.") from error
        return rendered

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Returns the text of these ids, special tokens included."""
        return self.codec.decode([*map(int, ids)])

    def decode_continuation(self, ids: Sequence[int]) -> str:
        return self.codec.decode([*self._anchor, *ids])[self._anchor_length :]

    def token_text(self, token_id: SupportsInt) -> str:
        """Returns a token's text as it reads inside a sentence, so with any space before it."""
        token_id = int(token_id)
        if token_id not in self._alone:
            self._alone[token_id] = self.decode_continuation([token_id])
        return self._alone[token_id]

    def label(self, token_id: int) -> str:
        """Returns the token's text, or its name where it is part of a character."""
        piece = self.token_text(token_id)
        return self.tokens.get(token_id, "") if _BROKEN in piece else piece

    def spelling(self, token_id: int) -> bytes:
        """Returns the token's bytes, which may be part of a character, or none if unknown."""
        piece, name = self.decode_continuation([token_id]), self.tokens[token_id]
        if _BROKEN not in piece or _BROKEN in name:
            return piece.encode()
        if re.fullmatch(r"<0x[0-9A-F]{2}>", name):
            return bytes.fromhex(name[3:5])
        return bytes(map(_BYTE_OF.__getitem__, name)) if _BYTE_OF.keys() >= {*name} else b""

    def pieces(self, ids: Sequence[int], mask_id: int) -> list[str | None]:
        """Returns each token's text, or None for a mask. A split character goes to its last."""
        pieces: list[str | None] = []
        run: list[int] = []
        shown = 0
        for token_id in ids:
            if token_id == mask_id:
                pieces.append(None)
                run, shown = [], 0
                continue
            run.append(token_id)
            text = self.decode_continuation(run) if len(run) > 1 else self.token_text(token_id)
            whole = text.replace(_BROKEN, "")
            pieces.append(whole[shown:])
            unfinished = text.endswith(_BROKEN) and len(run) < _LONGEST_CHARACTER_RUN
            run, shown = (run, len(whole)) if unfinished else ([], 0)
        return pieces

    @cached_property
    def unspaced(self) -> Ints:
        """The ids whose text does not begin with a space."""
        others = (i for i in self.tokens if not self.decode_continuation([i]).startswith(" "))
        return np.fromiter(others, np.int64)

    @cached_property
    def word_continuations(self) -> Ints:
        """The ids whose text does not begin with white space."""
        glued = (i for i in self.tokens if not self.decode_continuation([i])[:1].isspace())
        return np.fromiter(glued, np.int64)
