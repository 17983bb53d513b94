"""What tables make of a text."""

from typing import Any

import numpy as np

from scorers.tables import Scorer, Tables
from unmask.errors import UnmaskError
from unmask.models.tokenizers.tokenizer import Tokenizer


def scores_along(text: str, tables: Tables, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """Scores each pair, then each triple, at weight 1 and the default clips."""
    ids = tokenizer.encode(text.encode(errors="replace").decode())
    if len(ids) < 2:
        raise UnmaskError("The text needs at least two tokens.")
    chain = np.array(ids)[:, None]
    pmi, deltas = Scorer(tables, order=tables.order, trigram_weight=1)(chain)
    others = {
        name: Scorer(tables, pair_score=name)(chain)[0] for name in ("smoothed", "conditional")
    }
    columns = {"count": tables.pair_counts(chain).astype(int), "pmi": pmi + 0, **others}

    def row(start: int, size: int, **scores: float) -> dict[str, Any]:
        span = ids[start : start + size]
        return {"ids": span, "tokens": [*map(tokenizer.label, span)], **scores}

    return [
        *(
            row(i, 2, **{k: column.item(i) for k, column in columns.items()})
            for i in range(len(pmi))
        ),
        *(row(i, 3, delta=delta) for i, delta in enumerate(deltas.ravel().tolist())),
    ]
