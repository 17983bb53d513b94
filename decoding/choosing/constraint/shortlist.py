"""The little that a constraint needs from the model's log-probabilities."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from decoding.choosing.constraint import kernels
from decoding.choosing.constraint.automaton import Automaton
from decoding.sampler.distribution import Distribution
from decoding.sampler.operations import top_ids
from decoding.sampler.transfers import upload
from decoding.types import Bools, Floats, Ints

_uploaded: WeakKeyDictionary[Automaton, dict[torch.device, Tensor]] = WeakKeyDictionary()


class Shortlist(NamedTuple):
    ids: Ints  # [open, k]: the best tokens of the usable classes, the best first
    log_probs: Floats
    class_ids: Ints  # [open, classes]: the best token of every class
    class_log_probs: Floats
    asked_log_probs: Floats  # [open]


def shortlist(
    distribution: Distribution, automaton: Automaton, usable: Bools, asked: Ints, k: int
) -> Callable[[], Shortlist]:
    """Starts the work, and returns a function that waits for it.

    `usable` [open, classes] says what each row may take, and `asked` names a token in each.
    """
    if (log_probs := distribution.log_probs).device.type != "cpu":
        return on_the_device(distribution, automaton, usable, asked, k)
    rows = log_probs.numpy()
    found = kernels.shortlist(rows, automaton.classes, automaton.rare, usable, k)
    return lambda: Shortlist._make([*found, rows[np.arange(len(rows)), asked].astype(np.float64)])


def on_the_device(
    distribution: Distribution, automaton: Automaton, usable: Bools, asked: Ints, k: int
) -> Callable[[], Shortlist]:
    """Starts one download for all rows. Ids travel as floats, which are exact below 2**24."""
    log_probs = distribution.log_probs
    device, (rows, size) = log_probs.device, log_probs.shape
    known = _uploaded.setdefault(automaton, {})
    if device not in known:
        known[device] = torch.from_numpy(automaton.classes.astype(np.int64)).to(device)
    classes = known[device].expand(rows, -1)
    sent = upload({"usable": usable, "asked": asked}, device)

    valid = log_probs.masked_fill(
        (sent["usable"].view(rows, -1) == 0).gather(1, classes), -torch.inf
    )
    ids = top_ids(valid, k)
    bests = log_probs.new_full(usable.shape, -torch.inf)
    bests.scatter_reduce_(1, classes, log_probs, "amax")
    every_id = torch.arange(size, device=device, dtype=log_probs.dtype)
    claims = torch.where(log_probs == bests.gather(1, classes), every_id, size - 1)
    best_ids = torch.full_like(bests, size - 1).scatter_reduce_(1, classes, claims, "amin")

    own = log_probs.gather(1, sent["asked"][:, None])[:, 0]
    parts = ids, valid.gather(1, ids), best_ids, bests, own
    wait = distribution.downloads.add(dict(zip(Shortlist._fields, parts, strict=True)))
    return lambda: Shortlist._make(
        array.astype(np.int64) if name.endswith("ids") else array for name, array in wait().items()
    )
