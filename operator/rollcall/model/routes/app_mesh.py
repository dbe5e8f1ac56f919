"""Turning the routes of one App Mesh listener into the rules of an HTTPRoute or a GRPCRoute."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.routes.matches import (
    ANY_PATH,
    EXACT,
    PREFIX,
    REGEX,
    Match,
    Named,
    parse_grpc_match,
    parse_http_match,
)
from rollcall.model.routes.priorities import InexpressibleError, intersection, keep_order
from rollcall.model.routes.rules import MAX_ATTEMPTS, format_duration

# What App Mesh did where a manifest said nothing.
_IMPLICIT_RETRY = {"attempts": 2, "codes": [503]}
_IMPLICIT_TIMEOUT = 15_000

_RETRIED_CODES = {
    "server-error": [*range(500, 509), 510, 511],
    "gateway-error": [502, 503, 504],
    "client-error": [409],
    "stream-error": [],
}
_MILLISECONDS = {"s": 1000, "ms": 1}
_REFUSED_IN_PATHS = re.compile(r"//|%2[fF]|/\.\.?(/|$)")
_HEADER_VALUE = re.compile(r"[!-~]+([\t ][!-~]+)*")

Note = Callable[[str], None]


class MeshRoute(NamedTuple):
    name: str
    priority: int | None
    spec: Body
    """Its httpRoute, http2Route or grpcRoute."""
    backends: list[Body]


class NoEquivalentError(Exception):
    pass


def convert_routes(routes: Sequence[MeshRoute], note: Note, *, is_grpc: bool) -> list[Body]:
    """Return rules under which each request goes where it went, or `note` which do not."""
    convertible = []
    for route in routes:
        try:
            raw = route.spec.get("match") or {}
            convertible.append(
                (route, _admitted(_grpc_match(raw) if is_grpc else _http_match(raw)))
            )
        except (NoEquivalentError, ValueError) as error:
            note(f"the route {route.name} is LEFT OUT, so the others get its requests: {error}.")
    # Where priorities do not decide, specificity does.
    convertible.sort(key=lambda each: each[1].rank, reverse=True)
    convertible.sort(key=lambda each: math.inf if each[0].priority is None else each[0].priority)
    in_order = [route for route, _ in convertible]
    matches, overtaken = keep_order([match for _, match in convertible])
    for earlier, later in overtaken:
        first, second = in_order[earlier].name, in_order[later].name
        note(
            f"requests that match both {first} and {second} WOULD CHANGE from {first} to {second}, "
            "since Gateway API goes by specificity. Narrow one of the two."
        )
    rules: list[Body] = []
    for route, own in zip(in_order, matches, strict=True):
        written = [_written(each, is_grpc=is_grpc) for each in own]
        rule = {"matches": written} if any(written) else {}
        rules.append({**rule, "backendRefs": route.backends, **({} if is_grpc else _policy(route))})
        for loss in _losses(route, is_grpc=is_grpc):
            note(f"{route.name}: {loss}.")
    return rules


def _http_match(raw: Body) -> Match:
    if raw.get("scheme", "http") != "http":
        raise NoEquivalentError("there is no match on the scheme")
    given, path = raw.get("path") or {}, {"type": PREFIX, "value": raw.get("prefix") or "/"}
    if given:
        path = (
            {"type": EXACT, "value": given["exact"]} if "exact" in given else _regex(given["regex"])
        )
    parts: list[Body] = [{"path": path, **({"method": raw["method"]} if "method" in raw else {})}]
    parts += ({"headers": [_condition(each)]} for each in raw.get("headers") or ())
    parts += ({"queryParams": [_condition(each)]} for each in raw.get("queryParameters") or ())
    return reduce(_both, map(parse_http_match, parts))


def _grpc_match(raw: Body) -> Match:
    if raw.get("methodName") and not raw.get("serviceName"):
        raise NoEquivalentError("it has a method and no service")
    method = {"service": raw.get("serviceName", ""), "method": raw.get("methodName", "")}
    parts: list[Body] = [{"method": method}]
    parts += ({"headers": [_condition(each)]} for each in raw.get("metadata") or ())
    return reduce(_both, map(parse_grpc_match, parts))


def _admitted(match: Match) -> Match:
    """Raise NoEquivalentError for a match that the CRDs would refuse."""
    if match.path.type != REGEX and _REFUSED_IN_PATHS.search(match.path.value):
        raise NoEquivalentError(f"Gateway API allows no such path as {match.path.value}")
    for name, pattern in match.headers:
        if not _HEADER_VALUE.fullmatch(pattern.value):
            raise NoEquivalentError(f"{name} must be printable ASCII, with single inner spaces")
    return match


def _both(a: Match, b: Match) -> Match:
    """App Mesh allowed several conditions on one name, and Gateway API reads only the first."""
    try:
        both = intersection(a, b)
    except InexpressibleError as error:
        raise NoEquivalentError("it has two patterns for one name") from error
    if both is None:
        raise NoEquivalentError("no request could meet all its conditions")
    return both


def _condition(raw: Body) -> Body:
    name, match = raw["name"], raw.get("match") or {}
    if raw.get("invert") or "range" in match:
        raise NoEquivalentError(f"there is no inverted match or range, as it has for {name}")
    if "exact" in match:
        if not isinstance(match["exact"], str):
            raise TypeError(f"the value for {name} must be text")
        return {"name": name, "value": match["exact"]}
    prefix, suffix = (re.escape(match.get(each, "")) for each in ("prefix", "suffix"))
    return {"name": name, **_regex(match.get("regex") or f"{prefix}.*{suffix}")}


def _regex(value: str) -> dict[str, str]:
    return {"type": REGEX, "value": value}


def _written(match: Match, *, is_grpc: bool) -> Body:
    def conditions(named: Named) -> list[Body]:
        return [{"name": name, "type": kind, "value": value} for name, (kind, value, _) in named]

    written: dict[str, Any] = {}
    if is_grpc:
        parts = match.path.value.split("/")[1:]
        written["method"] = dict(zip(("service", "method"), parts, strict=False))
    elif match != Match():
        written["path"] = {"type": match.path.type, "value": match.path.value or "/"}
        written |= {"method": match.method, "queryParams": conditions(match.query)}
    written["headers"] = conditions(match.headers)
    return {field: value for field, value in written.items() if value}


def _policy(route: MeshRoute) -> Body:
    given, policy = route.spec.get("timeout") or {}, route.spec.get("retryPolicy")
    request = _milliseconds(given["perRequest"]) if "perRequest" in given else _IMPLICIT_TIMEOUT
    timeouts = {"request": format_duration(request)}
    if not policy:
        return {"timeouts": timeouts, "retry": _IMPLICIT_RETRY}
    if each_try := min(_milliseconds(policy["perRetryTimeout"]), request or math.inf):
        timeouts["backendRequest"] = format_duration(int(each_try))
    if not policy["maxRetries"]:
        return {"timeouts": timeouts}
    if unknown := set(events := policy.get("httpRetryEvents") or ()) - _RETRIED_CODES.keys():
        raise ValueError(f"{min(unknown)} is none of {', '.join(_RETRIED_CODES)}.")
    codes = sorted({code for event in events for code in _RETRIED_CODES[event]})
    retry = {"attempts": min(policy["maxRetries"], MAX_ATTEMPTS)}
    return {"timeouts": timeouts, "retry": retry | ({"codes": codes} if codes else {})}


def _milliseconds(duration: Body) -> int:
    value, unit = duration["value"], duration["unit"]
    if type(value) is not int or value < 0 or unit not in _MILLISECONDS:
        raise ValueError(f"{dict(duration)} is not a whole number of s or ms.")
    return value * _MILLISECONDS[unit]


def _losses(route: MeshRoute, *, is_grpc: bool) -> Iterator[str]:
    timeout, policy = route.spec.get("timeout") or {}, route.spec.get("retryPolicy") or {}
    if "idle" in timeout:
        yield "no equivalent for timeout.idle"
    if is_grpc:
        retries = "its retryPolicy" if policy else "App Mesh's implicit two retries"
        limit = "its timeout" if "perRequest" in timeout else "the implicit timeout of 15 s"
        yield f"a GRPCRoute has no equivalent for {retries}, or for {limit}"
        return
    if policy.get("maxRetries", 0) > MAX_ATTEMPTS:
        yield f"it is retried only {MAX_ATTEMPTS} times"
    prefix = (route.spec.get("match") or {}).get("prefix") or "/"
    if (stem := prefix.rstrip("/")) != ANY_PATH.value:
        change = f"{stem} itself now matches" if stem != prefix else f"{stem}x no longer matches"
        yield f"a prefix now goes by whole segments, so {change}"
