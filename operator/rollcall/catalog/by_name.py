"""Objects that are looked up by name, although events are ordered only within one UID."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar


class _Identified(Protocol):
    @property
    def uid(self) -> str: ...
    @property
    def created(self) -> float: ...


N = TypeVar("N", bound=Hashable)
T = TypeVar("T", bound=_Identified)


class ByNameIndex(Generic[N, T]):
    """Finds the newest object that has a name.

    A recreated object can be heard of before its predecessor's deletion is, so both are kept until
    then.
    """

    def __init__(self) -> None:
        self._records: dict[N, dict[str, T]] = {}
        self._names: dict[str, N] = {}

    def __iter__(self) -> Iterator[T]:
        return filter(None, map(self.current, self._records))

    def put(self, name: N, record: T) -> None:
        self._records.setdefault(name, {})[record.uid] = record
        self._names[record.uid] = name

    def drop(self, uid: str) -> N | None:
        """Forget an object, and return the name that it had."""
        name = self._names.pop(uid, None)
        if name is not None:
            del self._records[name][uid]
            if not self._records[name]:
                del self._records[name]
        return name

    def names(self) -> Iterable[N]:
        return self._records.keys()

    def current(self, name: N) -> T | None:
        records = self._records.get(name, {}).values()
        return max(records, key=lambda record: (record.created, record.uid), default=None)
