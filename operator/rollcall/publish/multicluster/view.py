"""The cluster set as a leader may believe it. No I/O."""

import contextlib
from collections.abc import Iterator

from rollcall.catalog.state import ClusterState
from rollcall.model.exports import Shard, set_key
from rollcall.model.multicluster.objects import derived_key, import_of
from rollcall.model.services import Service
from rollcall.model.sources import SourceKey
from rollcall.runtime.signals import Signal


class View:
    """Make one when a term begins.

    Each replica subscribes for itself, so a standby may know less of a peer than the last leader
    did. Until a peer has been heard in this term, the imports' own record of it counts.
    """

    def __init__(self, state: ClusterState) -> None:
        self.awaited_peers = set(state.shards.cluster_set.peers)
        self.changed: Signal[SourceKey] = Signal()
        """With a name whose exports, import or derived Service may have changed."""
        self._state = state
        self._cluster_set = state.shards.cluster_set
        self._names: dict[SourceKey, SourceKey] = {}  # by the key of the Service that each derives

    def names(self) -> set[SourceKey]:
        """Return every name that there is something to write for, or to remove."""
        derived = (self._import_of(key) for key in self._state.catalog.entries)
        objects = (*self._state.multicluster.imports, *self._state.multicluster.exports)
        return {*self._cluster_set.names(), *(each.key for each in objects), *filter(None, derived)}

    def shards(self, key: SourceKey) -> list[Shard]:
        shards = self._cluster_set.shards(key, distrusted=self.awaited_peers)
        if shards:
            self._names[derived_key(key)] = key
        else:
            self._names.pop(derived_key(key), None)
        return shards

    def service_for(self, key: SourceKey) -> Service | None:
        """Return the Service that has the name of this one's derived Service, whoever made it."""
        source = self._state.catalog.source(derived_key(key))
        return source if isinstance(source, Service) else None

    def derived_service(self, key: SourceKey) -> Service | None:
        service = self.service_for(key)
        return service if service and import_of(service) else None

    def name_deriving(self, service: SourceKey) -> SourceKey | None:
        return self._names.get(service) or self._import_of(service)

    @contextlib.contextmanager
    def subscribed(self) -> Iterator[None]:
        multicluster = self._state.multicluster
        with (
            self._cluster_set.changed.subscribed(self.changed.emit),
            self._cluster_set.heard.subscribed(self._on_heard),
            multicluster.exports.changed.subscribed(self.changed.emit),
            multicluster.namespaces.changed.subscribed(self._on_namespace),
            self._state.catalog.redefined.subscribed(self._on_source),
        ):
            yield

    def _on_source(self, key: SourceKey) -> None:
        if name := self.name_deriving(key):
            self.changed.emit(name)
        if self._state.multicluster.exports.get(set_key(key)):
            self.changed.emit(set_key(key))

    def _on_heard(self, peer: str) -> None:
        if peer in self.awaited_peers:
            self.awaited_peers.remove(peer)
            for key in self.names():
                self.changed.emit(key)

    def _on_namespace(self, namespace: str) -> None:
        for key in [each for each in self._names.values() if each.namespace == namespace]:
            self.changed.emit(key)

    def _import_of(self, key: SourceKey) -> SourceKey | None:
        source = self._state.catalog.source(key)
        return import_of(source) if isinstance(source, Service) else None
