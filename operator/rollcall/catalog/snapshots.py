"""What the servers read: each entry's contract, names and ready endpoints, at one revision."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.catalog.names import Names
from rollcall.catalog.state import ClusterState
from rollcall.catalog.store import Entry
from rollcall.model.backends import Backend, in_order, ready_endpoints, ready_pods, service_pods
from rollcall.model.contracts import Contract, usable_contract_of
from rollcall.model.names import CLUSTER_SET_ZONE
from rollcall.model.services import Service
from rollcall.model.sources import IMPORT, SourceKey
from rollcall.runtime import metrics
from rollcall.runtime.signals import Signal

log = logging.getLogger(__name__)

_MIN_INTERVAL = 0.02  # a lone change goes at once, and a burst is batched


class Publication(NamedTuple):
    """All that DNS and xDS need to know of one source."""

    contract: Contract
    own_name: str | None
    cluster_ips: tuple[str, ...]
    alias: str | None
    """An ExternalName."""
    backends: Mapping[str, tuple[Backend, ...]]
    """By name."""


class Unknown(NamedTuple):
    """The names that a replica which has just started must not deny."""

    backends: frozenset[str] = frozenset()
    """Names that exist, and whose backends are unknown."""
    zones: tuple[str, ...] = ()
    """Those in which any name may exist, with any backends."""


class Snapshot(NamedTuple):
    revision: int
    changed: Mapping[SourceKey, Publication | None]
    """Since the reader last looked. None is a deletion."""
    unknown: Unknown


class Snapshots:
    """Turns changes to the catalog into numbered snapshots.

    `entries` changes only inside `publish`, between events, so no reader sees half a change.
    """

    def __init__(
        self, state: ClusterState, names: Names, *, behind_cluster_ips: bool = False
    ) -> None:
        """With `behind_cluster_ips`, also list the backends of Services with a cluster IP.

        Those are most of the backends, and DNS has no use for them.
        """
        self.revision = 0
        self._catalog = catalog = state.catalog
        self._slices = state.slices
        self._shards = state.shards
        self._names = names
        self._behind_cluster_ips = behind_cluster_ips
        self._outdated: Signal[None] = Signal()
        self._published: Signal[Iterable[SourceKey]] = Signal()
        self._entries: dict[SourceKey, Publication] = {}
        self._members_unknown: dict[SourceKey, list[str]] = {}
        self._dirty = set(catalog.entries)
        self.entries = MappingProxyType(self._entries)
        for signal in (
            catalog.entry_changed,
            state.slices.changed,
            state.shards.changed,
            names.changed,
        ):
            signal.subscribe(self._touch)
        state.shards.cluster_set.peers_synced.subscribe(self._outdated.emit)

    def publish(self) -> Snapshot:
        """Rebuild the entries that have changed, and return them as the next snapshot."""
        dirty, self._dirty = self._dirty, set()
        built = ((key, self._build_or_keep(key)) for key in dirty)
        changed = {key: new for key, new in built if new != self._entries.get(key)}
        for key, publication in changed.items():
            self._entries.pop(key, None)
            if publication:
                self._entries[key] = publication
        if changed:
            self.revision += 1
        metrics.SNAPSHOT_REVISION.set(self.revision)
        self._published.emit(changed)
        return Snapshot(self.revision, changed, self._unknown())

    async def follow(self) -> AsyncGenerator[Snapshot]:
        """Yield everything, and from then on what has changed. A slow reader delays no other."""
        outdated, unseen, was_unknown = asyncio.Event(), set(self._entries), None
        with (
            self._outdated.subscribed(lambda _: outdated.set()),
            self._published.subscribed(unseen.update),
        ):
            while True:
                outdated.clear()
                latest = self.publish()
                if unseen or latest.unknown != was_unknown:
                    changed = {key: self._entries.get(key) for key in unseen}
                    was_unknown = latest.unknown
                    unseen.clear()
                    yield latest._replace(changed=changed)
                    await asyncio.sleep(_MIN_INTERVAL)
                await outdated.wait()

    def _touch(self, key: SourceKey) -> None:
        self._dirty.add(key)
        self._outdated.emit(None)

    def _build_or_keep(self, key: SourceKey) -> Publication | None:
        try:
            return self._build(key)
        except Exception:  # or one odd object would end every replica, at each start
            log.exception("%s is served as it was; please report this.", key)
            return self._entries.get(key)

    def _build(self, key: SourceKey) -> Publication | None:
        if key.is_external:
            return self._build_external(key)
        self._members_unknown.pop(key, None)
        if not (granted := self._names.granted(key)):
            return None
        entry = self._catalog.entries[key]
        source, contract = entry.source, usable_contract_of(entry.source)
        service = source if isinstance(source, Service) else None
        own = next((claim.name for claim in granted if not claim.extra), None)
        direct = [claim.name for claim in granted if claim.extra or not service]
        pods = ready_pods(source, contract, self._catalog.members_of(key)) if direct else ()
        backends = dict.fromkeys(direct, in_order(pods))
        if not service and self._catalog.members_unknown(key):
            self._members_unknown[key] = [claim.name for claim in granted if not claim.shared]
        if own and service and self._has_backends(service):
            backends[own] = in_order(self._behind(service, contract, entry))
        if service:
            return Publication(contract, own, service.cluster_ips, service.external_name, backends)
        return Publication(contract, own, (), None, backends)

    def _build_external(self, key: SourceKey) -> Publication | None:
        name, merged = self._names.rules.own_name(key), self._shards.merged(key)
        if not (name and merged):
            return None
        # A pod has its reverse name from its own cluster.
        own = name if key.kind == IMPORT else None
        return Publication(merged.contract, own, (), None, {name: merged.backends})

    def _unknown(self) -> Unknown:
        names = filter(None, map(self._names.rules.own_name, self._shards.imports.unknown))
        return Unknown(
            frozenset(names).union(*self._members_unknown.values()),
            (CLUSTER_SET_ZONE,) if self._shards.cluster_set.pending_peers else (),
        )

    def _has_backends(self, service: Service) -> bool:
        return service.headless or (self._behind_cluster_ips and service.external_name is None)

    def _behind(self, service: Service, contract: Contract, entry: Entry) -> Iterable[Backend]:
        if service.selector:
            return service_pods(service, contract, entry.members.values())
        slices = sorted(self._slices.of_any_manager(service.key), key=lambda each: each.uid)
        return ready_endpoints(contract, (each.content for each in slices if not each.deleting))
