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
    listed = {each.address: each for one in hand_written for each in _ready(one, port)}
    has_names = any(each.content.group.family == "FQDN" for each in hand_written)
    warning = service.spec_warning or (_NAMES_IN_SLICES if has_names else None)
    return replace(
        service, addresses=tuple(map(listed.__getitem__, sorted(listed))), spec_warning=warning
    )


def _ready(listing: Slice, port: ServicePort | None) -> Iterator[FixedAddress]:
    family, ports = listing.content.group
    if listing.deleting or family == "FQDN":
        return
    number = next((each.port for each in ports if port and each.name == port.name), None)
    for each in listing.content.endpoints:
        if each.ready is not False:  # the API reads a missing one as true
            yield FixedAddress(canonical_ip(each.addresses[0]), number or None, each.zone)
