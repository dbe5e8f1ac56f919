"""Endpoints that are not this cluster's pods, or not only those."""

from collections.abc import Iterable, Sequence

from rollcall.catalog.board import Report
from rollcall.catalog.clusterset import ClusterSet
from rollcall.catalog.exports import Exports
from rollcall.catalog.imports import Imports
from rollcall.catalog.store import Catalog
from rollcall.model.addresses import ANYWHERE, Network
from rollcall.model.contracts import usable_contract_of
from rollcall.model.exports import EXPORTED, Merged, owner_of, set_key, unexported_ports
from rollcall.model.problems import Problem, count_of, some_of
from rollcall.model.sources import CLUSTER_SET, EXPORTABLE, IMPORT, SourceKey
from rollcall.runtime.signals import Signal

MERGED = "ExportMerged"
IMPORTED = "Imported"


class Shards:
    def __init__(
        self,
        catalog: Catalog,
        cluster: str,
        peers: Iterable[str] = (),
        import_ranges: Sequence[Network] = (),
        export_obstacle: Problem | None = None,
    ) -> None:
        self.exports = Exports(catalog, cluster, export_obstacle)
        self.cluster_set = ClusterSet(self.exports, peers)
        self.imports = Imports(catalog, import_ranges or ANYWHERE)
        self.changed: Signal[SourceKey] = Signal()
        """With the key of an import, or of a name in the cluster set."""
        self.reported: Signal[SourceKey] = Signal()
        """With a source whose reports may have changed."""
        self._catalog = catalog
        self.imports.changed.subscribe(self._on_change)
        self.cluster_set.changed.subscribe(self._on_change)
        self.cluster_set.all_heard.subscribe(self._on_all_heard)

    def merged(self, key: SourceKey) -> Merged | None:
        return (self.imports if key.kind == IMPORT else self.cluster_set).merged(key)

    def doubt(self, key: SourceKey) -> Problem | None:
        """Why `merged` may lack some backends. The reason is Pending if that is soon to pass."""
        if key.kind == CLUSTER_SET and self.cluster_set.unheard:
            peers = some_of(sorted(self.cluster_set.unheard))
            return Problem("Pending", f"Waiting to hear from {peers}.")
        if key in self.imports.unknown:
            polled = self.imports.polled(key)
            return (polled and polled.problem) or Problem("Pending", "Asking Cloud Map.")
        return self.imports.unwatched if key.kind == IMPORT else None

    def report_exported(self, key: SourceKey) -> Report | None:
        if not self.exports.is_marked(key):
            return None
        if refusal := self.exports.refusal(key):
            return Report(EXPORTED, False, *refusal)
        return Report(EXPORTED, True, "Synced", "It is offered to peers.")

    def report_merged(self, key: SourceKey) -> Report | None:
        if (export := self.exports.get(key)) is None:
            return None
        if doubt := self.doubt(set_key(key)):
            return Report(MERGED, None, *doubt)
        shards = self.cluster_set.shards(set_key(key))
        own, owner = next(each for each in shards if each.export is export), owner_of(shards)
        if own.ports != owner.ports:
            message = (
                f"Its endpoints are left out: {owner.cluster} exported this name first, "
                f"with the ports [{some_of(owner.ports)}], and these are [{some_of(own.ports)}]."
            )
            return Report(MERGED, False, "PortConflict", message)
        if (contract := usable_contract_of(self._catalog.entries[key].source)).named_ports:
            return Report(MERGED, False, "NamedPort", unexported_ports(contract))
        return Report(MERGED, True, "Synced", "Its endpoints are in the cluster set.")

    def report_imported(self, key: SourceKey) -> Report | None:
        source, polled, merged = (
            self.imports.source(key),
            self.imports.polled(key),
            self.imports.merged(key),
        )
        if not (source and merged):
            return None
        if not polled or polled.query != source.query:
            return Report(IMPORTED, None, "Pending", "Asking Cloud Map.")
        ready = len(merged.backends)
        unusable = len(polled.instances or ()) - ready
        counts = {"readyInstances": ready, "unusableInstances": unusable}
        if polled.problem:
            return Report(IMPORTED, False, *_as_stale(polled.problem, ready), counts)
        left_out = f" {unusable} with no usable address left out." if unusable else ""
        if portless := sum(not backend.ports for backend in merged.backends):
            left_out += f" {portless} with no AWS_INSTANCE_PORT, and so only in DNS."
        return Report(IMPORTED, True, "Synced", f"{count_of(ready, 'instance')}.{left_out}", counts)

    def _on_change(self, key: SourceKey) -> None:
        self.changed.emit(key)
        for source in [key] if key.kind == IMPORT else self._exporters(key):
            self.reported.emit(source)

    def _on_all_heard(self, _: None) -> None:
        for source in self.exports.marked():
            self.reported.emit(source)

    def _exporters(self, key: SourceKey) -> Iterable[SourceKey]:
        return filter(self.exports.is_marked, (key._replace(kind=kind) for kind in EXPORTABLE))


def _as_stale(problem: Problem, kept: int) -> Problem:
    message = f"Keeping the last {count_of(kept, 'instance')}. {problem.message}"
    return Problem("Stale", message) if kept else problem
