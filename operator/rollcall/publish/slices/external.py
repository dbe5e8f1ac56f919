"""The endpoints that a Service takes from imports and the cluster set. No I/O.

While an origin is unknown, the slices themselves are the only memory of its endpoints.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from rollcall.model.backends import NO_BACKENDS, Backend
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.endpoints import podless_endpoint, zone_hints
from rollcall.model.exports import Merged
from rollcall.model.pods import family_of
from rollcall.model.services import Service, ServicePort
from rollcall.model.slices import NO_TARGET, Endpoint, Group, Slice, SlicePort, origin_of

Addresses = tuple[str, ...]
EndpointKey = tuple[Group, Addresses]
"""An endpoint's group and addresses, which are all that identify one with no pod."""

External = Mapping[EndpointKey, Endpoint]
Origins = Mapping[EndpointKey, frozenset[str]]


def matched_ports(service: Service, contract: Contract) -> dict[ServicePort, ContractPort]:
    """Match a Service's ports to a backend's, by name.

    Where each side has only one port, either may be unnamed.
    """
    by_name = {(each.name, each.port.protocol): each for each in contract.ports}
    if len(service.ports) == len(contract.ports) == 1:
        [port], [offered] = service.ports, contract.ports
        if not (port.name and offered.name):
            by_name = {(port.name, offered.port.protocol): offered}
    keys = ((port, (port.name, port.target.protocol)) for port in service.ports)
    return {port: by_name[key] for port, key in keys if key in by_name}


class OfferedEndpoints:
    """Follows the endpoints that a Service's backends are known to have."""

    def __init__(self, service: Service, backends: Sequence[Merged]) -> None:
        self._service = service
        self._seen = [each._replace(backends=NO_BACKENDS) for each in backends]
        self._by_address: dict[Addresses, list[tuple[Group, Endpoint]]] = {}
        self.catch_up(backends)

    def __bool__(self) -> bool:
        return bool(self._by_address)

    def catch_up(self, backends: Sequence[Merged]) -> set[Addresses] | None:
        """Return the addresses at which something has changed.

        If the backends or their ports are no longer the same, take in nothing and return None.
        """
        if [each.contract for each in backends] != [each.contract for each in self._seen]:
            return None
        changed = set()
        for old, new in zip(self._seen, backends, strict=True):
            removed, added = new.backends.since(old.backends)
            for group, each in _endpoints_of(self._service, new.contract, removed):
                self._by_address[each.addresses].remove((group, each))
                if not self._by_address[each.addresses]:
                    del self._by_address[each.addresses]
                changed.add(each.addresses)
            for group, each in _endpoints_of(self._service, new.contract, added):
                self._by_address.setdefault(each.addresses, []).append((group, each))
                changed.add(each.addresses)
        self._seen = list(backends)
        return changed

    def everywhere(self) -> External:
        return self.at(self._by_address)

    def at(self, addresses: Iterable[Addresses]) -> External:
        """Return the endpoints at these addresses, each with all of its origins."""
        found: dict[EndpointKey, Endpoint] = {}
        for each in sorted(addresses):
            offered = self._by_address.get(each, ())
            for group, endpoint in sorted(offered, key=lambda pair: pair[1].zone or ""):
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


def _endpoints_of(
    service: Service, contract: Contract, backends: Sequence[Backend]
) -> Iterator[tuple[Group, Endpoint]]:
    if not backends:
        return
    matched = matched_ports(service, contract).items()
    clusters = {backend.cluster for backend in backends}
    origins = {each: frozenset([origin_of(contract.key, each)]) for each in clusters}
    for backend in backends:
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
        for ip in backend.ips:
            if (family := family_of(ip)) in service.families:
                endpoint = podless_endpoint(service, ip, backend.zone)
                yield Group(family, ports), endpoint._replace(origins=origins[backend.cluster])
