"""What a Service registers in place of pods: its load balancer, or hand-written endpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rollcall.model.annotation_values import PREFIX
from rollcall.model.cloudmap import FixedAddress
from rollcall.model.pods import canonical_ip
from rollcall.model.problems import Problem
from rollcall.model.services import Service, ServicePort
from rollcall.model.slices import Slice

_NOT_A_LOAD_BALANCER = Problem(
    "InvalidAnnotation",
    f"{PREFIX}cloud-map-target is load-balancer, but the Service is not of the type LoadBalancer. "
    "Change its type, or register its pods.",
)
_NO_ADDRESS_YET = Problem("Pending", "Waiting for its load balancer to be given an address.")
_NAMES_IN_SLICES = Problem(
    "MissingAddress",
    "Its EndpointSlices hold names (addressType FQDN), which are not registered. List addresses.",
)


def with_addresses(service: Service, hand_written: Sequence[Slice]) -> Service:
    """Add what the Service puts in Cloud Map, if that is not its pods.

    One with backends never registers what is in its slices, so an import cannot be fed back.
    """
    if (spec := service.cloud_map) is None:
        return service
    port = next((each for each in service.ports if each.name == spec.port_name), None)
    if spec.load_balancer:
        found = tuple(FixedAddress(each, port and port.port) for each in service.ingress or ())
        problem = _NOT_A_LOAD_BALANCER if service.ingress is None else _NO_ADDRESS_YET
        return replace(service, addresses=found, address_problem=None if found else problem)
    if service.selector or service.backends or service.external_name is not None:
        return service
    return _with_machines(service, port, [each for each in hand_written if not each.deleting])


def _with_machines(service: Service, port: ServicePort | None, slices: Sequence[Slice]) -> Service:
    """As for kube-proxy, a port's endpoints are those of the slices that have it."""
    of_ips = [each for each in slices if each.content.group.family != "FQDN"]
    with_port = [each for each in of_ips if _number(each, port) is not None]
    found = {each for one in with_port or of_ips for each in _ready(one, _number(one, port))}
    listed: dict[str, FixedAddress] = {}
    warning = _NAMES_IN_SLICES if len(of_ips) < len(slices) else None
    for each in sorted(found, key=lambda e: (e.address, not e.port, e.port or 0, e.zone or "")):
        first = listed.setdefault(each.address, each)
        if each.port and each.port != first.port:
            warning = warning or _two_ports(first, each)
    return replace(
        service,
        addresses=tuple(listed.values()),
        address_problem=_missing(port) if port and found and not with_port else None,
        spec_warning=service.spec_warning or warning,
    )


def _missing(port: ServicePort) -> Problem:
    which = f"named {port.name!r}" if port.name else "without a name"
    return Problem(
        "MissingPort",
        f"None of its EndpointSlices has a port {which}. Give the port the same name in the "
        "slices as in the Service.",
    )


def _two_ports(registered: FixedAddress, other: FixedAddress) -> Problem:
    return Problem(
        "SharedAddress",
        f"Its EndpointSlices list {other.address} on the ports {registered.port} and {other.port}, "
        "and only the first is registered. Use a Service for each.",
    )


def _number(listing: Slice, port: ServicePort | None) -> int | None:
    """The slice's own number for a port of the Service's, which is 0 if it leaves that open."""
    ports = listing.content.group.ports
    return next((each.port for each in ports if port and each.name == port.name), None)


def _ready(listing: Slice, number: int | None) -> Iterator[FixedAddress]:
    for each in listing.content.endpoints:
        if each.is_ready:
            yield FixedAddress(canonical_ip(each.addresses[0]), number or None, each.zone)
