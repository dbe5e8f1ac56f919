"""Clusters and their endpoints, for Envoy and for gRPC. No I/O."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.endpoint.v3.endpoint_components_pb2 import LocalityLbEndpoints
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.extensions.upstreams.http.v3.http_protocol_options_pb2 import HttpProtocolOptions

from rollcall.model.backends import Backend
from rollcall.model.bodies import Body
from rollcall.model.contracts import ContractPort
from rollcall.serve.xds.defaults import FROM_ADS, NO_LIMIT
from rollcall.serve.xds.hosts import Host, target_of
from rollcall.serve.xds.pieces import Encoded, Follower, Pieces, field_head
from rollcall.serve.xds.resources import Payload, packed

# Left alone, these are 1,024 and 3, which fail requests that a healthy backend could take.
_THRESHOLDS = {
    f"max_{each}": {"value": NO_LIMIT}
    for each in ("connections", "pending_requests", "requests", "retries")
}
_HTTP2: Body = {"http2_protocol_options": {}}
_UPSTREAM_PROTOCOLS = {
    "http2": HttpProtocolOptions(explicit_http_config=_HTTP2),
    "the caller's": HttpProtocolOptions(
        use_downstream_protocol_config={**_HTTP2, "http_protocol_options": {}}
    ),
}


class _Locality(NamedTuple):
    remote: bool
    region: str
    zone: str
    cluster: str


class _Endpoint(NamedTuple):
    """A backend on one port. Of those with the same address and number, the least is listed."""

    remote: bool
    ips: tuple[str, ...]
    uid: str
    number: int
    region: str
    zone: str
    cluster: str

    @property
    def locality(self) -> _Locality:
        return _Locality(self.remote, self.region, self.zone, self.cluster)


def clusters(host: Host) -> Iterator[tuple[str, Payload]]:
    for port in host.ports:
        name = host.name_of(port)
        yield name, Payload.of(Cluster(name=name), _cluster(_upstream_protocol(host, port)))


def _upstream_protocol(host: Host, port: ContractPort) -> str:
    if port.protocol in ("http2", "grpc"):
        return "http2"
    # A GRPCRoute shows that the port speaks HTTP/2, but not that it speaks nothing else.
    return "the caller's" if port.port in host.routing.grpc_ports else "http1"


@cache
def _cluster(protocol: str) -> Encoded:
    """Serialise a cluster, all but its name."""
    cluster = Cluster(
        type="EDS",
        eds_cluster_config={"eds_config": FROM_ADS},
        connect_timeout={"seconds": 5},
        circuit_breakers={"thresholds": [_THRESHOLDS]},
        common_lb_config={"locality_weighted_lb_config": {}},
    )
    if options := _UPSTREAM_PROTOCOLS.get(protocol):
        extensions = cluster.typed_extension_protocol_options
        extensions[options.DESCRIPTOR.full_name].CopyFrom(packed(options))
    return Encoded(cluster.SerializeToString(deterministic=True))


def assignment(name: str, host: Host, port: ContractPort) -> Payload:
    return Payload.of(no_endpoints(name), host.pool.made_by(_Assignment, port))


def no_endpoints(name: str) -> ClusterLoadAssignment:
    return ClusterLoadAssignment(cluster_name=name)


class _Assignment(Follower[Encoded]):
    """A port's addresses by locality, without repeats.

    Two pods on a host's network can share an address, and gRPC would reject the whole assignment
    for it.
    """

    def __init__(self, port: ContractPort) -> None:
        self._port = port
        self._holders: dict[tuple[str, int], list[_Endpoint]] = {}  # in order
        self._localities: dict[_Locality, Pieces] = {}

    def _make(self) -> Encoded:
        """Return all of the assignment but its name."""
        has_local = not all(each.remote for each in self._localities)
        groups: list[bytes | Pieces] = []
        for place, pieces in sorted(self._localities.items()):
            head, tail = LocalityLbEndpoints(), LocalityLbEndpoints()
            head.locality.region, head.locality.zone = place.region, place.zone
            head.locality.sub_zone = place.cluster
            # Traffic is split between localities first, so each weighs what its endpoints do.
            tail.load_balancing_weight.value = len(pieces)
            tail.priority = int(place.remote and has_local)  # gRPC allows no gap
            before, after = head.SerializeToString(), tail.SerializeToString()
            size = len(before) + pieces.size + len(after)
            groups += field_head(ClusterLoadAssignment.ENDPOINTS_FIELD_NUMBER, size), before
            groups += pieces, after
        return Encoded.joined(*groups)

    def _add(self, backend: Backend) -> None:
        if endpoint := self._endpoint_of(backend):
            affected = {endpoint}
            for ip in endpoint.ips:
                holders = self._holders.setdefault((ip, endpoint.number), [])
                affected.update(holders[:1])
                insort(holders, endpoint)
            for each in affected:
                self._list(each)

    def _remove(self, backend: Backend) -> None:
        if endpoint := self._endpoint_of(backend):
            affected = {endpoint}
            for ip in endpoint.ips:
                holders = self._holders[ip, endpoint.number]
                del holders[bisect_left(holders, endpoint)]
                affected.update(holders[:1])
                if not holders:
                    del self._holders[ip, endpoint.number]
            for each in affected:
                self._list(each)

    def _endpoint_of(self, backend: Backend) -> _Endpoint | None:
        if not (number := target_of(backend, self._port)):
            return None
        place = backend.region, backend.zone, backend.cluster
        return _Endpoint(backend.remote, backend.ips, backend.uid, number, *place)

    def _list(self, endpoint: _Endpoint) -> None:
        """List an endpoint with the addresses that it is the first to hold, if there are any."""
        number, place = endpoint.number, endpoint.locality
        ips = [ip for ip in endpoint.ips if self._holders.get((ip, number), [])[:1] == [endpoint]]
        if place not in self._localities:
            self._localities[place] = Pieces()
        self._localities[place].put(endpoint, _lb_endpoint(ips, number) if ips else b"")
        if not self._localities[place]:
            del self._localities[place]


def _lb_endpoint(ips: list[str], number: int) -> bytes:
    group = LocalityLbEndpoints()
    endpoint = group.lb_endpoints.add(health_status="HEALTHY").endpoint
    others = [endpoint.additional_addresses.add().address for _ in ips[1:]]
    for address, ip in zip([endpoint.address, *others], ips, strict=True):
        address.socket_address.address = ip
        address.socket_address.port_value = number
    return bytes(group.SerializeToString())
