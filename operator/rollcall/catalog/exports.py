"""What this cluster offers to its peers: its own pods, and never what it has imported."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from rollcall.catalog.backends import PodBackends
from rollcall.catalog.store import Catalog
from rollcall.model.backends import listed_pod
from rollcall.model.contracts import Contract
from rollcall.model.exports import (
    Export,
    exported_contract,
    exported_since,
    was_held_back,
    was_in_conflict,
)
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import SourceKey
from rollcall.runtime.signals import Signal


class Exports:
    """Tracks which sources are exported, and builds each export when it is first read."""

    def __init__(self, catalog: Catalog, cluster: str, disabled_reason: Problem | None) -> None:
        """With a `disabled_reason`, nothing is exported."""
        self.cluster = cluster
        self.draining = False
        self.changed: Signal[SourceKey] = Signal()
        self.drained: Signal[None] = Signal()
        """`draining` has changed."""
        self._catalog = catalog
        self._disabled_reason = disabled_reason
        self._marked: set[SourceKey] = set()
        self._built: dict[SourceKey, Export] = {}
        self._contracts: dict[SourceKey, Contract | Problem] = {}
        self._pods = PodBackends(catalog, partial(listed_pod, cluster=cluster))
        self._held_back: Mapping[SourceKey, Problem] | None = None  # until they are first measured
        catalog.redefined.subscribe(self._forget_contract)
        catalog.entry_changed.subscribe(self._on_entry)
        catalog.stored_changed.subscribe(self._on_entry)

    def marked(self) -> Iterable[SourceKey]:
        return self._marked

    def is_marked(self, key: SourceKey) -> bool:
        return key in self._marked

    def denied_reason(self, key: SourceKey) -> Problem | None:
        """Return why a source cannot be exported, if it cannot."""
        return self._invalid_reason(key) or self._held_back_reason(key)

    def get(self, key: SourceKey) -> Export | None:
        export = self.candidate(key)
        return None if export is None or self._held_back_reason(key) else export

    def candidate(self, key: SourceKey) -> Export | None:
        """Return what a source would export if there were room for it."""
        if key in self._marked and key not in self._built and not self._invalid_reason(key):
            self._built[key] = self._build(key)
        return self._built.get(key)

    def hold_back(self, excess: Mapping[SourceKey, Problem]) -> None:
        """Make these the exports for which there is no room."""
        keys = self._marked if self._held_back is None else {*self._held_back, *excess}
        changed = [
            k for k in keys if k in self._marked and self._held_back_reason(k) != excess.get(k)
        ]
        self._held_back = excess
        for key in changed:
            self.changed.emit(key)

    def set_draining(self, draining: bool) -> None:
        self.draining = draining
        self.drained.emit(None)

    def _held_back_reason(self, key: SourceKey) -> Problem | None:
        if self._held_back is not None:
            return self._held_back.get(key)
        # The last verdict stands in, so that a restart does not turn the condition over twice.
        return was_held_back(self._catalog.stored(self._catalog.entries[key].source).status)

    def _invalid_reason(self, key: SourceKey) -> Problem | None:
        contract = self._contract(key)
        return self._disabled_reason or (contract if isinstance(contract, Problem) else None)

    def _contract(self, key: SourceKey) -> Contract | Problem:
        if key not in self._contracts:
            try:
                self._contracts[key] = exported_contract(self._catalog.entries[key].source)
            except RollcallError as error:
                self._contracts[key] = error.problem
        return self._contracts[key]

    def _forget_contract(self, key: SourceKey) -> None:
        self._contracts.pop(key, None)

    def _on_entry(self, key: SourceKey) -> None:
        entry, was = self._catalog.entries.get(key), key in self._marked
        source = entry.source if entry and entry.source.is_served else None
        marked = source is not None and source.exported
        if source and marked is None:  # an annotation that cannot be read changes nothing
            marked = was or math.isfinite(exported_since(self._catalog.stored(source).status))
        if marked:
            self._marked.add(key)
        else:
            self._marked.discard(key)
        if marked or was:
            self._built.pop(key, None)
            self.changed.emit(key)

    def _build(self, key: SourceKey) -> Export:
        contract = self._contract(key)
        assert isinstance(contract, Contract)
        status = self._catalog.stored(self._catalog.entries[key].source).status
        return Export(
            contract,
            exported_since(status),
            self._pods.of(key, contract),
            unknown=self._catalog.members_unknown(key),
            in_conflict=was_in_conflict(status),
        )
