"""What this cluster offers to its peers: its own pods, and never what it has imported."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from rollcall.catalog.backends import PodBackends, listed_in_slices
from rollcall.catalog.multicluster import Multicluster
from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog
from rollcall.catalog.triggers import MemberTriggers
from rollcall.model.backends import listed_pod
from rollcall.model.contracts import Contract
from rollcall.model.exports import (
    Export,
    exported_contract,
    exported_since,
    set_key,
    was_held_back,
    was_in_conflict,
)
from rollcall.model.multicluster.objects import ServiceExport
from rollcall.model.names import is_label
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.services import SERVICES, Service
from rollcall.model.sources import SourceKey
from rollcall.runtime.signals import Signal


class Exports:
    """Tracks which sources are exported, and builds each export when it is first read."""

    def __init__(
        self,
        catalog: Catalog,
        slices: Slices,
        multicluster: Multicluster,
        cluster: str,
        disabled_reason: Problem | None,
    ) -> None:
        """With a `disabled_reason` no peer can subscribe, but this cluster still uses its own."""
        self.cluster = cluster
        self.draining = False
        self.changed: Signal[SourceKey] = Signal()
        self.drained: Signal[None] = Signal()
        """`draining` has changed."""
        self._catalog = catalog
        self._disabled_reason = disabled_reason
        self._slices = slices
        self._service_exports = multicluster.exports
        self._marked: set[SourceKey] = set()
        self._annotated: set[SourceKey] = set()
        self._triggers = MemberTriggers(catalog)
        self._built: dict[SourceKey, Export] = {}
        self._contracts: dict[SourceKey, Contract | Problem] = {}
        self._pods = PodBackends(catalog, partial(listed_pod, cluster=cluster))
        self._held_back: Mapping[SourceKey, Problem] | None = None  # until they are first measured
        catalog.redefined.subscribe(self._forget_contract)
        catalog.entry_changed.subscribe(self._on_entry)
        catalog.stored_changed.subscribe(self._on_entry)
        slices.changed.subscribe(self._on_slices)
        multicluster.exports.changed.subscribe(self._on_service_export)

    def marked(self) -> Iterable[SourceKey]:
        """Return the sources that have the annotation or a ServiceExport."""
        return self._marked

    def is_annotated(self, key: SourceKey) -> bool:
        return key in self._annotated

    def standard(self) -> list[SourceKey]:
        """Return the keys of the Services that ServiceExports name, which need not exist."""
        return [each.key._replace(kind=SERVICES.name) for each in self._service_exports]

    def is_dormant(self, key: SourceKey) -> bool:
        """Whether a ServiceExport exists, but its Service is missing, invalid or held back."""
        return bool(self._service_export(key)) and is_label(key.name) and not self.get(key)

    def invalid_reason(self, key: SourceKey) -> Problem | None:
        contract = self._contract(key)
        return contract if isinstance(contract, Problem) else None

    def denied_reason(self, key: SourceKey) -> Problem | None:
        """Return why a source is not offered to peers, if it is not."""
        return self.invalid_reason(key) or self._disabled_reason or self._held_back_reason(key)

    def get(self, key: SourceKey) -> Export | None:
        export = self.candidate(key)
        return None if export is None or self._held_back_reason(key) else export

    def candidate(self, key: SourceKey) -> Export | None:
        """Return what a source would export if there were room for it."""
        if key in self._marked and key not in self._built and not self.invalid_reason(key):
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

    def _contract(self, key: SourceKey) -> Contract | Problem:
        if key not in self._contracts:
            try:
                self._contracts[key] = exported_contract(self._catalog.entries[key].source)
            except RollcallError as error:
                self._contracts[key] = error.problem
        return self._contracts[key]

    def _forget_contract(self, key: SourceKey) -> None:
        self._contracts.pop(key, None)

    def _service_export(self, key: SourceKey) -> ServiceExport | None:
        found = self._service_exports.get(set_key(key)) if key.kind == SERVICES.name else None
        return found if found and not found.deleting else None

    def _on_service_export(self, name: SourceKey) -> None:
        key = name._replace(kind=SERVICES.name)
        self._on_entry(key)
        self.changed.emit(key)  # with no Service, it may have become dormant or ceased to be

    def _on_slices(self, key: SourceKey) -> None:
        if key in self._marked and self._service_export(key):
            self._on_entry(key)

    def _on_entry(self, key: SourceKey) -> None:
        source, was = self._catalog.served_source(key), key in self._marked
        annotated = source is not None and source.exported
        if source and annotated is None:  # an annotation that cannot be read changes nothing
            since = exported_since(self._catalog.stored(source).status)
            annotated = key in self._annotated or math.isfinite(since)
        marked = annotated or (source and self._service_export(key))
        if annotated:
            self._annotated.add(key)
        else:
            self._annotated.discard(key)
        if marked:
            self._marked.add(key)
        else:
            self._marked.discard(key)
        if was and not (source and self._service_export(key)):
            self._triggers.forget(key)
        if marked or was:
            self._built.pop(key, None)
            self.changed.emit(key)

    def _build(self, key: SourceKey) -> Export:
        contract, source = self._contract(key), self._catalog.entries[key].source
        assert isinstance(contract, Contract)
        status = self._catalog.stored(source).status
        export = Export(
            contract,
            exported_since(status),
            self._pods.of(key, contract),
            unknown=self._catalog.members_unknown(key),
            in_conflict=was_in_conflict(status),
        )
        if not (isinstance(source, Service) and (standard := self._service_export(key))):
            return export
        if not (source.selector or source.backends or source.selector_invalid):
            theirs = (each for each in self._slices.in_force(source) if not each.is_ours)
            listed = listed_in_slices(contract, theirs, self.cluster)
            export = export._replace(backends=listed)
        if key not in self._annotated:  # its age is for the peers that know only the annotation
            export = export._replace(annotated=False, since=standard.created, in_conflict=False)
        trigger = self._triggers.of(key, export.backends)
        return export._replace(terms=standard.terms_for(source), trigger=trigger)
