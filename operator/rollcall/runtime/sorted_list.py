"""A list that stays in order, so that its least item is known without a search."""

import bisect
from typing import Any, TypeVar

T = TypeVar("T", bound=str | tuple[Any, ...])


class SortedList(list[T]):
    """Change it only in ways that keep its order, such as `add` and `discard`."""

    __slots__ = ()

    def add(self, item: T) -> None:
        bisect.insort(self, item)

    def discard(self, item: T) -> None:
        index = bisect.bisect_left(self, item)
        if index < len(self) and self[index] == item:
            del self[index]

    def has(self, item: T) -> bool:
        index = bisect.bisect_left(self, item)
        return index < len(self) and self[index] == item
