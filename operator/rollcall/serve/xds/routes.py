"""Compiles the routes of one name and port, in a form that Envoy and gRPC both read. No I/O."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from envoy.config.route.v3.route_components_pb2 import Route, RouteAction, RouteMatch
from envoy.extensions.retry.host.previous_hosts.v3 import previous_hosts_pb2  # noqa: F401
from google.protobuf.json_format import ParseDict

from rollcall.model.bodies import Body
from rollcall.model.contracts import ContractPort
from rollcall.model.routes.attachment import ResolvedRoute, in_precedence
from rollcall.model.routes.matches import (
    EXACT,
    MAX_PROGRAM_SIZE,
    PREFIX,
    REGEX,
    Match,
    Pattern,
)
from rollcall.model.routes.rules import HeaderChanges, Redirect, Retry, Rule, UrlChange
from rollcall.model.routes.status import AS_UNAVAILABLE
from rollcall.serve.xds.defaults import DEFAULT_ACTION, DEFAULT_PORT
from rollcall.serve.xds.hosts import Host

_DEFAULT_ACTION = ParseDict(dict(DEFAULT_ACTION), RouteAction())
# gRPC rejects a virtual host in which it can use no route, so this one is always there.
_NO_MATCH = Route(match={"prefix": ""}, direct_response={"status": 404})
_REDIRECTS = {
    301: "MOVED_PERMANENTLY",
    302: "FOUND",
    303: "SEE_OTHER",
    307: "TEMPORARY_REDIRECT",
    308: "PERMANENT_REDIRECT",
}
_SCHEME_PORTS = {"http": DEFAULT_PORT, "https": 443}
# By default Envoy rejects a size over 100, and each version of RE2 counts a little differently.
_SIZE_THAT_ALL_TAKE = 50
_MILLION = 1_000_000


def routes_of(host: Host, port: ContractPort) -> list[Route]:
    """Return the routes in the order in which a client is to try them."""
    if not (attached := host.routing.by_port.get(port.port)):
        route = Route(match={"prefix": ""}, route=_DEFAULT_ACTION)
        route.route.cluster = host.name_of(port)
        return [route]
    compiled: list[Route] = []
    for match, rule, resolved in in_precedence(attached):
        for each in _matches(match):
            compiled += _routes(each, rule, resolved, port)
    return [*compiled, _NO_MATCH]


def _matches(match: Match) -> Iterator[RouteMatch]:
    """gRPC has no prefix that goes by whole segments, so that takes two matches."""
    headers = [(":authority" if name == "host" else name, each) for name, each in match.headers]
    if match.method:
        headers.append((":method", Pattern(EXACT, match.method)))
    rest = {"headers": _conditions(headers), "query_parameters": _conditions(match.query)}
    kind, value, _ = match.path
    if kind == REGEX:
        yield RouteMatch(safe_regex=_regex(match.path), **rest)
    elif value:
        yield RouteMatch(path=value, **rest)
    if kind == PREFIX:
        yield RouteMatch(prefix=f"{value}/", **rest)


def _conditions(named: Iterable[tuple[str, Pattern]]) -> list[Body]:
    def matcher(pattern: Pattern) -> Body:
        is_regex = pattern.type == REGEX
        return {"safe_regex": _regex(pattern)} if is_regex else {"exact": pattern.value}

    return [{"name": name, "string_match": matcher(pattern)} for name, pattern in named]


def _regex(pattern: Pattern) -> Body:
    if pattern.size <= _SIZE_THAT_ALL_TAKE:
        return {"regex": pattern.value}
    # This field is deprecated, but the other way is a setting in each Envoy's own bootstrap.
    limit = {"max_program_size": {"value": 10 * MAX_PROGRAM_SIZE}}
    return {"regex": pattern.value, "google_re2": limit}


def _routes(
    match: RouteMatch, rule: Rule, resolved: ResolvedRoute, port: ContractPort
) -> Iterator[Route]:
    """Yield what is done with the requests that one match takes."""
    headers = {
        **_header_fields("request", rule.request_headers),
        **_header_fields("response", rule.response_headers),
    }
    if rule.redirect:
        yield Route(match=match, redirect=_redirect(rule.redirect, match, port), **headers)
        return
    weights, invalid = _weights(rule, resolved)
    if invalid or not weights:
        # Not a weight on a missing cluster, for which gRPC would hold every call for 15 s.
        # Envoy tells a gRPC caller of a 503 as UNAVAILABLE.
        status = 503 if resolved.route.key.is_grpc else 500
        failing = Route(match=match, direct_response={"status": status})
        if weights:
            share = failing.match.runtime_fraction.default_value
            share.numerator, share.denominator = round(invalid * _MILLION), "MILLION"
        yield failing
    if weights:
        yield Route(match=match, route=_action(rule, weights, match), **headers)


def _weights(rule: Rule, resolved: ResolvedRoute) -> tuple[dict[str, int], float]:
    """Return the weight of each cluster that gets traffic, and the invalid backends' share."""
    weights, invalid = Counter[str](), 0
    for backend, weight in rule.backends:
        if backend not in resolved.destinations:
            invalid += weight
        elif weight:
            weights[resolved.destinations[backend].cluster] += weight
    if not (invalid and weights):
        return weights, 0
    share = invalid / (invalid + weights.total())
    # Envoy makes both choices from one random number, as its remainders by a million and by the
    # total. Those are independent only if the two have no common factor.
    scale = max(_MILLION // weights.total(), 1)
    weights = Counter({cluster: weight * scale for cluster, weight in weights.items()})
    while math.gcd(weights.total(), _MILLION) > 1:
        weights[weights.most_common()[0][0]] += 1
    return weights, share


def _action(rule: Rule, weights: dict[str, int], match: RouteMatch) -> RouteAction:
    clusters = [{"name": name, "weight": {"value": weight}} for name, weight in weights.items()]
    action = RouteAction(weighted_clusters={"clusters": clusters})
    action.MergeFrom(_DEFAULT_ACTION)
    if rule.timeout:  # gRPC ignores `timeout`, and so does Envoy when it is given this
        action.max_stream_duration.max_stream_duration.FromMilliseconds(rule.timeout)
    if rule.backend_timeout:
        action.retry_policy.per_try_timeout.FromMilliseconds(rule.backend_timeout)
    if rule.retry:
        _add_retry(action.retry_policy, rule.retry)
    if rewrite := rule.rewrite:
        if rewrite.hostname:
            action.host_rewrite_literal = rewrite.hostname
        if rewrite.full_path:
            action.regex_rewrite.pattern.regex = "^.*$"
            action.regex_rewrite.substitution = rewrite.full_path
        action.prefix_rewrite = _new_prefix(rewrite, match)
    return action


def _add_retry(policy: Any, retry: Retry) -> None:
    policy.retry_on += ",reset,retriable-status-codes"
    # gRPC has no HTTP conditions. To it, a broken connection and these codes are all UNAVAILABLE.
    if not retry.codes or AS_UNAVAILABLE.intersection(retry.codes):
        policy.retry_on += ",unavailable"
    policy.retriable_status_codes.extend(retry.codes)
    if retry.attempts:
        policy.num_retries.value = retry.attempts
    if retry.backoff:
        policy.retry_back_off.base_interval.FromMilliseconds(retry.backoff)


def _redirect(redirect: Redirect, match: RouteMatch, parent: ContractPort) -> Body:
    url, scheme = redirect.url, redirect.scheme
    fields: dict[str, object] = {"response_code": _REDIRECTS[redirect.status]}
    port = redirect.port or (_SCHEME_PORTS[scheme] if scheme else parent.port.port)
    # A scheme's own port is left out, unless Envoy would then keep the one in the request.
    is_implied = port == _SCHEME_PORTS[scheme or "http"]
    if isinstance(port, int) and not (
        is_implied and (url.hostname or parent.port.port == DEFAULT_PORT)
    ):
        fields["port_redirect"] = port
    optional = {
        "scheme_redirect": scheme,
        "host_redirect": url.hostname,
        "path_redirect": url.full_path,
        "prefix_rewrite": _new_prefix(url, match),
    }
    return fields | {name: value for name, value in optional.items() if value}


def _new_prefix(change: UrlChange, match: RouteMatch) -> str:
    """Return what replaces the part of the path that matched, or nothing if it stays."""
    if change.prefix is None:
        return ""
    return f"{change.prefix}/" if match.prefix else change.prefix or "/"


def _header_fields(side: str, changes: HeaderChanges) -> Body:
    actions = {"OVERWRITE_IF_EXISTS_OR_ADD": changes.set, "APPEND_IF_EXISTS_OR_ADD": changes.add}
    added = [
        # Envoy would read text between percent signs as a command.
        {"header": {"key": name, "value": value.replace("%", "%%")}, "append_action": action}
        for action, pairs in actions.items()
        for name, value in pairs
    ]
    return {f"{side}_headers_to_add": added, f"{side}_headers_to_remove": changes.remove}
