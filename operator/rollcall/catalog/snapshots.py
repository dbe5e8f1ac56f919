"""What the servers read: each entry's contract, names and ready endpoints, at one revision."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.catalog.backends import PodBackends, SliceBackends
from rollcall.catalog.cloud_map_names import (
    CloudMapName,
    imported_backends,
    imported_name,
    listed_backends,
    published_name,
)
from rollcall.catalog.names import Names
from rollcall.catalog.routes import Router
from rollcall.catalog.state import ClusterState
from rollcall.model.backends import Backends, listed_pod, ready_pod
from rollcall.model.contracts import Contract
from rollcall.model.multicluster.objects import import_of
from rollcall.model.multicluster.terms import Agreement
from rollcall.model.names import CLUSTER_SET_ZONE
from rollcall.model.routes.attachment import NO_ROUTING, Routing
from rollcall.model.services import SERVICES, Service
from rollcall.model.sources import IMPORT, SourceKey
from rollcall.runtime import metrics
from rollcall.runtime.pacing import SERVING_RATE, Limiter, cooperatively, finish_cooperatively
from rollcall.runtime.signals import Signal

log = logging.getLogger(__name__)


class ImportedName(NamedTuple):
    """How DNS answers for a name that has a ServiceExport, which is by its ServiceImport."""

    name: str
    ips: tuple[str, ...] = ()
    lists_endpoints: bool = False


class Publication(NamedTuple):
    """All that DNS and xDS need to know of one source."""

    contract: Contract
    own_name: str | None
    cluster_ips: tuple[str, ...]
    alias: str | None
    """An ExternalName."""
    backends: Mapping[str, Backends]
    """By name."""
    cloud_map: CloudMapName | None = None
    imported: ImportedName | None = None
    routing: Routing = NO_ROUTING
    routed_names: frozenset[str] = frozenset()
    """Those that `routing` is for, which no other source has a say in."""

    def is_listing(self, name: str) -> bool:
        """Whether a name has all that a Service's slices or an import list.

        The other names all have the same backends as each other.
        """
        return name == self.own_name and self.contract.key.kind in (SERVICES.name, IMPORT)

    @property
    def outline(self) -> object:
        """All that stays the same when backends come and go."""
        return self._replace(backends={}), tuple(self.backends)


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
        self._multicluster = state.multicluster
        self._names = names
        self._behind_cluster_ips = behind_cluster_ips
        self.router = Router(state.routes, catalog, names, state.shards.cluster_set)
        self._outdated: Signal[None] = Signal()
        self._published: Signal[Iterable[SourceKey]] = Signal()
        self._entries: dict[SourceKey, Publication] = {}
        self._unknown_names: dict[SourceKey, list[str]] = {}
        self._all_unknown_names: frozenset[str] | None = None  # until it is next needed
        self._dirty = set(catalog.entries)
        self._built: dict[SourceKey, Publication | None] = {}  # and not yet published
        self._ready_pods = PodBackends(catalog, ready_pod)
        self._listed_pods = PodBackends(catalog, listed_pod)
        self._slice_backends: dict[SourceKey, SliceBackends] = {}
        self.entries = MappingProxyType(self._entries)
        for signal in (
            catalog.entry_changed,
            state.slices.changed,
            state.shards.changed,
            names.changed,
            self.router.routing_changed,
        ):
            signal.subscribe(self._touch)
        catalog.redefined.subscribe(self._touch_imports_beside)
        self.router.outdated.subscribe(self._outdated.emit)
        state.shards.cluster_set.peers_synced.subscribe(self._outdated.emit)

    def publish(self) -> Snapshot:
        """Rebuild the entries that have changed, and return them as the next snapshot."""
        self.router.settle()  # so that a cluster and the routes to it change in the same snapshot
        for key in list(self._dirty):
            self._rebuild(key)
        built, self._built, self._dirty = self._built, {}, set()
        changed = {key: new for key, new in built.items() if new != self._entries.get(key)}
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
        limiter = Limiter(SERVING_RATE)
        with (
            self._outdated.subscribed(lambda _: outdated.set()),
            self._published.subscribed(unseen.update),
        ):
            while True:
                await finish_cooperatively(self.router.settling())
                async for key in cooperatively(list(self._dirty)):
                    self._rebuild(key)
                outdated.clear()
                latest = self.publish()
                if unseen or latest.unknown != was_unknown:
                    changed = {key: self._entries.get(key) for key in unseen}
                    was_unknown = latest.unknown
                    unseen.clear()
                    yield latest._replace(changed=changed)
                    await limiter.acquire()
                await outdated.wait()

    def _touch(self, key: SourceKey) -> None:
        self._dirty.add(key)
        self._outdated.emit(None)

    def _touch_imports_beside(self, key: SourceKey) -> None:
        """An import takes its port and record types from the sources of its Cloud Map name."""
        old, entry = self._entries.get(key), self._catalog.entries.get(key)
        before = old.cloud_map.name if old and old.cloud_map else None
        after = self._names.rules.cloud_map_name(entry.source) if entry else None
        for name in filter(None, (before, after)):
            for other in self._names.sharing(name):
                if other.kind == IMPORT:
                    self._touch(other)

    def _shared_name(self, key: SourceKey) -> str | None:
        return next((claim.name for claim in self._names.granted(key) if claim.shared), None)

    def _rebuild(self, key: SourceKey) -> None:
        if key not in self._dirty:  # another reader has come first
            return
        self._dirty.remove(key)
        try:
            self._note_unknown_names(key)
            self._built[key] = self._with_routing(key, self._build(key))
        except Exception:  # or one odd object would end every replica, at each start
            log.exception("%s is served as it was; please report this.", key)

    def _with_routing(self, key: SourceKey, built: Publication | None) -> Publication | None:
        if not built or (routing := self.router.routing_of(key)) == NO_ROUTING:
            return built
        names = [built.imported.name] if built.imported else self._names.held_alone(key)
        return built._replace(routing=routing, routed_names=frozenset(names))

    def _build(self, key: SourceKey) -> Publication | None:
        if key.is_external:
            return self._build_external(key)
        from_slices = self._slice_backends.pop(key, None)
        if not (granted := self._names.granted(key)):
            return None
        entry = self._catalog.entries[key]
        source, contract = entry.source, entry.contract
        service = source if isinstance(source, Service) else None
        own = next((claim.name for claim in granted if not claim.extra), None)
        direct = [claim.name for claim in granted if claim.extra or not service]
        backends = dict.fromkeys(direct, self._ready_pods.of(key, contract)) if direct else {}
        cloud_map = published_name(name, entry) if (name := self._shared_name(key)) else None
        if cloud_map and source.reads_slices:
            backends[cloud_map.name] = listed_backends(entry, cloud_map)
        if not service:
            return Publication(contract, own, (), None, backends, cloud_map)
        # A pod's reverse name must not gain that of a headless Service that an import derives.
        if own and self._has_backends(service) and not (service.headless and import_of(service)):
            # A live Service that is given backends must not be empty until its slices are written.
            if service.selector or self._slices.are_awaited(service):
                backends[own] = self._listed_pods.of(key, contract)
            else:
                if not (from_slices and from_slices.contract is contract):
                    from_slices = SliceBackends(contract)
                backends[own] = from_slices.of(self._slices.in_force(service))
                self._slice_backends[key] = from_slices
        alias = service.external_name
        return Publication(contract, own, service.cluster_ips, alias, backends, cloud_map)

    def _build_external(self, key: SourceKey) -> Publication | None:
        name, merged = self._names.rules.own_name(key), self._shards.merged(key)
        if not (name and merged):
            return None
        # A pod has its reverse name from its own cluster.
        own = name if key.kind == IMPORT else None
        backends, cloud_map, imports = {name: merged.backends}, None, self._shards.imports
        if own and (shared := self._shared_name(key)) and not imports.is_forbidden(key):
            sources = {each for each in self._names.sharing(shared) if each.kind != IMPORT}
            cloud_map = imported_name(shared, map(self._catalog.entries.__getitem__, sources))
            backends[shared] = imported_backends(key, cloud_map, sources, imports)
        imported = self._imported_name(key, name, merged.agreement) if merged.agreement else None
        return Publication(merged.contract, own, (), None, backends, cloud_map, imported)

    def _imported_name(self, key: SourceKey, name: str, agreement: Agreement) -> ImportedName:
        """Until the import has an address, callers of an annotated export keep their answers."""
        ours = self._multicluster.our_import(key)
        if ours and (ours.ips or agreement.terms.headless):
            is_headless = agreement.terms.headless
            return ImportedName(name, () if is_headless else ours.ips, is_headless)
        shards = self._shards.cluster_set.shards(key)
        return ImportedName(name, (), any(each.export.annotated for each in shards))

    def _note_unknown_names(self, key: SourceKey) -> None:
        names: list[str] = []
        granted = self._names.granted(key)
        if key in self._shards.imports.unknown:
            names += filter(None, [self._names.rules.own_name(key), self._shared_name(key)])
        elif granted and key.kind != SERVICES.name and self._catalog.members_unknown(key):
            names += (claim.name for claim in granted if not claim.shared)
        if names != self._unknown_names.pop(key, []):
            self._all_unknown_names = None
        if names:
            self._unknown_names[key] = names

    def _unknown(self) -> Unknown:
        if self._all_unknown_names is None:
            self._all_unknown_names = frozenset[str]().union(*self._unknown_names.values())
        zones = (CLUSTER_SET_ZONE,) if self._shards.cluster_set.pending_peers else ()
        return Unknown(self._all_unknown_names, zones)

    def _has_backends(self, service: Service) -> bool:
        return service.headless or (self._behind_cluster_ips and service.external_name is None)
