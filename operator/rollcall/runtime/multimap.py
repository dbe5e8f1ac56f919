"""An index from a key to a set."""

from collections.abc import Hashable, Set
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_NONE: dict[Any, None] = {}


class MultiMap(Generic[K, V]):
    """Maps each key to a set. A key goes with its last value, so churn leaves nothing behind."""

    def __init__(self) -> None:
        # Under churn a set's table grows to twice the size of a dict's.
        self._values: dict[K, dict[V, None]] = {}

    def __getitem__(self, key: K) -> Set[V]:
        return self._values.get(key, _NONE).keys()

    def __len__(self) -> int:
        return len(self._values)

    def add(self, key: K, value: V) -> None:
        self._values.setdefault(key, {})[value] = None

    def discard(self, key: K, value: V) -> None:
        if values := self._values.get(key):
            values.pop(value, None)
            if not values:
                del self._values[key]
