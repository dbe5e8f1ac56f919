"""The records that an entry has, by the Kubernetes DNS specification 1.1.0. No I/O."""

import ipaddress
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rollcall.catalog.snapshots import Publication
from rollcall.model.backends import Backend, Ports, with_ports
from rollcall.model.contracts import ContractPort
from rollcall.model.names import is_name
from rollcall.serve.dns import wire
from rollcall.serve.dns.endpoints import EndpointSet, Labels, PortGroup, parents_of
from rollcall.serve.dns.wire import Record


def records_of(publication: Publication) -> Iterator[Record | EndpointSet]:
    own = publication.own_name
    if own:
        yield from _for_service(own, publication)
    alike: dict[int, list[str]] = defaultdict(list)  # names that share one tuple of backends
    for name, backends in publication.backends.items():
        if backends and (name != own or not publication.cluster_ips):
            alike[id(backends)].append(name)
            if name == own:
                yield from _pointers(name, backends)
    for names in alike.values():
        yield _endpoint_set(names, publication.backends[names[0]])


def _for_service(name: str, service: Publication) -> Iterator[Record]:
    encoded = wire.name(name)
    if service.alias and is_name(service.alias):
        yield Record(encoded, wire.CNAME, wire.name(service.alias))
    for ip in service.cluster_ips:
        yield Record(encoded, wire.AAAA if ":" in ip else wire.A, _packed(ip))
        yield _pointer(name, ip)
    if service.cluster_ips:
        for each in service.contract.ports:
            if each.name and is_name(owner := f"{_port_labels(each)}.{name}"):
                yield Record(wire.name(owner), wire.SRV, wire.srv(int(each.port.port), encoded))


def _endpoint_set(names: Iterable[str], backends: Sequence[Backend]) -> EndpointSet:
    addresses: dict[Labels, list[bytes]] = {b"": []}
    groups: list[PortGroup] = []

    def new_group(ports: Ports) -> PortGroup:
        groups.append(PortGroup(_numbers(ports), []))
        return groups[-1]

    for backend, group in with_ports(backends, new_group):
        for ip in backend.ips:
            addresses[b""].append(address := _packed(ip))
            if is_name(host := _host_labels(backend, ip)):
                addresses.setdefault(labels := wire.labels(host), []).append(address)
                group.hosts.append(labels)
    leaves = [*addresses, *(labels for group in groups for labels in group.numbers)]
    parents = {parent for labels in leaves for parent in parents_of(labels)}
    return EndpointSet(tuple(map(wire.name, names)), addresses, groups, parents)


def _numbers(ports: Ports) -> dict[Labels, list[int]]:
    numbers: dict[Labels, list[int]] = {}
    for port, number in ports.items():
        if port.name and 0 < number < 65536 and is_name(labels := _port_labels(port)):
            numbers.setdefault(wire.labels(labels), []).append(number)
    return numbers


def _pointers(name: str, backends: Iterable[Backend]) -> Iterator[Record]:
    for backend in backends:
        for ip in backend.ips:
            if is_name(host := f"{_host_labels(backend, ip)}.{name}"):  # or it is too long
                yield _pointer(host, ip)


def _pointer(name: str, ip: str) -> Record:
    return Record(wire.name(ipaddress.ip_address(ip).reverse_pointer), wire.PTR, wire.name(name))


def _packed(ip: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in ip else socket.AF_INET, ip)


def _port_labels(port: ContractPort) -> str:
    return f"_{port.name}._{port.port.protocol}"


def _host_labels(backend: Backend, ip: str) -> str:
    return ".".join(filter(None, [backend.hostname or _label(ip), backend.cluster]))


def _label(ip: str) -> str:
    """Return the label that CoreDNS gives an endpoint which has no hostname."""
    dashed = ip.replace(".", "-").replace(":", "-")
    return f"{dashed}0" if dashed.endswith("-") else dashed
