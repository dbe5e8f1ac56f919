"""Endpoints that are not this cluster's pods, or not only those."""

from collections.abc import Iterable, Sequence

from rollcall.catalog.clusterset import ClusterSet
from rollcall.catalog.exports import Exports
from rollcall.catalog.imports import Imports
from rollcall.catalog.multicluster import Multicluster
from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog
from rollcall.model.addresses import ANYWHERE, Network
from rollcall.model.exports import Merged, exporter_keys
from rollcall.model.problems import Problem, some_of
from rollcall.model.slices import origin_of
from rollcall.model.sources import CLUSTER_SET, IMPORT, SourceKey
from rollcall.runtime.signals import Signal


class Shards:
    """Gives outputs one way to read imports and the cluster set."""

    def __init__(
        self,
        catalog: Catalog,
        slices: Slices,
        multicluster: Multicluster,
        cluster: str,
        peers: Iterable[str] = (),
        import_ranges: Sequence[Network] = (),
        exports_disabled_reason: Problem | None = None,
        cluster_uid: str = "",
    ) -> None:
        self._catalog = catalog
        self.exports = Exports(catalog, slices, multicluster, cluster, exports_disabled_reason)
        self.cluster_set = ClusterSet(self.exports, multicluster, peers)
        self.imports = Imports(catalog, import_ranges or ANYWHERE, cluster_uid)
        self.changed: Signal[SourceKey] = Signal()
        """With the key of an import, or of a name in the cluster set."""
        self.reported: Signal[SourceKey] = Signal()
        """With a source whose reports may have changed."""
        self.imports.changed.subscribe(self._on_change)
        self.cluster_set.changed.subscribe(self._on_change)
        self.cluster_set.peers_synced.subscribe(self._on_peers_synced)

    def merged(self, key: SourceKey) -> Merged | None:
        return (self.imports if key.kind == IMPORT else self.cluster_set).merged(key)

    def unknown_reason(self, key: SourceKey) -> Problem | None:
        """Return why `merged` may lack some backends. Its reason is Pending if that will pass."""
        if key.kind == CLUSTER_SET and self.cluster_set.pending_peers:
            peers = some_of(sorted(self.cluster_set.pending_peers))
            return Problem("Pending", f"Waiting to hear from {peers}.")
        if key in self.imports.unknown:
            polled = self.imports.polled(key)
            return (polled and polled.problem) or Problem("Pending", "Asking Cloud Map.")
        return self._catalog.unwatched.get(key.kind)

    def refused_reason(self, key: SourceKey) -> Problem | None:
        """Return why `merged` lacks something that a peer has sent, or that an import asks for."""
        return (self.imports if key.kind == IMPORT else self.cluster_set).refused_reason(key)

    def unknown_origins(self, key: SourceKey) -> set[str]:
        """Return the origins whose backends `merged` may lack."""
        if key.kind == CLUSTER_SET:
            return {origin_of(key, peer) for peer in self.cluster_set.pending_peers}
        return {origin_of(key)} if self.unknown_reason(key) else set()

    def _on_change(self, key: SourceKey) -> None:
        self.changed.emit(key)
        for source in [key] if key.kind == IMPORT else self._exporters(key):
            self.reported.emit(source)

    def _on_peers_synced(self, _: None) -> None:
        for source in self.exports.marked():
            self.reported.emit(source)

    def _exporters(self, key: SourceKey) -> Iterable[SourceKey]:
        return filter(self.exports.is_annotated, exporter_keys(key))
