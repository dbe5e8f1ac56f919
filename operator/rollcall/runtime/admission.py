"""A queue that lets a few items in at a time, and in which waiting is cheap."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class AdmissionQueue(Generic[T]):
    """Calls `admit` for each item, while fewer than `room` are inside.

    Groups take turns, and each group's items go in order of arrival.

    A semaphore would need a task for each item that waits, and the memory that thousands of those
    take is not given back.
    """

    def __init__(
        self, room: int, admit: Callable[[T], None], group: Callable[[T], Hashable]
    ) -> None:
        self._room = room
        self._admit = admit
        self._group = group
        self._waiting: OrderedDict[Hashable, OrderedDict[T, None]] = OrderedDict()
        self._inside: set[T] = set()

    @property
    def waiting(self) -> Iterable[T]:
        return (item for items in self._waiting.values() for item in items)

    def join(self, item: T) -> None:
        self._waiting.setdefault(self._group(item), OrderedDict())[item] = None
        self._fill()

    def leave(self, item: T) -> None:
        """Take an item out, whether it is inside or still waiting. Leaving twice is no error."""
        if items := self._waiting.get(self._group(item)):
            items.pop(item, None)
            if not items:
                del self._waiting[self._group(item)]
        self._inside.discard(item)
        self._fill()

    def _fill(self) -> None:
        while self._waiting and len(self._inside) < self._room:
            group, items = self._waiting.popitem(last=False)
            item, _ = items.popitem(last=False)
            if items:
                self._waiting[group] = items
            self._inside.add(item)
            self._admit(item)
