"""The records that an entry has, by the Kubernetes DNS specification 1.1.0. No I/O."""

import ipaddress
import socket
import struct
from collections.abc import Iterable, Iterator

from rollcall.catalog.snapshots import Publication
from rollcall.model.backends import Backend
from rollcall.model.names import is_name
from rollcall.serve.dns import wire
from rollcall.serve.dns.wire import Record


def records_of(publication: Publication) -> Iterator[Record]:
    if own := publication.own_name:
        yield from _for_service(own, publication)
    for name, backends in publication.backends.items():
        if name != own or not publication.cluster_ips:
            yield from _for_backends(name, backends, reverse=name == own)


def _for_service(name: str, service: Publication) -> Iterator[Record]:
    if service.alias and is_name(service.alias):
        yield Record(wire.name(name), wire.CNAME, wire.name(service.alias))
    for ip in service.cluster_ips:
        yield from (_address(name, ip), _pointer(name, ip))
    if service.cluster_ips:
        for each in service.contract.ports:
            yield from _location(name, each.name, each.port.protocol, int(each.port.port), name)


def _for_backends(name: str, backends: Iterable[Backend], *, reverse: bool) -> Iterator[Record]:
    for backend, ip in ((each, ip) for each in backends for ip in each.ips):
        yield _address(name, ip)
        labels = filter(None, [backend.hostname or _label(ip), backend.cluster, name])
        if not is_name(host := ".".join(labels)):
            continue  # too long
        yield _address(host, ip)
        if reverse:
            yield _pointer(host, ip)
        for offered, number in backend.ports.items():
            yield from _location(name, offered.name, offered.port.protocol, number, host)


def _address(name: str, ip: str) -> Record:
    kind, family = (wire.AAAA, socket.AF_INET6) if ":" in ip else (wire.A, socket.AF_INET)
    return Record(wire.name(name), kind, socket.inet_pton(family, ip))


def _pointer(name: str, ip: str) -> Record:
    return Record(wire.name(ipaddress.ip_address(ip).reverse_pointer), wire.PTR, wire.name(name))


def _location(name: str, port_name: str, protocol: str, port: int, target: str) -> Iterator[Record]:
    if port_name and 0 < port < 65536 and is_name(owner := f"_{port_name}._{protocol}.{name}"):
        yield Record(
            wire.name(owner), wire.SRV, struct.pack("!HHH", 0, 100, port) + wire.name(target)
        )


def _label(ip: str) -> str:
    """Return the label that CoreDNS gives an endpoint which has no hostname."""
    dashed = ip.replace(".", "-").replace(":", "-")
    return f"{dashed}0" if dashed.endswith("-") else dashed
