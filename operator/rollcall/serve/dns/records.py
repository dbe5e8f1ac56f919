"""The records that an entry has, by the Kubernetes DNS specification 1.1.0. No I/O."""

import ipaddress
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence

from rollcall.catalog.cloud_map_names import CloudMapName
from rollcall.catalog.snapshots import ImportedName, Publication
from rollcall.model.backends import NO_BACKENDS, Backend, Ports, once_per_ports
from rollcall.model.contracts import ContractPort
from rollcall.model.names import is_name
from rollcall.model.sources import IMPORT
from rollcall.serve.dns import wire
from rollcall.serve.dns.endpoints import Endpoint
from rollcall.serve.dns.wire import Record
from rollcall.serve.dns.zones import Change, SetChange


def change_between(old: Publication | None, new: Publication | None) -> Change:
    """Return what to tell a worker that holds `old`. If only backends differ, it is only those."""
    if new is None:
        return Change(whole=True)
    if old and old.outline != new.outline:
        old = None
    own, removed, sets = new.own_name, list[Record](), []
    added = [] if old else list(_fixed_records(new))
    if new.imported and not new.imported.lists_endpoints:
        return Change(whole=not old, added=added)
    for listing in (True, False):
        names = [name for name in new.backends if new.is_listing(name) == listing]
        if not names or (listing and new.cluster_ips):
            continue
        gone, come = new.backends[names[0]].since(old.backends[names[0]] if old else NO_BACKENDS)
        if own and own in names:
            removed += _pointers(own, gone)
            added += _pointers(own, come)
        if new.cloud_map and new.cloud_map.has_srv and new.cloud_map.name in names:
            by_id = new.contract.key.kind == IMPORT
            removed += _as_route_53(new.cloud_map, gone, by_id=by_id)
            added += _as_route_53(new.cloud_map, come, by_id=by_id)
        if gone or come:
            ports_of = _with_bare_ports if new.imported else _port_list
            changed = _endpoints(gone, ports_of), _endpoints(come, ports_of)
            sets.append(SetChange(tuple(map(wire.name, names)), *changed))
    return Change(whole=not old, removed=removed, added=added, sets=sets)


def _fixed_records(publication: Publication) -> Iterator[Record]:
    """Yield those that do not depend on its backends."""
    if publication.own_name:
        yield from _for_service(publication.own_name, publication)
    if publication.imported:
        yield from _for_import(publication.imported, publication.contract.ports)


def _for_service(name: str, service: Publication) -> Iterator[Record]:
    encoded = wire.name(name)
    if service.alias and is_name(service.alias):
        yield Record(encoded, wire.CNAME, wire.name(service.alias))
    for ip in service.cluster_ips:
        yield _pointer(name, ip)
    if service.cluster_ips:
        yield from _for_addresses(name, service.cluster_ips, service.contract.ports)


def _for_import(imported: ImportedName, ports: Sequence[ContractPort]) -> Iterator[Record]:
    """A ClusterSetIP has no PTR record, since its derived Service has that."""
    if imported.ips:
        yield from _for_addresses(imported.name, imported.ips, ports)
        encoded = wire.name(imported.name)
        for number in sorted({int(each.port.port) for each in ports}):
            yield Record(encoded, wire.SRV, wire.srv(number, encoded))


def _for_addresses(
    name: str, ips: Iterable[str], ports: Iterable[ContractPort]
) -> Iterator[Record]:
    encoded = wire.name(name)
    for ip in ips:
        yield Record(encoded, wire.AAAA if ":" in ip else wire.A, _packed(ip))
    for each in ports:
        if each.name and is_name(owner := f"{_port_labels(each)}.{name}"):
            yield Record(wire.name(owner), wire.SRV, wire.srv(int(each.port.port), encoded))


def _as_route_53(
    service: CloudMapName, backends: Iterable[Backend], *, by_id: bool
) -> Iterator[Record]:
    """Yield the SRV records at a Cloud Map name itself, and the addresses of their targets.

    A target is named after its instance's ID, which for a pod is its IP.
    """
    for backend in backends:
        if not (number := service.port and backend.ports.get(service.port)):
            continue
        instance_id = backend.uid.lower() if by_id else backend.ips[0]
        targets = (f"{each}.{service.name}" for each in (instance_id, _label(backend.ips[0])))
        if target := next(map(wire.name, filter(is_name, targets)), None):
            yield Record(
                wire.name(service.name), wire.SRV, struct.pack("!3H", 1, 1, number) + target
            )
            for ip in backend.ips:
                yield Record(target, wire.AAAA if ":" in ip else wire.A, _packed(ip))


def _endpoints(backends: Iterable[Backend], ports_of: Callable[[Ports], str]) -> list[Endpoint]:
    return [
        Endpoint(
            _packed(ip),
            wire.labels(host) if is_name(host := _host_labels(backend, ip)) else None,
            ports_of(backend.ports),
        )
        for backend in backends
        for ip in backend.ips
    ]


@once_per_ports
def _port_list(ports: Ports) -> str:
    listed = (
        f"{labels}:{number}"
        for port, number in ports.items()
        if port.name and 0 < number < 65536 and is_name(labels := _port_labels(port))
    )
    return " ".join(sorted(listed))


@once_per_ports
def _with_bare_ports(ports: Ports) -> str:
    """A ServiceImport answers SRV at its own name too, once for each number."""
    bare = (f":{number}" for number in sorted(set(ports.values())))
    return " ".join([_port_list(ports), *bare])


def _pointers(name: str, backends: Iterable[Backend]) -> Iterator[Record]:
    for backend in backends:
        for ip in backend.ips:
            if is_name(host := f"{_host_labels(backend, ip)}.{name}"):  # or it is too long
                yield _pointer(host, ip)


def _pointer(name: str, ip: str) -> Record:
    if ":" in ip:
        reverse = ipaddress.IPv6Address(ip).reverse_pointer
    else:  # parsing it would cost more than all the rest
        reverse = ".".join([*reversed(ip.split(".")), "in-addr.arpa"])
    return Record(wire.name(reverse), wire.PTR, wire.name(name))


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
