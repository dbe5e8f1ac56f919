"""A whole HTTPRoute or GRPCRoute. A rule that cannot be served costs no other rule its place."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollcall.model.bodies import GRPC_ROUTE, HTTP_ROUTE, SERVICE_IMPORT, Body, Kind, created_at
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.problems import Problem
from rollcall.model.routes.matches import REGEX, Match, parse_grpc_match, parse_http_match
from rollcall.model.routes.rules import BackendRef, IncompatibleFiltersError, Rule, parse_rule
from rollcall.model.source_kind import SourceKind
from rollcall.model.sources import CLUSTER_SET, SourceKey

ROUTE_KINDS = {api.name.lower(): api for api in (HTTP_ROUTE, GRPC_ROUTE)}
MAX_REGEXES, MAX_REGEX_CHARACTERS = 128, 16_384
"""In one route, since they are compiled on the event loop."""


class RouteKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def api(self) -> Kind:
        return ROUTE_KINDS[self.kind]

    @property
    def is_grpc(self) -> bool:
        return self.api == GRPC_ROUTE


class Parent(NamedTuple):
    """A parent of a kind that Rollcall answers for, which a Gateway is not."""

    written: Body
    key: SourceKey
    problem: Problem | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    key: RouteKey
    uid: str
    generation: int
    created: float
    parents: tuple[Parent, ...]
    rules: tuple[Rule, ...] = ()
    dropped: tuple[Problem, ...] = ()
    """Why each of its other rules is not served."""

    def source_of(self, backend: BackendRef) -> SourceKey | None:
        """Return the source that a backend stands for, or None if no such kind has a name."""
        kind = _kind_of(backend.group, backend.kind)
        namespace = backend.namespace or self.key.namespace
        if (backend.group, backend.kind) == (SERVICE_IMPORT.group, SERVICE_IMPORT.name):
            return SourceKey(CLUSTER_SET, namespace, backend.name)
        return SourceKey(kind.name, namespace, backend.name) if kind and kind.subdomain else None

    @property
    def backends(self) -> list[SourceKey]:
        written = (backend for rule in self.rules for backend, _ in rule.backends)
        return list(dict.fromkeys(filter(None, map(self.source_of, written))))

    @property
    def sources(self) -> list[SourceKey]:
        """Its parents and its backends."""
        return [*(parent.key for parent in self.parents), *self.backends]


def parse_route(api: Kind, body: Body) -> Route:
    metadata, spec = body["metadata"], body.get("spec") or {}
    key = RouteKey(api.name.lower(), metadata["namespace"], metadata["name"])
    route = Route(
        key=key,
        uid=metadata["uid"],
        generation=metadata.get("generation", 0),
        created=created_at(body),
        parents=tuple(_parents(spec, key.namespace)),
    )
    if not route.parents:  # it is a gateway's affair
        return route
    # An HTTPRoute with no rules has one that takes everything, and a GRPCRoute has none.
    written = spec.get("rules") or ([] if key.is_grpc else [{}])
    regexes = list(_regexes(written))
    if len(regexes) > MAX_REGEXES or sum(map(len, regexes)) > MAX_REGEX_CHARACTERS:
        limits = f"{MAX_REGEXES} regular expressions, of {MAX_REGEX_CHARACTERS} characters in all"
        message = f"A route may have {limits}."
        return replace(route, dropped=(Problem("UnsupportedValue", message),))
    parse_match = parse_grpc_match if key.is_grpc else parse_http_match
    parsed = [_rule(index, raw, parse_match) for index, raw in enumerate(written)]
    return replace(
        route,
        rules=tuple(each for each in parsed if isinstance(each, Rule)),
        dropped=tuple(each for each in parsed if isinstance(each, Problem)),
    )


def _kind_of(group: str, name: str) -> SourceKind | None:
    # Linkerd calls the group with no name "core", and so Flagger can write that too.
    wanted = "" if group == "core" else group, name
    return next((k for k in SOURCE_KINDS.values() if (k.api.group, k.api.name) == wanted), None)


def _parents(spec: Body, namespace: str) -> Iterator[Parent]:
    kinds = {kind.api.name: kind for kind in SOURCE_KINDS.values() if kind.is_route_parent}
    for raw in spec.get("parentRefs") or ():
        if (kind := kinds.get(raw.get("kind", "Gateway"))) is None:
            continue
        key = SourceKey(kind.name, raw.get("namespace", namespace), raw.get("name", ""))
        if (group := raw.get("group", HTTP_ROUTE.group)) == HTTP_ROUTE.group:
            fix = f'Give this parent the group "{kind.api.group}".'
            yield Parent(raw, key, Problem("NoMatchingParent", fix))
        elif _kind_of(group, kind.api.name) is not kind:
            continue  # a namesake, such as Knative's Service
        elif key.namespace != namespace:
            message = (
                "Consumer routes are not supported: a route must be in its parent's namespace, "
                f"{key.namespace}, and applies to every caller."
            )
            yield Parent(raw, key, Problem("UnsupportedValue", message))
        else:
            yield Parent(raw, key)


def _rule(index: int, raw: Body, parse_match: Callable[[Body], Match]) -> Rule | Problem:
    try:
        return parse_rule(raw, parse_match)
    except IncompatibleFiltersError as error:
        return Problem("IncompatibleFilters", f"rules[{index}]: {error}.")
    except ValueError as error:
        return Problem("UnsupportedValue", f"rules[{index}]: {error}.")
    except KeyError as error:
        return Problem("UnsupportedValue", f"rules[{index}]: the field {error} is missing.")


def _regexes(written: object) -> Iterator[str]:
    """Yield the regular expressions anywhere in some rules."""
    if isinstance(written, dict) and written.get("type") == REGEX:
        yield from (written[each] for each in ("value", "service", "method") if each in written)
    elif isinstance(written, dict | list):
        for each in written.values() if isinstance(written, dict) else written:
            yield from _regexes(each)
