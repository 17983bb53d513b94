"""Asks the model whether a hole begins or ends inside a word.

"man" may be a word, or the start of "manage". So those characters are hidden, and the model chooses
between their own token and the longer ones. If it takes a longer one, the hole spells them again.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from decoding.probe import Scores
from unmask.editing.search import Question
from unmask.models.checkpoint import Checkpoint
from unmask.text.encoded_prompt import EncodedPrompt
from unmask.text.partial_tokens import MOST_TOKENS, open_heads, open_tails, spellers

_MASKS = 1, 3  # the word may be all that is missing, or more may follow
_TOKENS_AROUND = 32  # on each side


class Edge(NamedTuple):
    """Given characters that touch a hole, and that a longer token could hold."""

    hole: int
    side: int  # 0 before the hole, 1 after it
    text: str
    questions: list[Question]

    def is_inside_a_token(self, answers: Sequence[Scores], checkpoint: Checkpoint) -> bool:
        row = -self.side  # the first mask, or the last
        best = max(answers, key=lambda scores: scores.log_probs[row, 0])
        return len(checkpoint.tokenizer.token_text(best.ids[row, 0])) > len(self.text)


def edges(encoded: EncodedPrompt, checkpoint: Checkpoint) -> Iterator[Edge]:
    """Yields the edges of each hole. Of those on one side, the longest comes first."""
    tokenizer, reach = checkpoint.tokenizer, 16 * _TOKENS_AROUND
    for hole, (before, after) in enumerate(pairwise(encoded.given)):
        if not encoded.ranges[hole][1]:
            continue
        tails, heads = open_tails(before, tokenizer), open_heads(after, tokenizer)
        # While one side is asked about, the other is hidden too.
        asked = [(0, one, one, "".join(heads[:1])) for one in tails]
        asked += [(1, one, "".join(tails[:1]), one) for one in heads]
        for side, text, tail, head in asked:
            texts = before.removesuffix(tail or " ")[-reach:], after.removeprefix(head)[:reach]
            left, right = tokenizer.encode_many(texts)
            left, right = encoded.before + left[-_TOKENS_AROUND:], right[:_TOKENS_AROUND]
            longer = spellers("", text, tokenizer) if side else spellers(text, "", tokenizer)
            allowed = [*longer, tokenizer.encode(text)[-side]]
            banned = np.delete(np.arange(tokenizer.vocab_size), allowed)
            questions = []
            for count in _MASKS:
                ids = [*left, *[tokenizer.mask_id] * count, *right, *encoded.after]
                positions = [*range(len(left), len(left) + count)]
                questions.append(Question(ids, positions, {positions[-side]: banned}))
            yield Edge(hole, side, text, questions)


def largest_questions(encoded: EncodedPrompt) -> Iterator[Question]:
    """Yields stand-ins for the questions of `edges`, for an estimate that has no tokenizer."""
    size = len(encoded.before + encoded.after) + 2 * _TOKENS_AROUND
    for before, after in pairwise(encoded.given):
        for count in _MASKS * MOST_TOKENS * (bool(before[-1:].strip()) + after[:1].isalnum()):
            yield Question([0] * (size + count), [0] * count)
