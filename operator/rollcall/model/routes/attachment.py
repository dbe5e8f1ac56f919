"""Which ports each route applies to, which clusters it leads to, and in what order. No state."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.contracts import ContractPort, xds_name
from rollcall.model.pods import PortRef
from rollcall.model.problems import Problem, some_of
from rollcall.model.routes.matches import Match
from rollcall.model.routes.route import Parent, Route, RouteKey
from rollcall.model.routes.rules import BackendRef, Rule
from rollcall.model.sources import CLUSTER_SET, SourceKey

# Every namespace's routes go to Envoy in one message, and gRPC takes no message over 4 MiB.
MAX_ROUTE_BYTES = 512 * 2**10
MAX_NAMESPACE_BYTES = 2 * 2**20


class Offer(NamedTuple):
    """What xDS serves for a source."""

    names: Sequence[str]
    """Those that are its alone, with its own name first."""
    ports: Sequence[ContractPort]


Lookup = Callable[[SourceKey], Offer | None]


class Destination(NamedTuple):
    key: SourceKey
    port: ContractPort
    cluster: str


class Attachment(NamedTuple):
    """How a route stands with one parent. It has ports, or a problem, or in a conflict both."""

    parent: Parent
    ports: tuple[PortRef, ...] = ()
    problem: Problem | None = None


class ResolvedRoute(NamedTuple):
    """A route, with what its references stand for just now."""

    route: Route
    attachments: tuple[Attachment, ...]
    destinations: Mapping[BackendRef, Destination]
    """Those of its backends that are valid."""
    unresolved: tuple[Problem, ...]
    size: int
    """About how many bytes it takes in xDS, over all its names and ports."""


class Routing(NamedTuple):
    """All that routes change in how one source is served."""

    by_port: Mapping[PortRef, tuple[ResolvedRoute, ...]] = MappingProxyType({})
    """The routes that have it as their parent, the oldest first."""
    grpc_ports: frozenset[PortRef] = frozenset()
    """Those that a GRPCRoute of its own namespace has as a backend."""
    callers: frozenset[str] = frozenset()
    """The other namespaces whose routes have it as a backend."""


NO_ROUTING = Routing()


class Admission(NamedTuple):
    """What one namespace's routes come to."""

    attachments: Mapping[RouteKey, tuple[Attachment, ...]]
    routings: Mapping[SourceKey, Routing]
    """Of its own sources, and without their callers."""
    foreign_backends: frozenset[SourceKey]


def resolve(route: Route, lookup: Lookup) -> ResolvedRoute:
    attachments = tuple(_attach(parent, lookup(parent.key)) for parent in route.parents)
    written = (backend for rule in route.rules for backend, _ in rule.backends)
    found = {each: _destination(route, each, lookup) for each in written}
    unresolved = [each for each in found.values() if isinstance(each, Problem)]
    unresolved += filter(None, (rule.unresolved_filter for rule in route.rules))
    offers = ((each, lookup(each.parent.key)) for each in attachments)
    copies = sum(len(each.ports) * len(offer.names) for each, offer in offers if offer)
    return ResolvedRoute(
        route,
        attachments,
        {backend: each for backend, each in found.items() if isinstance(each, Destination)},
        tuple(dict.fromkeys(unresolved)),
        copies * sum(rule.size for rule in route.rules),
    )


def admit(routes: Iterable[ResolvedRoute]) -> Admission:
    """Decide between the routes of one namespace, for room and for each port."""
    oldest_first = sorted(routes, key=lambda each: (each.route.created, each.route.key.name))
    attachments, room = {}, MAX_NAMESPACE_BYTES
    for each in oldest_first:
        if problem := _refusal(each, room):
            refused = (Attachment(a.parent, (), a.problem or problem) for a in each.attachments)
            attachments[each.route.key] = tuple(refused)
        else:
            attachments[each.route.key] = each.attachments
            room -= each.size
    for_grpc = {
        (each.parent.key, port)
        for key in attachments
        if key.is_grpc
        for each in attachments[key]
        for port in each.ports
    }
    for key in (key for key in attachments if for_grpc and not key.is_grpc):
        attachments[key] = tuple(_without(for_grpc, each) for each in attachments[key])
    return _gathered(oldest_first, attachments)


def in_precedence(routes: Iterable[ResolvedRoute]) -> list[tuple[Match, Rule, ResolvedRoute]]:
    """Order the matches of one port's routes, so that the first to take a request has won it.

    The sort is stable, so ties go to the older route, and then to the earlier rule.
    """
    entries = (
        (m, rule, each) for each in routes for rule in each.route.rules for m in rule.matches
    )
    return sorted(entries, key=lambda entry: entry[0].rank, reverse=True)


def _attach(parent: Parent, offer: Offer | None) -> Attachment:
    if parent.problem or not offer:
        missing = Problem("NoMatchingParent", _not_served(parent.key))
        return Attachment(parent, problem=parent.problem or missing)
    number, section = parent.written.get("port"), parent.written.get("sectionName")
    ports = tuple(
        each.port
        for each in offer.ports
        if number in (None, each.port.port) and section in (None, each.name, each.port.port)
    )
    if ports:
        return Attachment(parent, ports)
    message = _no_port(parent.key, offer, section, number)
    return Attachment(parent, problem=Problem("NoMatchingParent", message))


def _destination(route: Route, backend: BackendRef, lookup: Lookup) -> Destination | Problem:
    if (key := route.source_of(backend)) is None:
        kind = f"{backend.kind}.{backend.group}".rstrip(".")
        choices = "a Service or, with its group, a ServiceImport, VirtualNode or CloudMapImport"
        return Problem("InvalidKind", f"A backend is {choices}, and not a {kind}.")
    if (offer := lookup(key)) is None:
        return Problem("BackendNotFound", _not_served(key))
    ports = [each for each in offer.ports if backend.port in (None, each.port.port)]
    if len(ports) == 1:
        return Destination(key, ports[0], xds_name(offer.names[0], ports[0]))
    if ports:
        return Problem("BackendNotFound", f"{key} has several ports, so give the backend one.")
    return Problem("BackendNotFound", _no_port(key, offer, backend.port))


def _not_served(key: SourceKey) -> str:
    if key.kind == CLUSTER_SET:
        return (
            f"No cluster has a ServiceExport {key.namespace}/{key.name}, or --multicluster is off."
        )
    return f"{key} does not exist, is in a namespace that is not watched, or has no name in xDS."


def _no_port(key: SourceKey, offer: Offer, *wanted: object) -> str:
    ports = [f"{each.name} {each.port.port}".strip() for each in offer.ports]
    missing = " ".join(["TCP port", *(str(each) for each in wanted if each)])
    return f"{key} has no {missing}." + (f" It has {some_of(ports)}." if ports else "")


def _refusal(resolved: ResolvedRoute, room: int) -> Problem | None:
    """Return why none of a route is served, whatever its parent."""
    if (dropped := resolved.route.dropped) and not resolved.route.rules:
        return Problem(dropped[0].reason, " ".join(each.message for each in dropped))
    if resolved.size <= min(room, MAX_ROUTE_BYTES):
        return None
    limit = f"A route may take {MAX_ROUTE_BYTES // 2**10} KiB"
    if resolved.size <= MAX_ROUTE_BYTES:
        limit = f"Older routes have used up this namespace's {MAX_NAMESPACE_BYTES // 2**10} KiB"
    size = f"this one takes about {-(-resolved.size // 2**10)} KiB for all its names and ports"
    return Problem("UnsupportedValue", f"{limit} in xDS, and {size}.")


def _without(taken: set[tuple[SourceKey, PortRef]], attachment: Attachment) -> Attachment:
    """Take from an HTTPRoute the ports that a GRPCRoute has, since the two are never merged."""
    parent = attachment.parent
    if not (lost := [port for port in attachment.ports if (parent.key, port) in taken]):
        return attachment
    message = f"A GRPCRoute has the port {some_of([str(each.port) for each in lost])}."
    kept = tuple(port for port in attachment.ports if (parent.key, port) not in taken)
    return Attachment(parent, kept, Problem("Conflicted", message))


def _gathered(
    oldest_first: Sequence[ResolvedRoute], attachments: Mapping[RouteKey, tuple[Attachment, ...]]
) -> Admission:
    by_port: dict[SourceKey, dict[PortRef, list[ResolvedRoute]]] = defaultdict(dict)
    grpc_ports: dict[SourceKey, set[PortRef]] = defaultdict(set)
    foreign = set()
    for each in oldest_first:
        key = each.route.key
        ports = {(a.parent.key, port) for a in attachments[key] for port in a.ports}
        for parent, port in ports:
            by_port[parent].setdefault(port, []).append(each)
        for backend in each.destinations.values() if ports else ():
            if backend.key.namespace != key.namespace:
                foreign.add(backend.key)
            elif key.is_grpc:
                grpc_ports[backend.key].add(backend.port.port)
    routings = {
        source: Routing(
            {port: tuple(routes) for port, routes in by_port.get(source, {}).items()},
            frozenset(grpc_ports.get(source, ())),
        )
        for source in by_port.keys() | grpc_ports.keys()
    }
    return Admission(attachments, routings, frozenset(foreign))
