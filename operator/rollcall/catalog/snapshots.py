"""What the servers read: each entry's contract, names and ready endpoints, at one revision."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.catalog.names import Names
from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog, Entry
from rollcall.model.backends import Backend, in_order, ready_endpoints, ready_pods, service_pods
from rollcall.model.contracts import Contract, contract_of
from rollcall.model.members import Member
from rollcall.model.problems import RollcallError
from rollcall.model.services import Service
from rollcall.model.sources import Source, SourceKey
from rollcall.runtime import metrics
from rollcall.runtime.signals import Signal

_REST = 0.02  # a lone change goes at once, and a burst is batched


class Publication(NamedTuple):
    contract: Contract
    own_name: str | None
    cluster_ips: tuple[str, ...]
    alias: str | None
    """An ExternalName."""
    backends: Mapping[str, tuple[Backend, ...]]
    """By name."""


class Snapshot(NamedTuple):
    revision: int
    changed: Mapping[SourceKey, Publication | None]
    """Since the reader last looked. None is a deletion."""


class Snapshots:
    """`entries` changes only inside `publish`, between events, so no reader sees half a change."""

    def __init__(
        self, catalog: Catalog, slices: Slices, names: Names, *, behind_cluster_ips: bool = False
    ) -> None:
        """DNS has no use for the backends behind a cluster IP, which are most of them."""
        self.revision = 0
        self._catalog = catalog
        self._slices = slices
        self._names = names
        self._behind_cluster_ips = behind_cluster_ips
        self._outdated: Signal[None] = Signal()
        self._published: Signal[Iterable[SourceKey]] = Signal()
        self._entries: dict[SourceKey, Publication] = {}
        self._selected: dict[SourceKey, set[str]] = {}
        self._dirty = set(catalog.entries)
        self.entries = MappingProxyType(self._entries)
        for signal in (catalog.entry_changed, slices.changed, names.changed):
            signal.subscribe(self._touch)

    def publish(self) -> Snapshot:
        """Costs in proportion to the entries that have changed."""
        dirty, self._dirty = self._dirty, set()
        changed = {key: new for key in dirty if (new := self._build(key)) != self._entries.get(key)}
        for key, publication in changed.items():
            self._entries.pop(key, None)
            self._entries.update({key: publication} if publication else {})
        self.revision += bool(changed)
        metrics.SNAPSHOT_REVISION.set(self.revision)
        self._published.emit(changed)
        return Snapshot(self.revision, changed)

    async def follow(self) -> AsyncGenerator[Snapshot]:
        """Yield everything, and from then on what has changed. A slow reader delays no other."""
        outdated, unseen, first = asyncio.Event(), set(self._entries), True
        with (
            self._outdated.subscribed(lambda _: outdated.set()),
            self._published.subscribed(unseen.update),
        ):
            while True:
                outdated.clear()
                self.publish()
                if unseen or first:
                    changed, first = {key: self._entries.get(key) for key in unseen}, False
                    unseen.clear()
                    yield Snapshot(self.revision, changed)
                    await asyncio.sleep(_REST)
                await outdated.wait()

    def _touch(self, key: SourceKey) -> None:
        self._dirty.add(key)
        self._outdated.emit(None)

    def _build(self, key: SourceKey) -> Publication | None:
        if not (granted := self._names.granted(key)):
            self._selected.pop(key, None)
            return None
        entry = self._catalog.entries[key]
        source, own = entry.source, next((claim.name for claim in granted if not claim.extra), None)
        service, contract = source if isinstance(source, Service) else None, _contract(source)
        direct = [claim.name for claim in granted if claim.extra or not service]
        pods = ready_pods(source, contract, self._members(entry)) if direct else ()
        backends = dict.fromkeys(direct, in_order(pods))
        if own and service and self._has_backends(service):
            backends[own] = in_order(self._behind(service, contract, entry))
        addresses = (service.cluster_ips, service.external_name) if service else ((), None)
        return Publication(contract, own, *addresses, backends)

    def _has_backends(self, service: Service) -> bool:
        return service.headless or (self._behind_cluster_ips and service.external_name is None)

    def _members(self, entry: Entry) -> Iterable[Member]:
        """While a selector is invalid, the pods that it last selected stay."""
        key = entry.source.key
        if not entry.source.blind:
            self._selected[key] = set(entry.members)
            return entry.members.values()
        kept = self._selected.get(key, set()).union(entry.members)
        return [m for m in self._catalog.members_in(key.namespace) if m.pod.uid in kept]

    def _behind(self, service: Service, contract: Contract, entry: Entry) -> Iterable[Backend]:
        if service.selector:
            return service_pods(service, contract, entry.members.values())
        slices = sorted(self._slices.of_any_manager(service.key), key=lambda each: each.uid)
        contents = (each.content for each in slices if not each.deleting)
        return ready_endpoints(contract, ((c.group, e) for c in contents for e in c.endpoints))


def _contract(source: Source) -> Contract:
    try:
        return contract_of(source)
    except RollcallError:  # which its condition reports; its addresses are still good
        return Contract(source.key, ())
