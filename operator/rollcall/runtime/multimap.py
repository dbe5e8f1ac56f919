"""An index from a key to a set."""

from collections.abc import Hashable, Set
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class MultiMap(Generic[K, V]):
    """Forgets a key with its last value, so that churn leaves nothing behind."""

    def __init__(self) -> None:
        self._sets: dict[K, set[V]] = {}

    def __getitem__(self, key: K) -> Set[V]:
        return self._sets.get(key, frozenset())

    def __len__(self) -> int:
        return len(self._sets)

    def add(self, key: K, value: V) -> None:
        self._sets.setdefault(key, set()).add(value)

    def discard(self, key: K, value: V) -> None:
        if values := self._sets.get(key):
            values.discard(value)
            if not values:
                del self._sets[key]
