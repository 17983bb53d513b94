"""Changing a text in place: holes that find their own length, rewriting and proofreading.

Each is a `Search`, which runs in the same batch as ordinary requests.
"""

from unmask.editing.cost import cost_of
from unmask.editing.holes import HoleSearch, check_ranges
from unmask.editing.proofreader import ProofreadSearch
from unmask.editing.rewrites import RewriteSearch
from unmask.editing.search import Search
from unmask.engine.engine import Engine
from unmask.engine.requests import Request

__all__ = ["check_ranges", "cost_of", "search_for"]  # the engine's `Searches`

_BY_KIND: dict[str, type[Search]] = {"rewrite": RewriteSearch, "proofread": ProofreadSearch}


def search_for(engine: Engine, request: Request, detailed: bool) -> Search | None:
    """Starts the search that a request needs. An ordinary request needs none."""
    if request.edit:
        return _BY_KIND[request.edit["kind"]](engine, request, detailed)
    return HoleSearch(engine, request, detailed) if request.encoded.ranges else None
