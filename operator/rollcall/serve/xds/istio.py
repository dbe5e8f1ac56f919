"""ServiceEntries, as istiod reads them over MCP. It never says when one is invalid. No I/O."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from rollcall.model.backends import Backend, order_of
from rollcall.model.contracts import ContractPort
from rollcall.model.istio import istio_protocol
from rollcall.model.names import is_label
from rollcall.serve.xds.hosts import Host, target_of
from rollcall.serve.xds.pieces import Encoded, Follower, Pieces
from rollcall.serve.xds.resources import Payload, version_of
from rollcall.wire.istio_mcp_pb2 import Metadata, Resource
from rollcall.wire.istio_networking_pb2 import ServiceEntry, ServicePort, WorkloadEntry

_Offered = tuple[ContractPort, ...]

# The oldest service that has a pod decides how its sidecar reads a port. That must never be ours.
_CREATED = datetime(2200, 1, 1, tzinfo=UTC)
# Injection gives a pod this label. Without it, a service account alone would turn mutual TLS on.
_NO_SIDECAR = {"security.istio.io/tlsMode": "disabled"}


def service_entries(trust_domain: str, host: Host) -> Iterator[tuple[str, Payload]]:
    """Yield a host's ServiceEntries.

    Istio sends every port of an entry to all its endpoints. So backends that lack a port get an
    entry of their own, for the same host.
    """
    ports = tuple(p for p in host.ports if isinstance(p.port.port, int) and istio_protocol(p))
    valid = all(map(is_label, host.name.split(".")))  # Cloud Map also allows underscores
    if host.is_service or not ports or not valid:
        return
    for suffix, entry in host.pool.made_by(_Entries, (ports, trust_domain)).items():
        name = f"{min(host.namespaces)}/{host.name}{suffix}"
        body = Payload.of(ServiceEntry(hosts=[host.name]), entry)
        version = version_of(body.message.fingerprint)
        envelope = Resource(metadata=Metadata(name=name, create_time=_CREATED, version=version))
        yield name, Payload.of(envelope, body.packed.as_field(Resource.BODY_FIELD_NUMBER))


class _Entries(Follower[dict[str, Encoded]]):
    """A host's workloads, by the ports that they offer. Of any that are alike, one is listed."""

    def __init__(self, given: tuple[_Offered, str]) -> None:
        ports, self._trust_domain = given
        self._ports = ports
        self._accounts: Counter[tuple[str, str]] = Counter()
        self._identities = Pieces()
        self._alike: dict[tuple[str, tuple[int, ...]], list[Backend]] = {}
        self._workloads: dict[_Offered, Pieces] = {ports: Pieces()}
        self._heads = {ports: _head(ports)}

    def _make(self) -> dict[str, Encoded]:
        """Return each entry, all but its host, by the suffix of its name."""
        entries = {}
        for offered, workloads in self._workloads.items():
            suffix = "" if offered == self._ports else "".join(f".{p.port.port}" for p in offered)
            entries[suffix] = Encoded.joined(workloads, self._identities).after(
                self._heads[offered]
            )
        return entries

    def _add(self, backend: Backend) -> None:
        self._alike.setdefault(key := self._key_of(backend), []).append(backend)
        self._list(key)
        self._count_account(backend, 1)

    def _remove(self, backend: Backend) -> None:
        self._alike[key := self._key_of(backend)].remove(backend)
        self._list(key)
        if not self._alike[key]:
            del self._alike[key]
        self._count_account(backend, -1)

    def _count_account(self, backend: Backend, sign: int) -> None:
        """List whose certificates to accept, since Istio would assume the entry's namespace."""
        if not backend.service_account:
            return
        account = backend.namespace, backend.service_account
        self._accounts[account] += sign
        if not self._accounts[account]:
            del self._accounts[account]
            self._identities.put(account, b"")
        elif self._accounts[account] == sign:
            name = "spiffe://{}/ns/{}/sa/{}".format(self._trust_domain, *account)
            self._identities.put(
                account, ServiceEntry(subject_alt_names=[name]).SerializeToString()
            )

    def _key_of(self, backend: Backend) -> tuple[str, tuple[int, ...]]:
        return backend.ips[0], tuple(target_of(backend, port) or 0 for port in self._ports)

    def _list(self, key: tuple[str, tuple[int, ...]]) -> None:
        numbers = {port: n for port, n in zip(self._ports, key[1], strict=True) if n}
        if not (offered := tuple(numbers)):
            return
        if offered not in self._workloads:
            self._workloads[offered], self._heads[offered] = Pieces(), _head(offered)
        piece = b""
        if backend := max(self._alike[key], key=_precedence, default=None):
            workload = _workload(backend, {_name_of(port): n for port, n in numbers.items()})
            piece = ServiceEntry(endpoints=[workload]).SerializeToString(deterministic=True)
        self._workloads[offered].put(key, piece)
        if not self._workloads[offered] and offered != self._ports:
            del self._workloads[offered], self._heads[offered]


def _precedence(backend: Backend) -> tuple[object, ...]:
    """Order backends by all that Istio is told of them, so that replicas pick the same."""
    told = backend.region, backend.zone, backend.service_account, sorted(backend.labels.items())
    return backend.cluster, order_of(backend), told


def _head(ports: _Offered) -> bytes:
    entry = ServiceEntry(
        ports=[
            ServicePort(number=int(p.port.port), protocol=istio_protocol(p), name=_name_of(p))
            for p in ports
        ],
        location=ServiceEntry.MESH_INTERNAL,
        resolution=ServiceEntry.STATIC,
    )
    return entry.SerializeToString(deterministic=True)


def _workload(backend: Backend, ports: dict[str, int]) -> WorkloadEntry:
    return WorkloadEntry(
        address=backend.ips[0],
        ports=ports,
        labels={**_NO_SIDECAR, **backend.labels},
        locality=f"{backend.region}/{backend.zone}".rstrip("/"),
        service_account=backend.service_account,
    )


def _name_of(port: ContractPort) -> str:
    """Make up a port's name. Its own may be missing, or be another source's for another port."""
    return f"{istio_protocol(port)}-{port.port.port}".lower()
