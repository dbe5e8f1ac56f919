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
        self._is_complete = dict.fromkeys(self.peers, False)
        self._unusable: dict[str, Set[SourceKey]] = {}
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
        known = [*own, *heard]
        return [*known, *self._recorded(key, known, distrusted)]

    def agreement(self, key: SourceKey) -> Agreement | None:
        """Return what a name's ServiceExports come to, if it has any and they are served."""
        return self._agreement_among(self.shards(key))

    def merged(self, key: SourceKey) -> Merged | None:
        shards = self.shards(key)
        if agreement := self._agreement_among(shards):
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
        unusable: Set[SourceKey] = frozenset(),
        is_complete: bool = True,
    ) -> None:
        """Apply changes to a peer's exports, where None withdraws one.

        Even with no change, the peer counts as heard from. An `unusable` export, which is dormant
        or cannot be read, has not been ended. Nor has any, unless what the peer said `is_complete`.
        """
        was = self._is_complete.get(peer), self._unusable.get(peer, frozenset())
        was_pending = peer in self.pending_peers
        self.pending_peers.discard(peer)
        self._is_complete[peer], self._unusable[peer] = is_complete, unusable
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
        if was != (is_complete, unusable):
            self._announce_recorded(peer)
        self.heard.emit(peer)
        if was_pending:
            if not self.pending_peers:
                self._announce_conflicts()
            self.peers_synced.emit(None)

    def _agreement_among(self, shards: Iterable[Shard]) -> Agreement | None:
        return agreement_of(shards) if self._multicluster.is_on else None

    def _recorded(
        self, key: SourceKey, known: Iterable[Shard], distrusted: Set[str]
    ) -> Iterator[Shard]:
        """Yield, as empty, the exports that an import has recorded and that may not have ended."""
        if not (ours := self._multicluster.our_import(key)):
            return
        service = key._replace(kind=SERVICES.name)
        present = {each.cluster for each in known if each.export.terms}
        for cluster, terms, ports in (p for p in ours.proposals if p.cluster not in present):
            if cluster in distrusted or self._may_still_export(cluster, service):
                export = Export(Contract(service, ports), terms.created, (), annotated=False)
                yield Shard(cluster, export._replace(terms=terms))

    def _may_still_export(self, cluster: str, service: SourceKey) -> bool:
        if cluster == self._exports.cluster:
            return self._exports.is_dormant(service)
        is_complete = self._is_complete.get(cluster, True)  # one that is no peer has no exports
        return not is_complete or service in self._unusable.get(cluster, ())

    def _announce_recorded(self, peer: str) -> None:
        for each in list(self._multicluster.imports):
            if any(proposal.cluster == peer for proposal in each.proposals):
                self.changed.emit(each.key)

    def _announce_conflicts(self) -> None:
        for source in list(self._exports.marked()):
            if (export := self._exports.get(source)) and export.in_conflict:
                self.changed.emit(set_key(source))
