"""Reading a peer's message, of which nothing is trusted. No I/O and no state.

A fault in an endpoint or an export costs only that. One in the envelope costs the message.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from sys import intern
from types import MappingProxyType
from typing import Literal, NamedTuple

from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryResponse
from google.protobuf.message import DecodeError

from rollcall.catalog.export_limits import Size, over_limits
from rollcall.model.addresses import Network, admitted
from rollcall.model.backends import Backend
from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.exports import MAX_PORTS, Export, check_ports
from rollcall.model.kinds import exportable_kinds
from rollcall.model.multicluster.terms import Terms, checked
from rollcall.model.names import is_label
from rollcall.model.pods import PortRef
from rollcall.model.problems import Problem, RollcallError, count_of
from rollcall.model.selectors import is_label_value
from rollcall.model.services import SERVICES
from rollcall.model.sources import SourceKey
from rollcall.wire import peering, peering_pb2
from rollcall.wire.peering_pb2 import Endpoints, Heartbeat, Offer

# A stream starts with the whole state in one message, so no working peer comes near this.
_MAX_HELD_BYTES = 2 * peering.MAX_MESSAGE_BYTES
_BYTES_PER_ENTRY = 256
_DESCRIBED = 3
_PARTS = "contract", "endpoints", "dormant"


class Message(NamedTuple):
    """A peer's message. Its contracts and endpoints are serialised offers, as yet unread."""

    nonce: str
    heartbeat: Heartbeat
    contracts: Mapping[SourceKey, bytes]
    endpoints: Mapping[SourceKey, bytes]
    dormant: frozenset[SourceKey]
    removed: frozenset[SourceKey]


class Origin(NamedTuple):
    cluster: str
    ranges: Sequence[Network]


class Refusal(NamedTuple):
    """An export that is left out, or those of its endpoints that are left out for one reason."""

    part: Literal["export", "endpoint"]
    number: int
    problem: Problem


class _Offered(NamedTuple):
    """An export as it was sent.

    A peer sends only what changes, so this is what brings back an export that was left out.
    """

    contract: bytes = b""
    endpoints: bytes = b""
    ready: int = 0
    problem: Problem | None = None
    is_dormant: bool = False


class Received(NamedTuple):
    """What a peer's messages add up to."""

    offered: Mapping[SourceKey, _Offered] = MappingProxyType({})
    exports: Mapping[SourceKey, Export] = MappingProxyType({})
    refusals: Mapping[SourceKey, Sequence[Refusal]] = MappingProxyType({})


def invalid(cause: str) -> RollcallError:
    return RollcallError("InvalidMessage", cause)


def oversized(cause: str) -> RollcallError:
    return RollcallError("Oversized", cause)


def decode(data: bytes) -> Message:
    try:
        response = DeltaDiscoveryResponse.FromString(data)
        offers = {each.name: each.resource.value for each in response.resources}
        heartbeat = Offer.FromString(offers.get("heartbeat", b"")).heartbeat
    except DecodeError as error:
        raise invalid("It is not an xDS response with offers in it.") from error
    if response.type_url != peering.TYPE_URL or not heartbeat.session:
        raise invalid("It has no heartbeat. Off loopback, a peer exports only over mutual TLS.")
    removed = response.removed_resources
    return Message(
        response.nonce,
        heartbeat,
        {key: offers[name] for name, key in _keys("contract", offers)},
        {key: offers[name] for name, key in _keys("endpoints", offers)},
        frozenset(key for _, key in _keys("dormant", offers)),
        frozenset(key for part in _PARTS for _, key in _keys(part, removed)),
    )


def applied(message: Message, before: Received, origin: Origin, *, whole: bool) -> Received:
    """Return the peer's exports as they are after a message. Raises RollcallError."""
    changed = {*message.contracts, *message.endpoints}
    if not (whole or changed or message.dormant or message.removed):
        return before
    offered = {} if whole else {k: v for k, v in before.offered.items() if k not in message.removed}
    offered |= dict.fromkeys(message.dormant, _Offered(is_dormant=True))
    for key in changed:
        old = offered.get(key, _Offered())
        parts = message.contracts.get(key, old.contract), message.endpoints.get(key, old.endpoints)
        offered[key] = _Offered(*parts)
    _check_held(offered)
    for key in changed:
        offered[key] = _examined(key, offered[key], before.exports.get(key))
    active = {key: each for key, each in offered.items() if not each.is_dormant}
    excess = over_limits({k: Size(each.ready) for k, each in active.items() if not each.problem})
    exports, refusals = {}, {}
    for key, offer in active.items():
        refused: Sequence[Refusal]
        if problem := offer.problem or excess.get(key):
            refused = [_refusal(key, "export", 1, problem)]
        elif key in before.exports and key not in changed:
            exports[key], refused = before.exports[key], before.refusals.get(key, ())
        else:
            exports[key], refused = _read(key, offer, before, origin)
        if refused:
            refusals[key] = refused
    return Received(offered, exports, refusals)


def summary_of(refusals: Iterable[Refusal]) -> str:
    """Describe a few refusals, so that the text stays short however many there are."""
    messages = sorted(each.problem.message for each in refusals)
    more = [f"And {len(messages) - _DESCRIBED} more."] if len(messages) > _DESCRIBED else []
    return " ".join(messages[:_DESCRIBED] + more)


def _keys(part: str, names: Iterable[str]) -> Iterator[tuple[str, SourceKey]]:
    """Yield the resource names of one part, each with its key, which may be invalid.

    Other parts are passed over, so that a later version can add some.
    """
    for name in (each for each in names if each.startswith(f"{part}/")):
        kind, namespace, rest, *_ = *name.split("/", 3)[1:], "", ""
        yield name, SourceKey(kind, namespace, rest)


def _check_held(offered: Mapping[SourceKey, _Offered]) -> None:
    held = sum(
        _BYTES_PER_ENTRY + sum(map(len, key)) + len(each.contract) + len(each.endpoints)
        for key, each in offered.items()
    )
    if held > _MAX_HELD_BYTES:
        raise oversized(f"Its exports add up to over {_MAX_HELD_BYTES >> 20} MiB.")


def _refusal(
    key: SourceKey, part: Literal["export", "endpoint"], number: int, cause: Problem
) -> Refusal:
    what = "The export" if part == "export" else f"{count_of(number, part)} of"
    message = (
        f"{what} {str(key)[:200]!r} {'is' if number == 1 else 'are'} left out. {cause.message}"
    )
    return Refusal(part, number, Problem(cause.reason, message))


def _examined(key: SourceKey, offer: _Offered, old: Export | None) -> _Offered:
    """Find an export's size or its fault, without the cost of reading each endpoint."""
    try:
        export, endpoints = _parse(key, offer)
    except RollcallError as error:
        return offer._replace(problem=error.problem)
    kept = old.backends if old and _stays(old, export, endpoints) else endpoints.ready
    return offer._replace(ready=len(kept))


def _stays(old: Export, new: Export, endpoints: Endpoints) -> bool:
    """Whether the peer cannot tell an export's endpoints, so that the old ones are to stay."""
    return endpoints.unknown and old.contract == new.contract


def _read(
    key: SourceKey, offer: _Offered, before: Received, origin: Origin
) -> tuple[Export, Sequence[Refusal]]:
    """Return a valid export with the endpoints that may be used, and what became of the rest."""
    export, endpoints = _parse(key, offer)
    if (old := before.exports.get(key)) and _stays(old, export, endpoints):
        return export._replace(backends=old.backends), before.refusals.get(key, ())
    backends = []
    counts: Counter[str] = Counter()
    examples: dict[str, Problem] = {}
    for raw in endpoints.ready:
        try:
            backends.append(_backend(raw, export.contract, origin))
        except RollcallError as error:
            counts[error.problem.reason] += 1
            examples.setdefault(error.problem.reason, error.problem)
    refusals = [_refusal(key, "endpoint", counts[why], each) for why, each in examples.items()]
    return export._replace(backends=tuple(backends)), refusals


def _parse(key: SourceKey, offer: _Offered) -> tuple[Export, Endpoints]:
    """Return an export with no backends, and its unread endpoints. Raises RollcallError."""
    if key.kind not in exportable_kinds() or not (is_label(key.namespace) and is_label(key.name)):
        raise invalid("That is not the name of an export.")
    if not offer.contract:
        raise invalid("Its endpoints have no contract.")
    if not offer.endpoints:
        raise invalid("Its contract came without its endpoints.")
    try:
        raw = Offer.FromString(offer.contract).contract
        endpoints = Offer.FromString(offer.endpoints).endpoints
    except DecodeError as error:
        raise invalid("It cannot be decoded.") from error
    contract = _contract(key, raw)
    if endpoints.digest != raw.digest:
        raise invalid("Its endpoints have no contract with their digest.")
    export = Export(contract, raw.since or math.inf, ())
    if raw.HasField("terms") and key.kind == SERVICES.name:
        terms, trigger = _terms(raw.terms), endpoints.trigger or None
        export = export._replace(terms=terms, annotated=raw.terms.annotated, trigger=trigger)
    return export, endpoints


def _terms(raw: peering_pb2.Contract.Terms) -> Terms:
    terms = Terms(
        created=raw.created,
        headless=raw.headless,
        affinity_timeout=0 if raw.headless else raw.affinity_timeout,
        internal_traffic_policy=raw.internal_traffic_policy,
        traffic_distribution=raw.traffic_distribution,
        families=tuple(raw.families),
        labels=dict(raw.labels),
        annotations=dict(raw.annotations),
    )
    try:
        return checked(terms)
    except RollcallError as error:
        raise invalid(str(error)) from error


def _contract(key: SourceKey, raw: peering_pb2.Contract) -> Contract:
    if len(raw.ports) > MAX_PORTS:
        raise oversized(f"An export may have {MAX_PORTS} ports, not {len(raw.ports)}.")
    ports = tuple(
        ContractPort(p.name, PortRef(p.number, p.protocol), p.app_protocol) for p in raw.ports
    )
    try:
        check_ports(ports)
        contract = Contract(key, ports)
    except RollcallError as error:
        raise invalid(str(error)) from error
    if contract.digest != raw.digest or raw.since < 0:
        raise invalid("Its contract does not match its digest, or has no valid age.")
    return contract


def _backend(raw: Endpoints.Endpoint, contract: Contract, origin: Origin) -> Backend:
    if len(raw.ports) != len(contract.ports) or max(raw.ports, default=0) > 65535:
        raise invalid("An endpoint has ports that are not the contract's.")
    places = map(is_label_value, (raw.region, raw.zone))
    if not (0 < len(raw.addresses) <= 2 and is_label(raw.hostname or "none") and all(places)):
        raise invalid("An endpoint has invalid addresses, hostname or locality.")
    return Backend(
        uid=raw.uid,
        ips=tuple(dict.fromkeys(_address(each, origin) for each in raw.addresses)),
        ports={port: n for port, n in zip(contract.ports, raw.ports, strict=True) if n},
        hostname=raw.hostname or None,
        region=intern(raw.region),
        zone=intern(raw.zone),
        labels=dict(raw.labels),
        service_account=raw.service_account,
        cluster=origin.cluster,
        remote=True,
        namespace=contract.key.namespace,
    )


def _address(text: str, origin: Origin) -> str:
    try:
        return admitted(text, origin.ranges)
    except ValueError as error:
        cause = f"The address {text[:50]!r} {error}; see --peer-cidr."
        raise RollcallError("AddressRefused", cause) from error
