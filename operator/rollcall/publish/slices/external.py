"""The endpoints that a Service takes from imports and the cluster set. No I/O.

While an origin is unknown, the slices themselves are the only memory of its endpoints.
"""

from collections.abc import Iterable, Iterator, Mapping, Set

from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.endpoints import zone_hints
from rollcall.model.exports import Merged
from rollcall.model.pods import family_of
from rollcall.model.services import Service, ServicePort
from rollcall.model.slices import NO_TARGET, Endpoint, Group, Slice, SlicePort, origin_of

EndpointKey = tuple[Group, tuple[str, ...]]
"""An endpoint's group and addresses, which are all that identify one with no pod."""

External = Mapping[EndpointKey, Endpoint]
Origins = Mapping[EndpointKey, frozenset[str]]


def matched_ports(service: Service, contract: Contract) -> dict[ServicePort, ContractPort]:
    """Match a Service's ports to a backend's, by name.

    Where each side has only one port, either may be unnamed.
    """
    lone = len(service.ports) == len(contract.ports) == 1
    return {
        port: offered
        for port in service.ports
        for offered in contract.ports
        if port.target.protocol == offered.port.protocol
        and (port.name == offered.name or (lone and not (port.name and offered.name)))
    }


def offered_endpoints(service: Service, backends: Iterable[Merged]) -> External:
    """Return the endpoints that the backends are known to have, each with all of its origins."""
    found: dict[EndpointKey, Endpoint] = {}
    for merged in backends:
        for group, endpoint in _endpoints_of(service, merged):
            _add(found, group, endpoint)
    return found


def inferred_origins(
    service: Service, existing: Iterable[Slice], offered: External, before: Origins
) -> Origins:
    """Return where the endpoints that their slices give no origin for were last seen.

    No slice is written only to record an origin, so these are carried from one plan to the next.
    """
    unrecorded = (key for key, each in _listed(service, existing) if not each.origins)
    return {
        key: offered[key].origins if key in offered else before[key]
        for key in unrecorded
        if key in offered or key in before
    }


def with_kept_endpoints(
    service: Service,
    existing: Iterable[Slice],
    offered: External,
    unknown: Set[str],
    inferred: Origins,
) -> External:
    """Add to the offered endpoints those in the slices that may be from an `unknown` origin."""
    if not unknown:
        return offered
    found: dict[EndpointKey, Endpoint] = {}
    for key, endpoint in _listed(service, existing):
        origins = endpoint.origins or inferred.get(key, frozenset())
        if not origins or not origins.isdisjoint(unknown):
            hints = zone_hints(service, endpoint.zone)
            found[key] = endpoint._replace(origins=origins.intersection(unknown), for_zones=hints)
    for (group, _), endpoint in offered.items():
        _add(found, group, endpoint)
    return found


def _add(found: dict[EndpointKey, Endpoint], group: Group, endpoint: Endpoint) -> None:
    key = group, endpoint.addresses
    if key in found:
        endpoint = endpoint._replace(origins=endpoint.origins | found[key].origins)
    found[key] = endpoint


def _listed(service: Service, existing: Iterable[Slice]) -> Iterator[tuple[EndpointKey, Endpoint]]:
    """Yield the endpoints in a Service's own slices that stand for no pod."""
    for content in (each.content for each in existing):
        if content.owner == service.uid and content.group.family in service.families:
            for endpoint in content.endpoints:
                if endpoint.pod == NO_TARGET:
                    yield (content.group, endpoint.addresses), endpoint


def _endpoints_of(service: Service, merged: Merged) -> Iterator[tuple[Group, Endpoint]]:
    matched = matched_ports(service, merged.contract).items()
    clusters = {backend.cluster for backend in merged.backends}
    origins = {each: frozenset([origin_of(merged.contract.key, each)]) for each in clusters}
    for backend in merged.backends:
        numbers = {port.port: number for port, number in backend.ports.items()}
        ports = frozenset(
            SlicePort(
                port.name, numbers[offered.port], port.target.protocol, port.app_protocol or ""
            )
            for port, offered in matched
            if offered.port in numbers
        )
        if service.ports and not ports:
            continue
        zone = backend.zone or None
        for ip in backend.ips:
            if (family := family_of(ip)) in service.families:
                endpoint = Endpoint(
                    addresses=(ip,),
                    hostname=None,
                    pod=NO_TARGET,
                    uid="",
                    ready=True,
                    serving=True,
                    terminating=False,
                    node=None,
                    zone=zone,
                    for_zones=zone_hints(service, zone),
                    origins=origins[backend.cluster],
                )
                yield Group(family, ports), endpoint
