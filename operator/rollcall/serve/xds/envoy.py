"""Clusters and their endpoints, for Envoy and for gRPC. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.extensions.upstreams.http.v3.http_protocol_options_pb2 import HttpProtocolOptions
from google.protobuf.message import Message

from rollcall.model.contracts import ContractPort
from rollcall.serve.xds.hosts import Host, Pool
from rollcall.serve.xds.resources import packed

FROM_ADS = {"ads": {}, "resource_api_version": "V3"}

_HTTP2 = {
    HttpProtocolOptions.DESCRIPTOR.full_name: packed(
        HttpProtocolOptions(explicit_http_config={"http2_protocol_options": {}})
    )
}


class _Locality(NamedTuple):
    remote: bool
    region: str
    zone: str
    cluster: str


def clusters(host: Host) -> Iterator[tuple[str, Message]]:
    for port in host.ports:
        cluster = Cluster(
            name=host.name_of(port),
            type="EDS",
            eds_cluster_config={"eds_config": FROM_ADS},
            connect_timeout={"seconds": 5},
            common_lb_config={"locality_weighted_lb_config": {}},
            typed_extension_protocol_options=_HTTP2 if port.protocol in ("http2", "grpc") else {},
        )
        yield cluster.name, cluster


def assignment(host: Host, port: ContractPort) -> Message:
    built = host.pool.assignments
    if port.port not in built:
        built[port.port] = _endpoints(host.pool, port)
    return packed(no_endpoints(host.name_of(port)), built[port.port])


def _endpoints(pool: Pool, port: ContractPort) -> bytes:
    """Serialise a port's assignment, all but its name."""
    message = ClusterLoadAssignment()
    localities = _localities(pool, port)
    has_local = not all(each.remote for each in localities)
    for place, endpoints in sorted(localities.items()):
        # Traffic is split between localities first, so each weighs what its endpoints do.
        group = message.endpoints.add(
            locality={"region": place.region, "zone": place.zone, "sub_zone": place.cluster},
            load_balancing_weight={"value": len(endpoints)},
            priority=int(place.remote and has_local),  # gRPC allows no gap
        )
        for ips, number in endpoints:
            _add_endpoint(group, ips, number)
    return bytes(message.SerializeToString(deterministic=True))


def no_endpoints(name: str) -> ClusterLoadAssignment:
    return ClusterLoadAssignment(cluster_name=name)


def _localities(pool: Pool, port: ContractPort) -> dict[_Locality, list[tuple[list[str], int]]]:
    """Group a port's addresses by locality, leaving out repeats.

    Two pods on a host's network can share an address, and gRPC would reject the whole assignment
    for it.
    """
    localities = defaultdict(list)
    seen: set[tuple[str, int]] = set()
    for backend, targets in sorted(pool.targets, key=lambda pair: pair[0].remote):
        number = targets.get(port.port)
        if number and (ips := [ip for ip in backend.ips if (ip, number) not in seen]):
            seen.update((ip, number) for ip in ips)
            place = _Locality(backend.remote, backend.region, backend.zone, backend.cluster)
            localities[place].append((ips, number))
    return localities


def _add_endpoint(group: Any, ips: list[str], number: int) -> None:
    endpoint = group.lb_endpoints.add(health_status="HEALTHY").endpoint
    others = [endpoint.additional_addresses.add().address for _ in ips[1:]]
    for address, ip in zip([endpoint.address, *others], ips, strict=True):
        address.socket_address.address = ip
        address.socket_address.port_value = number
