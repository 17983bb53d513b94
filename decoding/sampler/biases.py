"""Changes to the logits that are a few numbers, so that the whole batch's are made at once."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from decoding.canvas import Canvas
from decoding.sampler.query import Query
from decoding.types import StepPlan

Adjustment = Callable[[Query, Canvas, StepPlan], None]  # it changes the query


@dataclass(frozen=True)
class Bias:
    by_token: Mapping[int, float]

    def __call__(self, query: Query, canvas: Canvas, plan: StepPlan) -> None:
        query.shift(self.by_token)


@dataclass(frozen=True)
class CountPenalty:
    """OpenAI's two penalties, counted over the committed tokens wherever those stand."""

    presence: float
    frequency: float

    def __call__(self, query: Query, canvas: Canvas, plan: StepPlan) -> None:
        tokens = canvas.answer[canvas.commitments(slice(0, canvas.length))]
        counts = Counter(tokens[~canvas.vocabulary.is_ending(tokens)].tolist())
        query.shift({token: -self.presence - self.frequency * n for token, n in counts.items()})


def with_entropy(query: Query, canvas: Canvas, plan: StepPlan) -> None:
    query.entropy = True


def with_endings(query: Query, canvas: Canvas, plan: StepPlan) -> None:
    query.endings = True
