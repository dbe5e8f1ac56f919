"""The endpoints of a Service's backends that are imports or names in the cluster set. No I/O."""

from collections.abc import Iterator

from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.endpoints import zone_hints
from rollcall.model.exports import Merged
from rollcall.model.pods import family_of
from rollcall.model.services import Service, ServicePort
from rollcall.model.slices import NO_TARGET, Endpoint, Group, SlicePort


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


def external_endpoints(service: Service, merged: Merged) -> Iterator[tuple[Group, Endpoint]]:
    matched = matched_ports(service, merged.contract).items()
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
                )
                yield Group(family, ports), endpoint
