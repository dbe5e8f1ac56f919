"""ServiceEntries, as istiod reads them over MCP. It never says when one is invalid. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from google.protobuf.message import Message

from rollcall.model.backends import Backend
from rollcall.model.contracts import ContractPort
from rollcall.model.names import is_label
from rollcall.serve.xds.hosts import Host, Pool, Targets
from rollcall.serve.xds.resources import fingerprint_of, packed, version_of
from rollcall.wire.istio_mcp_pb2 import Metadata, Resource
from rollcall.wire.istio_networking_pb2 import ServiceEntry, ServicePort, WorkloadEntry


def service_entries(host: Host) -> Iterator[tuple[str, Message]]:
    """Yield a host's ServiceEntries.

    Istio sends every port of an entry to all its endpoints. So backends that lack a port get an
    entry of their own, for the same host.
    """
    ports = tuple(port for port in host.ports if isinstance(port.port.port, int))
    valid = all(map(is_label, host.name.split(".")))  # Cloud Map also allows underscores
    if host.is_service or not ports or not valid:
        return
    for suffix, entry in _entries(host.pool, ports).items():
        name = f"{min(host.namespaces)}/{host.name}{suffix}"
        body = packed(ServiceEntry(hosts=[host.name]), entry)
        metadata = Metadata(name=name, version=version_of(fingerprint_of(body.value)))
        yield name, Resource(metadata=metadata, body=body)


@lru_cache(maxsize=1)  # the names of a source come one after another
def _entries(pool: Pool, ports: tuple[ContractPort, ...]) -> dict[str, bytes]:
    """Serialise each entry, all but its host, by the suffix of its name."""
    groups: dict[tuple[ContractPort, ...], list[tuple[Backend, Targets]]] = {ports: []}
    for backend, targets in pool.targets:
        if offered := tuple(port for port in ports if port.port in targets):
            groups.setdefault(offered, []).append((backend, targets))
    entries = {}
    for offered, backends in groups.items():
        suffix = "" if offered == ports else "".join(f".{each.port.port}" for each in offered)
        entries[suffix] = _entry(offered, backends).SerializeToString(deterministic=True)
    return entries


def _entry(
    ports: Sequence[ContractPort], backends: Iterable[tuple[Backend, Targets]]
) -> ServiceEntry:
    workloads = {
        (each.ips[0], tuple(targets[p.port] for p in ports)): each for each, targets in backends
    }
    names = [_name_of(port) for port in ports]
    return ServiceEntry(
        ports=[
            ServicePort(number=int(p.port.port), protocol=p.protocol.upper(), name=_name_of(p))
            for p in ports
        ],
        location=ServiceEntry.MESH_INTERNAL,
        resolution=ServiceEntry.STATIC,
        endpoints=[
            _workload(backend, dict(zip(names, numbers, strict=True)))
            for (_, numbers), backend in workloads.items()
        ],
    )


def _workload(backend: Backend, ports: dict[str, int]) -> WorkloadEntry:
    return WorkloadEntry(
        address=backend.ips[0],
        ports=ports,
        labels=backend.labels,
        locality=f"{backend.region}/{backend.zone}".rstrip("/"),
        service_account=backend.service_account,
    )


def _name_of(port: ContractPort) -> str:
    """Make up a port's name. Its own may be missing, or be another source's for another port."""
    return f"{port.protocol}-{port.port.port}"
