"""Every cluster's exports, by name. An update replaces one cluster's shard and no other."""

from collections.abc import Iterable, Iterator, Mapping, Set

from rollcall.catalog.exports import Exports
from rollcall.catalog.multicluster import Multicluster
from rollcall.model.contracts import Contract
from rollcall.model.exports import (
    Export,
    Merged,
    Shard,
    agreement_of,
    exporter_keys,
    merge,
    merge_under,
    set_key,
)
from rollcall.model.multicluster.terms import Agreement
from rollcall.model.problems import Problem
from rollcall.model.services import SERVICES
from rollcall.model.sources import SourceKey
from rollcall.runtime.signals import Signal


class ClusterSet:
    """Holds each cluster's shard of each exported name."""

    def __init__(self, exports: Exports, multicluster: Multicluster, peers: Iterable[str]) -> None:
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
        self._multicluster = multicluster
        self._lost_peers: set[str] = set()
        self._unread: dict[str, Set[SourceKey]] = {}
        exports.changed.subscribe(lambda key: self.changed.emit(set_key(key)))
        multicluster.imports.changed.subscribe(self.changed.emit)

    def names(self) -> set[SourceKey]:
        return {*self._remote, *map(set_key, self._exports.marked())}

    def shards(self, key: SourceKey, distrusted: Set[str] = frozenset()) -> list[Shard]:
        """Return a name's shards. A `distrusted` peer counts as one that has not been heard."""
        local = filter(None, map(self._exports.get, exporter_keys(key)))
        own = (Shard(self._exports.cluster, export) for export in local)
        heard = (
            each for each in self._remote.get(key, {}).values() if each.cluster not in distrusted
        )
        return [*own, *heard, *self._recorded(key, distrusted)]

    def agreement(self, key: SourceKey) -> Agreement | None:
        """Return what a name's ServiceExports come to, if it has any and they are served."""
        return agreement_of(self.shards(key)) if self._multicluster.is_on else None

    def merged(self, key: SourceKey) -> Merged | None:
        shards = self.shards(key)
        if agreement := self.agreement(key):
            return merge_under(agreement, key, shards)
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

    def update(
        self,
        peer: str,
        exports: Mapping[SourceKey, Export | None],
        *,
        unread: Set[SourceKey] = frozenset(),
        is_lost: bool = False,
    ) -> None:
        """Apply changes to a peer's exports, where None withdraws one.

        Even with no change, the peer counts as heard from. An export that it offers but that is
        `unread` has not been ended, nor has any while the peer `is_lost`.
        """
        was = self._is_silent(peer), self._unread.get(peer, frozenset())
        was_pending = peer in self.pending_peers
        self.pending_peers.discard(peer)
        self._lost_peers = self._lost_peers | {peer} if is_lost else self._lost_peers - {peer}
        self._unread[peer] = unread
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
        if was != (is_lost, unread):
            self._announce_recorded(peer)
        self.heard.emit(peer)
        if was_pending:
            if not self.pending_peers:
                self._announce_conflicts()
            self.peers_synced.emit(None)

    def _is_silent(self, peer: str) -> bool:
        return peer in self.pending_peers or peer in self._lost_peers

    def _recorded(self, key: SourceKey, distrusted: Set[str]) -> Iterator[Shard]:
        """Yield the exports that an import has recorded and whose end cannot be known, as empty."""
        ours, service = self._multicluster.our_import(key), key._replace(kind=SERVICES.name)
        for peer, terms, ports in ours.proposals if ours else ():
            if peer in distrusted or self._is_silent(peer) or service in self._unread.get(peer, ()):
                export = Export(Contract(service, ports), terms.created, (), annotated=False)
                yield Shard(peer, export._replace(terms=terms))

    def _announce_recorded(self, peer: str) -> None:
        for each in list(self._multicluster.imports):
            if any(proposal.cluster == peer for proposal in each.proposals):
                self.changed.emit(each.key)

    def _announce_conflicts(self) -> None:
        for source in list(self._exports.marked()):
            if (export := self._exports.get(source)) and export.in_conflict:
                self.changed.emit(set_key(source))
