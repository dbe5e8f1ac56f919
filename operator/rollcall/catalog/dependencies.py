"""What sources depend on besides their own objects, as their `SourceKind` declares it."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from rollcall.catalog.by_name import ByNameIndex
from rollcall.model.bodies import NAMESPACE, Body, Kind, created_at
from rollcall.model.kinds import SOURCE_KINDS, kind_of
from rollcall.model.source_kind import Dependency, SourceKind
from rollcall.model.sources import Source
from rollcall.runtime.signals import Signal


class _Object(NamedTuple):
    uid: str
    created: float
    parsed: Any


class Dependencies:
    """Holds the objects that sources depend on, and knows which kinds are paused."""

    def __init__(self) -> None:
        self.changed: Signal[tuple[str, str | None]] = Signal()
        """With the source kind that is affected, and the namespace or None for all."""
        self._records: dict[Kind, ByNameIndex[str, _Object]] = defaultdict(ByNameIndex)
        self._current: dict[Kind, dict[str, Any]] = defaultdict(dict)
        self._paused: dict[str, bool] = {}

    def resolve(self, source: Source) -> Source:
        kind = kind_of(source.key)
        source = kind.resolve(source, self._current)
        return replace(source, paused=True) if self.is_paused(kind.name) else source

    def is_paused(self, kind: str) -> bool:
        return self._paused.get(kind, False)

    def put(self, dependency: Dependency, body: Body) -> None:
        name, uid = body["metadata"]["name"], body["metadata"]["uid"]
        self._records[dependency.api].put(
            name, _Object(uid, created_at(body), dependency.parse(body))
        )
        self._refresh(dependency, name)

    def drop(self, dependency: Dependency, uid: str) -> None:
        if name := self._records[dependency.api].drop(uid):
            self._refresh(dependency, name)

    def set_paused(self, kind: SourceKind, paused: bool) -> None:
        """Record whether the kind's predecessor is in charge."""
        self._paused[kind.name] = paused
        self.changed.emit((kind.name, None))

    def _refresh(self, dependency: Dependency, name: str) -> None:
        current = self._current[dependency.api]
        if record := self._records[dependency.api].current(name):
            current[name] = record.parsed
        else:
            del current[name]
        namespace = name if dependency.api == NAMESPACE else None
        for kind in SOURCE_KINDS.values():
            if dependency in kind.depends_on:
                self.changed.emit((kind.name, namespace))
