"""Keeps a new leader from undoing what its predecessor knew of imports and peers. No I/O.

Each replica asks for itself, so a standby's last answer can be older than the one that the slices
were written from. Until it has had another, the slices stay as they are for that origin.
"""

import contextlib
from collections.abc import Iterator

from rollcall.catalog.state import ClusterState
from rollcall.model.backends import Backends
from rollcall.model.exports import Merged
from rollcall.model.slices import origin_of
from rollcall.model.sources import CLUSTER_SET, SourceKey
from rollcall.runtime.signals import Signal


class Handover:
    """Make one when a term begins."""

    def __init__(self, state: ClusterState) -> None:
        self.caught_up: Signal[SourceKey] = Signal()
        """With a Service that has fewer origins to wait for."""
        self._shards = shards = state.shards
        self._catalog = state.catalog
        self._services = set(state.slices.services())
        self._peers = shards.cluster_set.peers - shards.cluster_set.pending_peers
        self._imports = {
            key
            for key in state.catalog.entries
            if shards.imports.polled(key) and self._users_of(key)
        } - shards.imports.unknown

    @contextlib.contextmanager
    def subscribed(self) -> Iterator[None]:
        imports, cluster_set = self._shards.imports, self._shards.cluster_set
        with imports.read.subscribed(self._on_read), cluster_set.heard.subscribed(self._on_heard):
            for key in sorted(self._imports):
                imports.poll_wanted.emit(key)
            yield

    def awaited(self, service: SourceKey, backend: SourceKey) -> set[str]:
        """Return the origins in a backend of which a Service's slices may have later news."""
        if service not in self._services:
            return set()
        if backend.kind == CLUSTER_SET:
            return {origin_of(backend, peer) for peer in self._peers}
        is_awaited = backend in self._imports and self._shards.imports.source(backend)
        return {origin_of(backend)} if is_awaited else set()

    def trusted(self, service: SourceKey, merged: Merged) -> Merged:
        """Leave out the backends of those origins, which may have gone since."""
        key = merged.contract.key
        if not (awaited := self.awaited(service, key)):
            return merged
        others = (each for each in merged.backends if origin_of(key, each.cluster) not in awaited)
        return merged._replace(backends=Backends([tuple(others)]))

    def _users_of(self, backend: SourceKey) -> set[SourceKey]:
        return self._services.intersection(self._catalog.services_using(backend))

    def _on_read(self, key: SourceKey) -> None:
        if key in self._imports:
            self._imports.remove(key)
            for service in self._users_of(key):
                self.caught_up.emit(service)

    def _on_heard(self, peer: str) -> None:
        if peer in self._peers:
            self._peers.remove(peer)
            for service in self._services:
                entry = self._catalog.entries.get(service)
                if entry and any(each.kind == CLUSTER_SET for each in entry.source.backends):
                    self.caught_up.emit(service)
