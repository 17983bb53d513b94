"""The one pass over a batch's logits: at most one upload, and one wait for the device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoding.sampler import operations
from decoding.sampler.query import TEMPERATURES, Draw, Query
from decoding.sampler.transfers import Downloads, resident, upload
from decoding.types import Floats, Ints


class Answer(NamedTuple):
    """For one query. The tensors are the whole batch's, of which it has `rows`."""

    rows: slice
    logits: Tensor  # with the offsets
    log_probs: Tensor  # with the bans
    found: dict[str, Floats]  # by name, each with a row for each of the query's positions
    downloads: Downloads  # for what the batch's rows ask of the device later


def answer(queries: Sequence[Query]) -> list[Answer]:
    # Only a lone query's logits are overwritten, so after a failure each can be tried alone.
    logits = queries[0].logits if len(queries) == 1 else torch.cat([q.logits for q in queries])
    logits, work = logits.float(), _Work(queries, logits.shape[1])
    given = upload(work.arrays, logits.device)
    if "offsets" in given:
        logits[given["offset rows"], given["offset ids"]] += given["offsets"]
    log_probs, outputs = logits.log_softmax(-1), {}

    def rows_of(tensor: Tensor, group: str) -> Tensor:
        return tensor.index_select(0, given[group]) if group in given else tensor

    if "scored" in given:
        outputs["scores"] = log_probs.gather(1, given["scored"].view(len(logits), -1))
    if "entropy" in work.groups:
        scores, temperatures = rows_of(logits, "entropy"), given.get("entropy temperatures")
        probs = (
            scores.softmax(-1)
            if temperatures is None
            else operations.tempered(scores, temperatures)
        )
        outputs["entropy"] = -torch.xlogy(probs, probs).sum(-1)
    for group, ids in work.bans.items():
        _strike_out(log_probs, given.get(group), resident(ids, logits.shape[1], logits.device))
    if k := max(query.k for query in queries):
        outputs["ids"] = operations.top_ids(log_probs, k)
        outputs["log_probs"] = log_probs.gather(1, outputs["ids"])
    for group, draws in work.draws.items():
        outputs[group] = _draw(rows_of(log_probs, group), draws, given[f"{group} settings"])
    downloads = Downloads()
    found = work.by_position(downloads.add(outputs)())
    return [
        Answer(rows, logits, log_probs, {name: found[name][rows] for name in found}, downloads)
        for rows in work.spans
    ]


def _strike_out(log_probs: Tensor, rows: Tensor | None, ids: Tensor) -> None:
    if rows is None:
        log_probs.index_fill_(1, ids, -torch.inf)
    else:
        log_probs.index_put_((rows[:, None], ids), log_probs.new_full((), -torch.inf))


def _draw(log_probs: Tensor, draws: Sequence[Draw], settings: Tensor) -> Tensor:
    """Returns [n, 3]: each drawn id, its log-probability, and the chance of that draw."""
    uniforms, temperatures, top_k, top_p = settings.view(4, -1)
    weights = operations.tempered(log_probs, temperatures)
    if not _is_limited(draws[0]):
        ids, chances = operations.drawn(weights, uniforms)
    else:
        widths = [draw.top_k for draw in draws]
        if unbounded := [draw.top_p for draw in draws if not draw.top_k]:
            widths.append(operations.nucleus_width(weights, max(unbounded)))
        ranked = operations.top_ids(log_probs, max(widths))
        weights = weights.gather(1, ranked)
        within_k = torch.arange(ranked.shape[1], device=ranked.device) < top_k[:, None]
        weights = weights * (within_k & (weights.cumsum(-1) - weights < top_p[:, None]))
        columns, chances = operations.drawn(weights, uniforms)
        ids = ranked.gather(1, columns)
    return torch.cat([ids.float(), log_probs.gather(1, ids), chances], 1)


def _is_limited(draw: Draw) -> bool:
    return bool(draw.top_k) or draw.top_p < 1


class _Work:
    """The queries as flat arrays. A group is a named set of rows that need the same operation."""

    def __init__(self, queries: Sequence[Query], size: int) -> None:
        ends = [*accumulate(query.logits.shape[0] for query in queries)]
        self.spans = [*map(slice, [0, *ends], ends)]
        self._count, self._size = ends[-1], size
        self._queries = [*zip(queries, map(np.arange, [0, *ends], ends), strict=True)]
        self.arrays: dict[str, Any] = {}  # to upload
        self.groups: dict[str, Ints] = {}
        self.bans: dict[str, Ints] = {}  # by group
        self.draws: dict[str, list[Draw]] = {}  # by group
        self._add_offsets()
        self._add_scored()
        self._add_entropies()
        self._add_bans()
        self._add_draws("free draw", lambda draw: not _is_limited(draw))
        self._add_draws("limited draw", _is_limited)

    def by_position(self, found: dict[str, Floats]) -> dict[str, Floats]:
        """Spreads each group's values over the whole batch's rows."""
        for group in [*found.keys() & self.groups.keys()]:
            values, name = found.pop(group), "draw" if group in self.draws else group
            spread = found.setdefault(name, np.zeros((self._count, *values.shape[1:])))
            spread[self.groups[group]] = values
        return found

    def _add_group(self, name: str, rows: Sequence[Ints]) -> None:
        self.groups[name] = np.concatenate(rows)
        if len(self.groups[name]) < self._count:
            self.arrays[name] = self.groups[name]

    def _add_offsets(self) -> None:
        entries = []
        for query, rows in self._queries:
            if known := {i: value for i, value in query.offsets.items() if i < self._size}:
                ids, values = np.array([*known]), np.array([*known.values()], np.float64)
                each = (one.repeat(len(rows)) for one in (ids, values))
                entries.append((np.concatenate([rows] * len(ids)), *each))
        columns = map(np.concatenate, zip(*entries, strict=True))
        self.arrays |= zip(("offset rows", "offset ids", "offsets"), columns, strict=False)

    def _add_scored(self) -> None:
        """Adds the ids to score: the target in column 0, and then the endings."""
        asking = [(q, rows) for q, rows in self._queries if q.endings or q.targets is not None]
        if not asking:
            return
        width = 1 + max(len(query.vocabulary.ending_ids) for query, _ in asking)
        self.arrays["scored"] = scored = np.zeros((self._count, width), np.int64)
        for query, rows in asking:
            endings = query.vocabulary.endings_below(self._size)
            scored[rows, 0] = 0 if query.targets is None else query.targets
            scored[rows, 1 : 1 + len(endings)] = endings

    def _add_entropies(self) -> None:
        if asking := [(q.entropy_temperature, rows) for q, rows in self._queries if q.entropy]:
            self._add_group("entropy", [rows for _, rows in asking])
            temperatures = np.concatenate([np.full(len(rows), float(t)) for t, rows in asking])
            if (temperatures != 1).any():
                self.arrays["entropy temperatures"] = temperatures.clip(*TEMPERATURES)

    def _add_bans(self) -> None:
        sets: dict[bytes, Ints] = {}
        members: dict[bytes, list[Ints]] = defaultdict(list)
        for query, rows in self._queries:
            own: dict[int, tuple[Ints, list[int]]] = {}  # positions share their arrays
            for index, ids in enumerate(query.bans):
                if ids is not None and len(ids):
                    own.setdefault(id(ids), (ids, []))[1].append(index)
            banned = [(ids, rows[indices]) for ids, indices in own.values()]
            for ids, where in [(query.vocabulary.never_chosen, rows), *banned]:
                sets[key := ids.tobytes()] = ids
                members[key].append(where)
        for number, (key, ids) in enumerate(sets.items()):
            self.bans[group := f"ban {number}"] = ids
            is_banned = np.zeros(self._count, bool)
            is_banned[np.concatenate(members[key])] = True
            self._add_group(group, [is_banned.nonzero()[0]])

    def _add_draws(self, group: str, belongs: Callable[[Draw], bool]) -> None:
        asking = [(q.draw, rows) for q, rows in self._queries if q.draw and belongs(q.draw)]
        if not asking:
            return
        self.draws[group] = draws = [draw for draw, _ in asking]
        self._add_group(group, [rows for _, rows in asking])
        each = [
            (
                min(max(draw.temperature, TEMPERATURES[0]), TEMPERATURES[1]),
                min(draw.top_k or self._size, self._size),
                max(draw.top_p, 1e-30) if draw.top_p < 1 else np.inf,
            )
            for draw in draws
        ]
        settings = np.repeat(each, [len(rows) for _, rows in asking], axis=0).T
        uniforms = np.concatenate([draw.uniforms for draw in draws])
        self.arrays[f"{group} settings"] = np.vstack([uniforms, settings])
