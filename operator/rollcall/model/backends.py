"""Backends: the ready instances behind a name, as DNS, xDS and peers are told of them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.bodies import Labels
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.endpoints import is_listed, is_ready
from rollcall.model.members import Member
from rollcall.model.pods import NamedPort, PortRef, canonical_ip, port_number
from rollcall.model.services import Service
from rollcall.model.slices import Endpoint, Group, SlicePort
from rollcall.model.sources import Source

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


def ready_pods(source: Source, contract: Contract, members: Iterable[Member]) -> Iterator[Backend]:
    targets = _targets(source, contract)
    for member in members:
        if member.ready:
            yield _backend(member, member.pod.ips, targets, source)


def service_pods(
    service: Service, contract: Contract, members: Iterable[Member]
) -> Iterator[Backend]:
    """Yield the pods that Kubernetes lists as ready in the Service's slices."""
    targets = _targets(service, contract)
    for member in members:
        if is_listed(member, service) and is_ready(member, service):
            ips = tuple(filter(None, map(member.pod.ip, service.families)))
            if ips:
                yield _backend(member, ips, targets, service)


def ready_endpoints(
    contract: Contract, endpoints: Iterable[tuple[Group, Endpoint]]
) -> Iterable[Backend]:
    """Return the ready endpoints of slices. A pod in a slice of each family counts once."""
    found: dict[tuple[str, frozenset[SlicePort]], Backend] = {}
    for group, endpoint in endpoints:
        if group.family == "FQDN" or endpoint.ready is False:  # the API reads a missing one as true
            continue
        ip = canonical_ip(endpoint.addresses[0])
        key = endpoint.uid or ip, group.ports
        ips = tuple(sorted({ip, *found[key].ips}, key=_ipv4_first)) if key in found else (ip,)
        ports = _slice_ports(contract, group.ports)
        found[key] = Backend(key[0], ips, ports, endpoint.hostname, zone=endpoint.zone or "")
    return found.values()


_Targets = tuple[tuple[ContractPort, PortRef], ...]


def _targets(source: Source, contract: Contract) -> _Targets:
    if isinstance(source, Service):
        return tuple(zip(contract.ports, (port.target for port in source.ports), strict=False))
    return tuple((port, port.port) for port in contract.ports)


def _backend(member: Member, ips: tuple[str, ...], targets: _Targets, source: Source) -> Backend:
    pod, node = member.pod, member.node
    return Backend(
        uid=pod.uid,
        ips=ips,
        ports=_pod_ports(targets, pod.named_ports),
        hostname=pod.hostname_under(source.key.name),
        region=(node and node.region) or "",
        zone=(node and node.zone) or "",
        labels=pod.labels,
        service_account=pod.service_account,
    )


@lru_cache(maxsize=1024)  # so that the pods of a source share one
def _pod_ports(targets: _Targets, named: tuple[NamedPort, ...]) -> Ports:
    return {port: number for port, target in targets if (number := port_number(named, target))}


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
