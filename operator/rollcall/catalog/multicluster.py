"""This cluster's ServiceExports and ServiceImports, and its namespaces."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from rollcall.catalog.by_name import ByNameIndex
from rollcall.model.bodies import Body
from rollcall.model.multicluster.objects import (
    ServiceExport,
    ServiceImport,
    parse_service_export,
    parse_service_import,
)
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.signals import Signal

T = TypeVar("T", ServiceExport, ServiceImport)


class Objects(Generic[T]):
    """The objects of one kind, by their names in the cluster set."""

    def __init__(self, parse: Callable[[Body], T]) -> None:
        self.changed: Signal[SourceKey] = Signal()
        self._parse: Callable[[Body], T] = parse
        self._records: ByNameIndex[SourceKey, T] = ByNameIndex()

    def __iter__(self) -> Iterator[T]:
        return iter(self._records)

    def get(self, key: SourceKey) -> T | None:
        return self._records.current(key)

    def put(self, body: Body) -> None:
        record = self._parse(body)
        self._records.put(record.key, record)
        self.changed.emit(record.key)

    def drop(self, uid: str) -> None:
        if key := self._records.drop(uid):
            self.changed.emit(key)


class Namespaces:
    """The namespaces in which an object can be created."""

    def __init__(self) -> None:
        self.changed: Signal[str] = Signal()
        self._names: dict[str, str] = {}
        self._uids: MultiMap[str, str] = MultiMap()

    def __contains__(self, name: str) -> bool:
        return bool(self._uids[name])

    def put(self, body: Body) -> None:
        uid, name = body["metadata"]["uid"], body["metadata"]["name"]
        if "deletionTimestamp" in body["metadata"]:
            self.drop(uid)
        elif uid not in self._names:
            self._names[uid] = name
            self._uids.add(name, uid)
            self.changed.emit(name)

    def drop(self, uid: str) -> None:
        if name := self._names.pop(uid, None):
            self._uids.discard(name, uid)
            self.changed.emit(name)


class Multicluster:
    """All are empty unless `is_on`."""

    def __init__(self, *, is_on: bool) -> None:
        self.is_on = is_on
        self.exports = Objects(parse_service_export)
        self.imports = Objects(parse_service_import)
        self.namespaces = Namespaces()

    def our_import(self, key: SourceKey) -> ServiceImport | None:
        found = self.imports.get(key)
        return found if found and found.is_ours else None
