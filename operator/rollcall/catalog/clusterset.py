"""Every cluster's exports, by name. An update replaces one cluster's shard and no other."""

from collections.abc import Iterable, Mapping

from rollcall.catalog.exports import Exports
from rollcall.model.exports import Export, Merged, Shard, exporter_keys, merge, set_key
from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey
from rollcall.runtime.signals import Signal


class ClusterSet:
    """Holds each cluster's shard of each exported name."""

    def __init__(self, exports: Exports, peers: Iterable[str]) -> None:
        self.peers = set(peers)
        self.pending_peers = set(self.peers)
        """Peers whose shards are unknown, which is not the same as empty."""
        self.changed: Signal[SourceKey] = Signal()
        self.peers_synced: Signal[None] = Signal()
        """A peer has left `pending_peers`."""
        self.heard: Signal[str] = Signal()
        """With a peer whose shards are up to date, whether or not they have changed."""
        self._exports = exports
        self._remote: dict[SourceKey, dict[tuple[str, str], Shard]] = {}
        self._refused: dict[str, Mapping[SourceKey, Problem]] = {}
        exports.changed.subscribe(lambda key: self.changed.emit(set_key(key)))

    def shards(self, key: SourceKey) -> list[Shard]:
        local = filter(None, map(self._exports.get, exporter_keys(key)))
        own = (Shard(self._exports.cluster, export) for export in local)
        return [*own, *self._remote.get(key, {}).values()]

    def merged(self, key: SourceKey) -> Merged | None:
        shards = self.shards(key)
        if self.pending_peers:  # one of them may still own the name
            shards = [each for each in shards if not each.export.in_conflict]
        return merge(key, shards) if shards else None

    def refused_reason(self, key: SourceKey) -> Problem | None:
        """Return why some of what a peer exports under this name is left out, if any is."""
        for peer, refused in sorted(self._refused.items()):
            if problem := next(filter(None, map(refused.get, exporter_keys(key))), None):
                return Problem(problem.reason, f"The peer {peer}: {problem.message}")
        return None

    def set_refused(self, peer: str, refused: Mapping[SourceKey, Problem]) -> None:
        """Make these the peer's exports that are left out, in whole or in part."""
        old, self._refused[peer] = self._refused.get(peer, {}), refused
        for source in {*old, *refused}:
            if old.get(source) != refused.get(source):
                self.changed.emit(set_key(source))

    def update(self, peer: str, exports: Mapping[SourceKey, Export | None]) -> None:
        """Apply changes to a peer's exports, where None withdraws one.

        Even with no change, the peer counts as heard from.
        """
        for source, export in exports.items():
            key, origin = set_key(source), (peer, source.kind)
            shards = self._remote.pop(key, {})
            old, new = shards.pop(origin, None), Shard(peer, export) if export else None
            if new:
                shards[origin] = new
            if shards:
                self._remote[key] = shards
            if old != new:
                self.changed.emit(key)
        self.heard.emit(peer)
        if peer in self.pending_peers:
            self.pending_peers.remove(peer)
            if not self.pending_peers:
                self._announce_conflicts()
            self.peers_synced.emit(None)

    def _announce_conflicts(self) -> None:
        for source in list(self._exports.marked()):
            if (export := self._exports.get(source)) and export.in_conflict:
                self.changed.emit(set_key(source))
