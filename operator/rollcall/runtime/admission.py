"""A queue that lets a few items in at a time, and in which waiting is cheap."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class AdmissionQueue(Generic[T]):
    """Calls `admit` for each item in order of arrival, while fewer than `room` are inside.

    A semaphore would need a task for each item that waits, and the memory that thousands of those
    take is not given back.
    """

    def __init__(self, room: int, admit: Callable[[T], None]) -> None:
        self._room = room
        self._admit = admit
        self._waiting: OrderedDict[T, None] = OrderedDict()
        self._inside: set[T] = set()

    @property
    def waiting(self) -> Iterable[T]:
        return self._waiting.keys()

    def join(self, item: T) -> None:
        self._waiting[item] = None
        self._fill()

    def leave(self, item: T) -> None:
        """Take an item out, whether it is inside or still waiting. Leaving twice is no error."""
        self._waiting.pop(item, None)
        self._inside.discard(item)
        self._fill()

    def _fill(self) -> None:
        while self._waiting and len(self._inside) < self._room:
            item, _ = self._waiting.popitem(last=False)
            self._inside.add(item)
            self._admit(item)
