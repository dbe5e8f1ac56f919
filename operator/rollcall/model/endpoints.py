"""What a member is to a Service, by the rules of Kubernetes' own EndpointSlice controller."""

from collections.abc import Iterator
from functools import lru_cache

from rollcall.model.members import Member, PodState
from rollcall.model.pods import NamedPort, port_numbers
from rollcall.model.services import Service, ServicePort
from rollcall.model.slices import NO_TARGET, Endpoint, Group, SlicePort

_ZONE_HINTS = ("PreferClose", "PreferSameZone", "PreferSameNode")


def is_listed(member: Member, service: Service) -> bool:
    return member.state is not PodState.IGNORED and bool(member.node or service.publish_not_ready)


def is_ready(member: Member, service: Service) -> bool:
    return service.publish_not_ready or member.ready


def zone_hints(service: Service, zone: str | None) -> tuple[str, ...]:
    return (zone,) if zone and service.traffic_distribution in _ZONE_HINTS else ()


def podless_endpoint(service: Service, ip: str, zone: str) -> Endpoint:
    """Return a ready endpoint that names no pod, as one from an import or a peer is."""
    return Endpoint(
        addresses=(ip,),
        hostname=None,
        pod=NO_TARGET,
        uid="",
        ready=True,
        serving=True,
        terminating=False,
        node=None,
        zone=zone or None,
        for_zones=zone_hints(service, zone),
    )


def endpoints_of(member: Member, service: Service) -> Iterator[tuple[Group, Endpoint]]:
    """Yield an endpoint for each address family that the pod and the Service share."""
    pod = member.pod
    if not is_listed(member, service):
        return
    ready = is_ready(member, service)
    zone = member.node.zone if member.node else None
    hints = service.traffic_distribution if ready else None
    ports = _slice_ports(service.ports, pod.named_ports)
    for family in service.families:
        if ip := pod.ip(family):
            endpoint = Endpoint(
                addresses=(ip,),
                hostname=pod.hostname_under(service.key.name),
                pod=("Pod", pod.namespace, pod.name),
                uid=pod.uid,
                ready=ready,
                serving=pod.ready,
                terminating=pod.terminating,
                node=pod.node,
                zone=zone or None,
                for_zones=zone_hints(service, zone) if ready else (),
                for_nodes=(pod.node,) if pod.node and hints == "PreferSameNode" else (),
            )
            yield Group(family, ports), endpoint


@lru_cache(maxsize=256)
def _slice_ports(
    ports: tuple[ServicePort, ...], named: tuple[NamedPort, ...]
) -> frozenset[SlicePort]:
    numbers = port_numbers(named, (port.target for port in ports))
    return frozenset(
        SlicePort(port.name, number, port.target.protocol, port.app_protocol or "")
        for port, number in zip(ports, numbers, strict=True)
        if number
    )
