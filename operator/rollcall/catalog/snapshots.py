"""What the servers read: each entry's contract, names and ready endpoints, at one revision."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rollcall.catalog.names import Names
from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog, Entry
from rollcall.model.contracts import Contract, contract_of
from rollcall.model.endpoints import endpoints_of
from rollcall.model.members import Member, State
from rollcall.model.pods import PortRef, canonical_ip
from rollcall.model.problems import RollcallError
from rollcall.model.services import Service
from rollcall.model.slices import Endpoint, Group, SlicePort
from rollcall.model.sources import Source, SourceKey
from rollcall.model.virtualnodes import VirtualNode
from rollcall.runtime.signals import Signal


class Backend(NamedTuple):
    """One ready address."""

    ip: str
    hostname: str | None
    ports: frozenset[SlicePort]


class Publication(NamedTuple):
    contract: Contract
    own_name: str | None
    cluster_ips: tuple[str, ...]
    alias: str | None
    """An ExternalName."""
    backends: Mapping[str, frozenset[Backend]]
    """For each name that stands for the endpoints themselves."""


class Snapshot(NamedTuple):
    revision: int
    changed: Mapping[SourceKey, Publication | None]
    """Since the revision before. None is a deletion."""


class Snapshots:
    """`entries` changes only inside `publish`, between events, so no reader sees half a change."""

    def __init__(self, catalog: Catalog, slices: Slices, names: Names) -> None:
        self.outdated: Signal[None] = Signal()
        self.revision = 0
        self._catalog = catalog
        self._slices = slices
        self._names = names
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
        return Snapshot(self.revision, changed)

    def _touch(self, key: SourceKey) -> None:
        self._dirty.add(key)
        self.outdated.emit(None)

    def _build(self, key: SourceKey) -> Publication | None:
        if not (granted := self._names.granted(key)):
            self._selected.pop(key, None)
            return None
        entry = self._catalog.entries[key]
        source, own = entry.source, next((claim.name for claim in granted if not claim.extra), None)
        service = source if isinstance(source, Service) else None
        direct = [claim.name for claim in granted if claim.extra or not service]
        backends = dict.fromkeys(
            direct, frozenset(_ready_pods(source, self._members(entry)) if direct else ())
        )
        if own and service and service.headless:
            backends[own] = frozenset(_ready_endpoints(self._endpoints(service, entry)))
        addresses = (service.cluster_ips, service.external_name) if service else ((), None)
        return Publication(_contract(source), own, *addresses, backends)

    def _members(self, entry: Entry) -> Iterable[Member]:
        """While a selector is invalid, the pods that it last selected stay."""
        key = entry.source.key
        if not entry.source.blind:
            self._selected[key] = set(entry.members)
            return entry.members.values()
        kept = self._selected.get(key, set()).union(entry.members)
        return [m for m in self._catalog.members_in(key.namespace) if m.pod.uid in kept]

    def _endpoints(self, service: Service, entry: Entry) -> Iterator[tuple[Group, Endpoint]]:
        if service.selector:
            return (
                pair for member in entry.members.values() for pair in endpoints_of(member, service)
            )
        contents = (
            each.content for each in self._slices.of_any_manager(service.key) if not each.deleting
        )
        return ((c.group, e) for c in contents if c.group.family != "FQDN" for e in c.endpoints)


def _contract(source: Source) -> Contract:
    try:
        return contract_of(source)
    except RollcallError:  # which its condition reports; its addresses are still good
        return Contract(source.key, ())


def _ready_endpoints(endpoints: Iterable[tuple[Group, Endpoint]]) -> Iterator[Backend]:
    for group, endpoint in endpoints:
        if endpoint.ready is not False:  # the API reads a missing one as true
            yield Backend(canonical_ip(endpoint.addresses[0]), endpoint.hostname, group.ports)


def _ready_pods(source: Source, members: Iterable[Member]) -> Iterator[Backend]:
    wanted: list[tuple[str, PortRef]] = []
    if isinstance(source, Service):
        wanted = [(port.name, port.target) for port in source.ports]
    elif isinstance(source, VirtualNode) and _contract(source).ports:
        wanted = [(listener.name, listener.port) for listener in source.listeners]
    for pod in (
        m.pod
        for m in members
        if m.state is not State.IGNORED and m.pod.ready and not m.pod.terminating
    ):
        ports = frozenset(
            SlicePort(name, n, ref.protocol, "") for name, ref in wanted if (n := pod.port(ref))
        )
        hostname = pod.hostname if pod.subdomain == source.key.name else None
        yield from (Backend(ip, hostname, ports) for ip in pod.ips)
