"""Which run of each open page is the current one."""

import threading
from collections import OrderedDict

_PAGES = 4096  # whose runs are remembered


class Ledger:
    """Each page numbers its runs. One may go on only while no higher number has been seen, so it
    does not matter in which order a start and a stop arrive.
    """

    def __init__(self) -> None:
        self._latest: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def advance(self, page: str, number: int) -> bool:
        with self._lock:
            is_new = number > self._latest.get(page, 0)
            self._latest[page] = max(number, self._latest.pop(page, 0))
            if len(self._latest) > _PAGES:
                self._latest.popitem(last=False)
            return is_new

    def is_over(self, page: str, number: int) -> bool:
        return self._latest.get(page, number) > number
