"""What each source asks for, once its annotations and its backends are taken into account."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from rollcall.catalog.by_name import ByNameIndex
from rollcall.catalog.dependencies import Dependencies
from rollcall.model.annotations import interpret
from rollcall.model.fixed_addresses import with_addresses
from rollcall.model.problems import Problem
from rollcall.model.selectors import Selector
from rollcall.model.services import Service
from rollcall.model.slices import Slice
from rollcall.model.sources import Source, SourceKey
from rollcall.runtime.multimap import MultiMap


class LastValid(NamedTuple):
    """The annotations of a Service that were last in force."""

    uid: str
    """Empty if they were recorded without one."""
    annotations: Mapping[str, str]


class Sources:
    """Holds the parsed sources, and which Services name which backends."""

    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies
        self.records: ByNameIndex[SourceKey, Source] = ByNameIndex()
        self.last_valid: dict[SourceKey, LastValid] = {}
        """A Service's annotations: the one thing in the catalog that depends on history."""
        self.hand_written: dict[SourceKey, Sequence[Slice]] = {}
        """A Service's slices that are neither Rollcall's nor from a selector."""
        self._backends: dict[SourceKey, tuple[SourceKey, ...]] = {}
        self._services_using: MultiMap[SourceKey, SourceKey] = MultiMap()

    def services_using(self, backend: SourceKey) -> Set[SourceKey]:
        """Return the Services that name this backend, whether or not it exists."""
        return self._services_using[backend]

    def settle(self, key: SourceKey) -> tuple[Source | None, tuple[Selector, ...]]:
        """Return the source as it now stands, and the selectors whose union gives its members."""
        source, last_valid = self.records.current(key), self.last_valid.pop(key, None)
        if isinstance(source, Service):
            # A Service that has been recreated does not inherit its predecessor's.
            is_its_own = last_valid and last_valid.uid in ("", source.uid)
            source = interpret(source, last_valid.annotations if last_valid and is_its_own else {})
            source = with_addresses(source, self.hand_written.get(key, ()))
            if source.accepted:
                self.last_valid[key] = LastValid(source.uid, source.accepted)
        if source:
            source = self._dependencies.resolve(source)
        self._link(key, source.backends if source else ())
        if source is None:
            return None, ()
        found = (self.records.current(backend) for backend in source.backends)
        backends = [backend for backend in found if backend and backend.deleted is None]
        for backend in backends:
            if backend.selector_invalid and backend.problem:
                cause = f"The backend {backend.key.name} is invalid. {backend.problem.message}"
                source = replace(
                    source, problem=Problem("InvalidBackend", cause), selector_invalid=True
                )
        return source, tuple(s.selector for s in (source, *backends) if s.selector is not None)

    def _link(self, key: SourceKey, backends: tuple[SourceKey, ...]) -> None:
        for backend in self._backends.pop(key, ()):
            self._services_using.discard(backend, key)
        for backend in backends:
            self._backends[key] = backends
            self._services_using.add(backend, key)
