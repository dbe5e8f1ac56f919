"""Reading a peer's message, of which nothing is trusted. No I/O and no state."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from sys import intern
from typing import NamedTuple

from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryResponse
from google.protobuf.message import DecodeError

from rollcall.model.addresses import Network, admitted
from rollcall.model.backends import Backend
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.exports import MAX_PORTS, Export
from rollcall.model.kinds import exportable_kinds
from rollcall.model.names import is_label
from rollcall.model.pods import PortRef
from rollcall.model.problems import RollcallError
from rollcall.model.sources import SourceKey
from rollcall.wire import peering, peering_pb2
from rollcall.wire.peering_pb2 import Endpoints, Heartbeat, Offer

_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)


class Message(NamedTuple):
    nonce: str
    heartbeat: Heartbeat
    contracts: Mapping[SourceKey, peering_pb2.Contract]
    endpoints: Mapping[SourceKey, Endpoints]
    removed: frozenset[SourceKey]


class Origin(NamedTuple):
    cluster: str
    ranges: Sequence[Network]


def invalid(cause: str) -> RollcallError:
    return RollcallError("InvalidMessage", cause)


def oversized(cause: str) -> RollcallError:
    return RollcallError("Oversized", cause)


def decode(data: bytes) -> Message:
    try:
        response = DeltaDiscoveryResponse.FromString(data)
        offers = {each.name: Offer.FromString(each.resource.value) for each in response.resources}
    except DecodeError as error:
        raise invalid("It is not an xDS response with offers in it.") from error
    if (
        response.type_url != peering.TYPE_URL
        or not offers.get("heartbeat", Offer()).heartbeat.session
    ):
        raise invalid("It has no heartbeat. Off loopback, a peer exports only over mutual TLS.")
    return Message(
        response.nonce,
        offers["heartbeat"].heartbeat,
        {key: offers[name].contract for name, key in _keys("contract", list(offers))},
        {key: offers[name].endpoints for name, key in _keys("endpoints", list(offers))},
        frozenset(key for _, key in _keys("contract", response.removed_resources)),
    )


def applied(
    message: Message, before: Mapping[SourceKey, Export], origin: Origin, *, whole: bool
) -> dict[SourceKey, Export]:
    """Return the peer's exports as they are after a message. Raises RollcallError."""
    after = {} if whole else {k: each for k, each in before.items() if k not in message.removed}
    for key, raw in message.contracts.items():
        contract, old = _contract(key, raw), after.get(key)
        if key not in message.endpoints and not (old and old.contract == contract):
            raise invalid(f"The contract of {key} came without its endpoints.")
        after[key] = Export(contract, raw.since or math.inf, old.backends if old else ())
    _check_size(message, after)
    for key, endpoints in message.endpoints.items():
        if key not in after or endpoints.digest != after[key].contract.digest:
            raise invalid(f"The endpoints of {key} have no contract with their digest.")
        backends = (_backend(each, after[key].contract, origin) for each in endpoints.ready)
        kept = endpoints.unknown and key in before and before[key].contract == after[key].contract
        after[key] = after[key]._replace(backends=before[key].backends if kept else tuple(backends))
    return after


def _keys(part: str, names: Sequence[str]) -> Iterator[tuple[str, SourceKey]]:
    """Yield the resource names of one part, each with its key.

    Other parts are passed over, so that a later version can add some.
    """
    for name in (each for each in names if each.startswith(f"{part}/")):
        _, kind, *labels = name.split("/")
        if kind not in exportable_kinds() or len(labels) != 2 or not all(map(is_label, labels)):
            raise invalid(f"{name[:200]!r} is not the name of an export.")
        yield name, SourceKey(kind, *labels)


def _check_size(message: Message, exports: Mapping[SourceKey, Export]) -> None:
    sizes = {key: len(export.backends) for key, export in exports.items()}
    sizes |= {key: len(endpoints.ready) for key, endpoints in message.endpoints.items()}
    if len(sizes) > peering.MAX_EXPORTS or sum(sizes.values()) > peering.MAX_ENDPOINTS:
        raise oversized(
            f"A peer may have {peering.MAX_EXPORTS} exports and {peering.MAX_ENDPOINTS} endpoints, "
            f"not {len(sizes)} and {sum(sizes.values())}."
        )


def _contract(key: SourceKey, raw: peering_pb2.Contract) -> Contract:
    if len(raw.ports) > MAX_PORTS:
        raise oversized(f"An export may have {MAX_PORTS} ports; {key} has {len(raw.ports)}.")
    for port in raw.ports:
        if port.protocol not in ("TCP", "UDP", "SCTP") or not is_label(port.name or "none"):
            raise invalid(f"A port of {key} has an invalid name or protocol.")
    ports = (ContractPort(p.name, PortRef(p.number, p.protocol), p.app_protocol) for p in raw.ports)
    try:
        contract = Contract(key, tuple(ports))
    except RollcallError as error:
        raise invalid(f"The contract of {key} is invalid. {error}") from error
    if contract.digest != raw.digest or raw.since < 0:
        raise invalid(f"The contract of {key} does not match its digest, or has no valid age.")
    return contract


def _backend(raw: Endpoints.Endpoint, contract: Contract, origin: Origin) -> Backend:
    if len(raw.ports) != len(contract.ports) or max(raw.ports, default=0) > 65535:
        raise invalid(f"An endpoint of {contract.key} has ports that are not the contract's.")
    places = (_LABEL_VALUE.fullmatch(each) for each in (raw.region, raw.zone))
    if not (0 < len(raw.addresses) <= 2 and is_label(raw.hostname or "none") and all(places)):
        raise invalid(f"An endpoint of {contract.key} has invalid addresses, hostname or locality.")
    return Backend(
        uid=raw.uid,
        ips=tuple(dict.fromkeys(_address(each, contract, origin) for each in raw.addresses)),
        ports={port: n for port, n in zip(contract.ports, raw.ports, strict=True) if n},
        hostname=raw.hostname or None,
        region=intern(raw.region),
        zone=intern(raw.zone),
        labels=dict(raw.labels),
        service_account=raw.service_account,
        cluster=origin.cluster,
        remote=True,
    )


def _address(text: str, contract: Contract, origin: Origin) -> str:
    try:
        return admitted(text, origin.ranges)
    except ValueError as error:
        cause = f"The address {text[:50]!r} of {contract.key} {error}; see --peer-cidr."
        raise RollcallError("AddressRefused", cause) from error
