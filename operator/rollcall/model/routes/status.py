"""What Rollcall says in a route's status, beside other controllers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.routes.attachment import Attachment, ResolvedRoute
from rollcall.model.routes.rules import HeaderChanges, Rule

CONTROLLER_NAME = "rollcall.dev/xds"
ACCEPTED, RESOLVED_REFS, PARTIALLY_INVALID = "Accepted", "ResolvedRefs", "PartiallyInvalid"
PROXYLESS = "rollcall.dev/ProxylessGRPC"

MAX_PARENTS = 32
"""The CRD's limit on a status, for all controllers together."""
AS_UNAVAILABLE = frozenset({502, 503, 504})
"""The HTTP statuses that gRPC reads as UNAVAILABLE, which is what it can be told to retry."""
_MOST_GRPC_RETRIES = 4


class RouteCondition(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str


def conditions_for(resolved: ResolvedRoute, attachment: Attachment) -> Iterator[RouteCondition]:
    """Yield a route's conditions for one parent."""
    route, problem = resolved.route, attachment.problem
    if problem and not attachment.ports:
        yield RouteCondition(ACCEPTED, False, *problem)
    else:
        message = f"It is served over xDS. {problem.message if problem else ''}"
        yield RouteCondition(ACCEPTED, True, "Accepted", message.strip())
    if unresolved := resolved.unresolved:
        message = " ".join(each.message for each in unresolved)
        yield RouteCondition(RESOLVED_REFS, False, unresolved[0].reason, message)
    else:
        yield RouteCondition(RESOLVED_REFS, True, "ResolvedRefs", "Every reference is valid.")
    if not attachment.ports:
        return
    if route.dropped:
        message = " ".join(f"Dropped Rule {each.message}" for each in route.dropped)
        yield RouteCondition(PARTIALLY_INVALID, True, "UnsupportedValue", message)
    if gaps := dict.fromkeys(gap for rule in route.rules for gap in _proxyless_gaps(rule)):
        message = f"Envoy does all of it, but proxyless gRPC {'; '.join(gaps)}."
        yield RouteCondition(PROXYLESS, False, "UnsupportedValue", message)
    else:
        yield RouteCondition(PROXYLESS, True, "Supported", "Proxyless gRPC does all of it.")


def our_entries(status: Body) -> list[Body]:
    return [each for each in status.get("parents") or () if _is_ours(each)]


def with_our_entries(status: Body, ours: Sequence[Body]) -> list[Body]:
    """Return a status's parents, with these in place of ours, as far as there is room."""
    others = [each for each in status.get("parents") or () if not _is_ours(each)]
    return [*others, *ours][:MAX_PARENTS]


def _is_ours(entry: Body) -> bool:
    return entry.get("controllerName") == CONTROLLER_NAME


def _proxyless_gaps(rule: Rule) -> Iterator[str]:
    if any(match.method or match.query for match in rule.matches):
        yield "never takes a match on the HTTP method or on a query"
    headers = (name for match in rule.matches for name, _ in match.headers)
    if any(name in ("host", "user-agent") or name.endswith("-bin") for name in headers):
        yield "never takes a match on Host, User-Agent or a binary header"
    if {rule.request_headers, rule.response_headers} != {HeaderChanges()}:
        yield "changes no headers"
    if rule.rewrite:
        yield "rewrites no URL"
    if rule.redirect:
        yield "fails with UNAVAILABLE in place of a redirect"
    if rule.backend_timeout:
        yield "ignores timeouts.backendRequest"
    if rule.retry and not AS_UNAVAILABLE.issuperset(rule.retry.codes):
        yield "retries only UNAVAILABLE, for the codes 502, 503 and 504"
    if rule.retry and (rule.retry.attempts or 0) > _MOST_GRPC_RETRIES:
        yield f"retries at most {_MOST_GRPC_RETRIES} times"
