"""Backends: the ready instances behind a name, as DNS, xDS and peers are told of them."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache, wraps
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from rollcall.model.bodies import Labels
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.endpoints import is_listed, is_ready
from rollcall.model.members import Member
from rollcall.model.pods import NamedPort, PortRef, port_numbers
from rollcall.model.services import Service
from rollcall.model.slices import SlicePort
from rollcall.model.sources import Source

T = TypeVar("T")

Ports = Mapping[ContractPort, int]
"""The number on which a backend takes each port that it offers."""


class Backend(NamedTuple):
    """One ready pod or instance behind a name."""

    uid: str
    ips: tuple[str, ...]
    """The primary one first."""
    ports: Ports
    hostname: str | None = None
    region: str = ""
    zone: str = ""
    labels: Labels = MappingProxyType({})
    service_account: str = ""
    cluster: str = ""
    """Which exported it, if it is in the cluster set."""
    remote: bool = False
    """That cluster is a peer."""
    namespace: str = ""
    """Of its service account."""
    node: str = ""
    """If that is in this cluster."""


order_of: Callable[[Backend], tuple[tuple[str, ...], str]] = operator.attrgetter("ips", "uid")


class Difference(NamedTuple):
    """A backend that has changed is in both lists."""

    removed: list[Backend]
    added: list[Backend]


class Backends(Collection[Backend]):
    """An immutable collection of backends, held in parts that successive versions share.

    So a reader that keeps the last version it saw can find what has changed without reading the
    rest, however many versions it has missed. Two backends may be equal, but not the same object.
    """

    __slots__ = ("_parts", "_size")

    def __init__(self, parts: Iterable[tuple[Backend, ...]] = ()) -> None:
        self._parts = tuple(parts)
        self._size = sum(map(len, self._parts))

    @classmethod
    def joined(cls, *collections: Collection[Backend]) -> "Backends":
        if len(collections) == 1 and isinstance(collections[0], Backends):
            return collections[0]
        parts = (c._parts if isinstance(c, Backends) else [tuple(c)] for c in collections)
        return cls(itertools.chain.from_iterable(parts))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Backend]:
        """Go in order, so that replicas agree whatever the order in which each heard of them."""
        return iter(sorted(itertools.chain.from_iterable(self._parts), key=order_of))

    def __contains__(self, backend: object) -> bool:
        return any(backend in part for part in self._parts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Backends):
            return NotImplemented
        return len(self) == len(other) and not self.since(other).added

    def __repr__(self) -> str:
        return f"Backends({list(self)})"

    def since(self, earlier: "Backends") -> Difference:
        """Return what turns an earlier version into this one. The additions are in order."""
        old: Iterable[tuple[Backend, ...]] = earlier._parts
        new: Iterable[tuple[Backend, ...]] = self._parts
        if len(earlier._parts) == len(self._parts):
            differs = list(map(operator.is_not, old, new))
            old, new = itertools.compress(old, differs), itertools.compress(new, differs)
        gone, come = _by_identity(old), _by_identity(new)
        unmatched, added = defaultdict(list), []
        for backend in map(gone.__getitem__, gone.keys() - come.keys()):
            unmatched[order_of(backend)].append(backend)
        for backend in map(come.__getitem__, come.keys() - gone.keys()):
            if backend in (alike := unmatched.get(order_of(backend), [])):
                alike.remove(backend)
            else:
                added.append(backend)
        removed = itertools.chain.from_iterable(unmatched.values())
        return Difference(list(removed), sorted(added, key=order_of))


def _by_identity(parts: Iterable[tuple[Backend, ...]]) -> dict[int, Backend]:
    backends = list(itertools.chain.from_iterable(parts))
    return dict(zip(map(id, backends), backends, strict=True))


NO_BACKENDS = Backends()

Converter = Callable[[Member], Backend | None]
"""Returns the backend that a member is, if it is one."""


def ready_pod(source: Source, contract: Contract, cluster: str = "") -> Converter:
    """Return a converter that takes each ready pod, with all of its addresses."""
    ports_of = _port_finder(source, contract)

    def convert(member: Member) -> Backend | None:
        if not member.ready:
            return None
        return _backend(member, member.pod.ips, ports_of(member.pod.named_ports), source, cluster)

    return convert


def listed_pod(source: Source, contract: Contract, cluster: str = "") -> Converter:
    """Do as `ready_pod` does, but for a Service take what Kubernetes lists as ready in slices."""
    if not isinstance(source, Service):
        return ready_pod(source, contract, cluster)
    ports_of = _port_finder(source, contract)

    def convert(member: Member) -> Backend | None:
        ips = tuple(filter(None, map(member.pod.ip, source.families)))
        if not (ips and is_listed(member, source) and is_ready(member, source)):
            return None
        return _backend(member, ips, ports_of(member.pod.named_ports), source, cluster)

    return convert


def slice_ports(contract: Contract, ports: Iterable[SlicePort]) -> Ports:
    """Match a slice's ports to the contract's.

    One that the Service lacks is kept, because DNS answers for it all the same.
    """
    offered = {(each.name, each.port.protocol): each for each in contract.ports}

    def as_offered(port: SlicePort) -> ContractPort:
        stray = ContractPort(port.name, PortRef(0, port.protocol), port.app_protocol)
        return offered.get((port.name, port.protocol), stray)

    return _shared((as_offered(port), port.port) for port in sorted(ports) if 0 < port.port < 65536)


class _SharedPorts(dict[ContractPort, int]):
    """The one mapping of all the backends that have these ports, and what is derived from it."""

    __slots__ = ("__weakref__", "derived")
    derived: dict[object, Any]


_SHARED: WeakValueDictionary[tuple[tuple[ContractPort, int], ...], _SharedPorts]
_SHARED = WeakValueDictionary()


def once_per_ports(derive: Callable[[Ports], T]) -> Callable[[Ports], T]:
    """Cache a function of a backend's ports, since there can be thousands of both."""

    @wraps(derive)
    def cached(ports: Ports) -> T:
        derived: dict[object, T] = ports.derived if isinstance(ports, _SharedPorts) else {}
        if derive not in derived:
            derived[derive] = derive(ports)
        return derived[derive]

    return cached


def _shared(numbers: Iterable[tuple[ContractPort, int]]) -> Ports:
    pairs = tuple(numbers)
    if (ports := _SHARED.get(pairs)) is None:
        ports = _SHARED[pairs] = _SharedPorts(pairs)
        ports.derived = {}
    return ports


def _port_finder(source: Source, contract: Contract) -> Callable[[tuple[NamedPort, ...]], Ports]:
    """Return a function from a pod's named ports to the ports that it offers."""
    targets = [each.port for each in contract.ports]
    if isinstance(source, Service):
        targets = [each.target for each in source.ports]

    def ports_of(named: tuple[NamedPort, ...]) -> Ports:
        pairs = zip(contract.ports, port_numbers(named, targets), strict=False)
        return _shared((port, number) for port, number in pairs if number)

    if any(isinstance(each.port, str) for each in targets):
        return lru_cache(maxsize=64)(ports_of)
    numbered = ports_of(())
    return lambda _: numbered


def _backend(
    member: Member, ips: tuple[str, ...], ports: Ports, source: Source, cluster: str
) -> Backend:
    pod, node = member.pod, member.node
    return Backend(
        uid=pod.uid,
        ips=ips,
        ports=ports,
        hostname=pod.hostname_under(source.key.name),
        region=(node and node.region) or "",
        zone=(node and node.zone) or "",
        labels=pod.labels,
        service_account=pod.service_account,
        cluster=cluster,
        namespace=pod.namespace,
        node=pod.node or "",
    )
