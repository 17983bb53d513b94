"""What tables make of a text."""

from typing import Any

import numpy as np

from scorers.tables import Scorer, Tables
from unmask.errors import UnmaskError
from unmask.models.tokenizer import Tokenizer


def scores_along(text: str, tables: Tables, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """A row for each pair, then for each triple, at weight 1 and the default clips."""
    ids = tokenizer.encode(text.encode(errors="replace").decode())
    if len(ids) < 2:
        raise UnmaskError("The text needs at least two tokens.")
    chain = np.array(ids)[:, None]
    pmi, deltas = Scorer(tables, order=tables.order, trigram_weight=1)(chain)
    conditional, _ = Scorer(tables, pair_score="conditional")(chain)

    def row(start: int, size: int, **scores: float) -> dict[str, Any]:
        span = ids[start : start + size]
        return {"ids": span, "tokens": [*map(tokenizer.label, span)], **scores}

    pairs = zip(
        *(x.ravel().tolist() for x in (tables.pair_counts(chain), pmi, conditional)), strict=True
    )
    return [
        *(row(i, 2, count=int(n), pmi=p + 0, conditional=c) for i, (n, p, c) in enumerate(pairs)),
        *(row(i, 3, delta=delta) for i, delta in enumerate(deltas.ravel().tolist())),
    ]
