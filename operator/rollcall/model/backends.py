"""Backends: the ready instances behind a name, as DNS, xDS and peers are told of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from rollcall.model.bodies import Labels
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.endpoints import is_listed, is_ready
from rollcall.model.members import Member
from rollcall.model.pods import NamedPort, PortRef, canonical_ip, port_numbers
from rollcall.model.services import Service
from rollcall.model.slices import Content, SlicePort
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


def in_order(backends: Iterable[Backend]) -> tuple[Backend, ...]:
    """Sort backends, so that replicas agree whatever the order in which each heard of them."""
    return tuple(sorted(backends, key=lambda backend: (backend.ips, backend.uid)))


def with_ports(
    backends: Sequence[Backend], convert: Callable[[Ports], T]
) -> list[tuple[Backend, T]]:
    """Pair each backend with what `convert` makes of its ports.

    Backends with the same ports share one result, since there can be thousands of both.
    """
    by_identity: dict[int, T] = {}  # most share one mapping, which is then read only once
    by_content: dict[tuple[tuple[ContractPort, int], ...], T] = {}
    for backend in backends:
        if id(backend.ports) not in by_identity:
            content = tuple(backend.ports.items())
            if content not in by_content:
                by_content[content] = convert(backend.ports)
            by_identity[id(backend.ports)] = by_content[content]
    return [(backend, by_identity[id(backend.ports)]) for backend in backends]


def ready_pods(source: Source, contract: Contract, members: Iterable[Member]) -> Iterator[Backend]:
    ports_of = _port_finder(source, contract)
    for member in members:
        if member.ready:
            yield _backend(member, member.pod.ips, ports_of(member.pod.named_ports), source)


def service_pods(
    service: Service, contract: Contract, members: Iterable[Member]
) -> Iterator[Backend]:
    """Yield the pods that Kubernetes lists as ready in the Service's slices."""
    ports_of = _port_finder(service, contract)
    for member in members:
        if is_listed(member, service) and is_ready(member, service):
            ips = tuple(filter(None, map(member.pod.ip, service.families)))
            if ips:
                yield _backend(member, ips, ports_of(member.pod.named_ports), service)


def ready_endpoints(contract: Contract, slices: Iterable[Content]) -> Iterable[Backend]:
    """Return the ready endpoints of slices. A pod in a slice of each family counts once."""
    found: dict[tuple[str, frozenset[SlicePort]], Backend] = {}
    ports_of = cache(partial(_slice_ports, contract))
    for content in slices:
        if content.group.family == "FQDN":
            continue
        ports = ports_of(content.group.ports)
        for endpoint in content.endpoints:
            if endpoint.ready is False:  # the API reads a missing one as true
                continue
            ip = canonical_ip(endpoint.addresses[0])
            key = endpoint.uid or ip, content.group.ports
            ips = tuple(sorted({ip, *found[key].ips}, key=_ipv4_first)) if key in found else (ip,)
            found[key] = Backend(key[0], ips, ports, endpoint.hostname, zone=endpoint.zone or "")
    return found.values()


_Targets = tuple[tuple[ContractPort, PortRef], ...]


def _port_finder(source: Source, contract: Contract) -> Callable[[tuple[NamedPort, ...]], Ports]:
    """Return a function from a pod's named ports to the ports that it offers.

    It has a cache of its own, because even a hit in that of `_pod_ports` reads every target.
    """
    return cache(partial(_pod_ports, _targets(source, contract)))


def _targets(source: Source, contract: Contract) -> _Targets:
    if isinstance(source, Service):
        return tuple(zip(contract.ports, (port.target for port in source.ports), strict=False))
    return tuple((port, port.port) for port in contract.ports)


def _backend(member: Member, ips: tuple[str, ...], ports: Ports, source: Source) -> Backend:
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
    )


@lru_cache(maxsize=1024)  # so that successive snapshots share one, and compare quickly
def _pod_ports(targets: _Targets, named: tuple[NamedPort, ...]) -> Ports:
    numbers = port_numbers(named, (target for _, target in targets))
    return {port: number for (port, _), number in zip(targets, numbers, strict=True) if number}


@lru_cache(maxsize=1024)
def _slice_ports(contract: Contract, ports: frozenset[SlicePort]) -> Ports:
    """Match a slice's ports to the contract's.

    One that the Service lacks is kept, because DNS answers for it all the same.
    """
    offered = {(each.name, each.port.protocol): each for each in contract.ports}

    def as_offered(port: SlicePort) -> ContractPort:
        stray = ContractPort(port.name, PortRef(0, port.protocol), port.app_protocol)
        return offered.get((port.name, port.protocol), stray)

    return {as_offered(port): port.port for port in ports if 0 < port.port < 65536}


def _ipv4_first(ip: str) -> tuple[bool, str]:
    return ":" in ip, ip
