"""A line in which waiting is cheap."""

from collections import OrderedDict
from collections.abc import Callable, Hashable


class Turnstile:
    """Admits a few at a time, in order of arrival.

    A semaphore would need a task for each that waits, and the memory that thousands of those took
    is not given back.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._waiting: OrderedDict[Hashable, Callable[[], None]] = OrderedDict()
        self._inside: set[Hashable] = set()

    def join(self, who: Hashable, admit: Callable[[], None]) -> None:
        self._waiting[who] = admit
        self._turn()

    def leave(self, who: Hashable) -> None:
        """From inside or from the line. Leaving twice is no error."""
        self._waiting.pop(who, None)
        self._inside.discard(who)
        self._turn()

    def _turn(self) -> None:
        while self._waiting and len(self._inside) < self._room:
            who, admit = self._waiting.popitem(last=False)
            self._inside.add(who)
            admit()
