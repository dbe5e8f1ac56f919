"""A line in which waiting is cheap."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Turnstile(Generic[T]):
    """Admits a few at a time, in order of arrival.

    A semaphore would need a task for each that waits, and the memory that thousands of those took
    is not given back.
    """

    def __init__(self, room: int, admit: Callable[[T], None]) -> None:
        self._room = room
        self._admit = admit
        self._waiting: OrderedDict[T, None] = OrderedDict()
        self._inside: set[T] = set()

    def join(self, who: T) -> None:
        self._waiting[who] = None
        self._turn()

    def leave(self, who: T) -> None:
        """From inside or from the line. Leaving twice is no error."""
        self._waiting.pop(who, None)
        self._inside.discard(who)
        self._turn()

    def _turn(self) -> None:
        while self._waiting and len(self._inside) < self._room:
            who, _ = self._waiting.popitem(last=False)
            self._inside.add(who)
            self._admit(who)
