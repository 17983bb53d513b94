"""Text to ids and back. Whatever a user types stays text, special-token strings included."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from decoding.types import Ints
from unmask.errors import UnmaskError, first_line
from unmask.models.tokenizers.codecs import Codec

_BROKEN = "\ufffd"  # what part of a character's bytes decodes to
_LONGEST_CHARACTER_RUN = 16  # tokens
# A byte-level vocabulary writes a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}


def is_control(token: str, codec: Codec) -> bool:
    return token in codec.controls or bool(re.fullmatch(r"<\|\w+\|>", token))


class Tokenizer:
    def __init__(self, codec: Codec, more_controls: Iterable[int] = ()) -> None:
        self.codec = codec
        self.tokens = {token_id: token for token, token_id in codec.vocab.items()}
        marked = {token for token in codec.vocab if is_control(token, codec)}
        more = {self.tokens[token_id] for token_id in more_controls if token_id in self.tokens}
        controls = sorted((codec.controls | marked | more) - {""}, key=len, reverse=True)
        self._controls = re.compile(f"({'|'.join(map(re.escape, controls)) or '(?!)'})")
        self.control_ids = {codec.vocab[token] for token in controls} - {self.id_of("unk_token")}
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
        return self.encode_many([text])[0]

    def encode_many(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            ids if self.control_ids.isdisjoint(ids) else self._spelled_out(ids)
            for ids in self.codec.encode(texts)
        ]

    def _spelled_out(self, ids: list[int]) -> list[int]:
        """For control tokens that the tokenizer's own model can produce."""
        spelled: list[int] = []
        for token_id in ids:
            if token_id in self.control_ids:
                for character in self.tokens[token_id]:
                    spelled += self.codec.encode([character])[0]
            else:
                spelled.append(token_id)
        return spelled

    def encode_chat(
        self, messages: list[dict[str, str]], arguments: Mapping[str, Any], omits: str | None = None
    ) -> list[int]:
        from transformers.utils.chat_template_utils import render_jinja_template

        # A marker inside each typed control string keeps it apart from the template's own.
        marker = f"\ue000{secrets.token_hex(8)}\ue000"

        def broken_up(text: str) -> str:
            return self._controls.sub(lambda found: marker.join(found[0]), text)

        chat = [{**message, "content": broken_up(message["content"])} for message in messages]
        try:
            rendered = render_jinja_template(
                [chat],
                chat_template=self.codec.template,
                add_generation_prompt=True,
                **{**self.codec.named, **arguments},
            )[0][0]
            rendered.encode()  # refuses half a surrogate pair
        except Exception as error:  # a template can raise anything
            cause = first_line(error)
            raise UnmaskError(f"The model's chat template refuses the prompt: {cause}.") from error
        rendered = re.sub(omits, "", rendered, count=1) if omits else rendered
        ids = [*self.codec.chat_prefix]
        for index, part in enumerate(self._controls.split(rendered)):
            ids += [self.codec.vocab[part]] if index % 2 else self.encode(part.replace(marker, ""))
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.codec.decode(ids)

    def decode_continuation(self, ids: Sequence[int]) -> str:
        return self.codec.decode([*self._anchor, *ids])[self._anchor_length :]

    def piece(self, token_id: int) -> str:
        if token_id not in self._alone:
            self._alone[token_id] = self.decode_continuation([token_id])
        return self._alone[token_id]

    def label(self, token_id: int) -> str:
        """The token's text, or its name in the vocabulary where it is part of a character."""
        piece = self.piece(token_id)
        return self.tokens.get(token_id, "") if _BROKEN in piece else piece

    def spelling(self, token_id: int) -> bytes:
        """The token's bytes, which may be part of a character. Empty if they cannot be told."""
        piece, name = self.decode_continuation([token_id]), self.tokens[token_id]
        if _BROKEN not in piece or _BROKEN in name:
            return piece.encode()
        if re.fullmatch(r"<0x[0-9A-F]{2}>", name):
            return bytes.fromhex(name[3:5])
        return bytes(map(_BYTE_OF.__getitem__, name)) if _BYTE_OF.keys() >= {*name} else b""

    def pieces(self, ids: Sequence[int], mask_id: int) -> list[str | None]:
        """Each token's text, None for a mask. A split character goes to the token that ends it."""
        pieces: list[str | None] = []
        run: list[int] = []
        shown = 0
        for token_id in ids:
            if token_id == mask_id:
                pieces.append(None)
                run, shown = [], 0
                continue
            run.append(token_id)
            text = self.decode_continuation(run) if len(run) > 1 else self.piece(token_id)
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
