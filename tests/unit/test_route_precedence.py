"""Compiled routes decide as a plain reading of the specification does, which shares no code."""

import itertools
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import routes
from tests.harness.routes import Request, compiled, outcome
from tests.harness.world import World


def conditions(*names):
    exact = st.fixed_dictionaries({"name": st.sampled_from(names), "value": st.sampled_from("12")})
    regular = exact.map(lambda each: each | {"type": "RegularExpression", "value": "[12]"})
    return st.lists(exact | regular, max_size=3)


PATHS = ["/", "/a", "/a/", "/ab", "/a/b", "/a/b/c"]
HTTP_MATCHES = st.fixed_dictionaries(
    {},
    optional={
        "path": st.fixed_dictionaries(
            {"value": st.sampled_from(PATHS)}, optional={"type": st.just("Exact")}
        )
        | st.just({"type": "RegularExpression", "value": "/a.+"}),
        "method": st.sampled_from(["GET", "POST"]),
        "headers": conditions("x", "X", "y"),
        "queryParams": conditions("q", "Q"),
    },
)
GRPC_MATCHES = st.fixed_dictionaries(
    {},
    optional={
        "method": st.fixed_dictionaries(
            {}, optional={"service": st.sampled_from(["a.B", "a.Bc"]), "method": st.just("Get")}
        )
        | st.fixed_dictionaries(
            {"type": st.just("RegularExpression"), "method": st.sampled_from(["^G.*$", "[^G]ut"])},
            optional={"service": st.sampled_from([".*", r"^a\.B$|^z$"])},
        ),
        "headers": conditions("x", "X", "y"),
    },
)
HEADERS = [{}, {"x": "1"}, {"x": "2", "y": "1"}, {"x": "1", "y": "2"}]
QUERIES = [{}, {"q": "1"}, {"q": "2", "Q": "1"}]


def route_sets(matches):
    """By name: when each was created, and the matches of each of its rules."""
    rules = st.lists(st.lists(matches, max_size=2), min_size=1, max_size=3)
    names = st.sampled_from(["a", "a-b", "b", "c"])
    return st.dictionaries(names, st.tuples(st.integers(0, 1), rules), min_size=1)


def counted(written, fold):
    """Only the first condition on a name counts."""
    return list({fold(each["name"]): each for each in reversed(written)}.items())


def meets(kind, wanted, actual):
    return actual is not None and (
        re.fullmatch(wanted, actual) if kind == "RegularExpression" else wanted == actual
    )


def all_met(named, given):
    return all(meets(each.get("type"), each["value"], given.get(name)) for name, each in named)


def http_merits(match, request):
    """What counts in a match's favour, the weightiest first, or None if it does not match."""
    path = {"type": "PathPrefix", "value": "/"} | match.get("path", {})
    headers = counted(match.get("headers", []), str.lower)
    query = counted(match.get("queryParams", []), str)
    prefix = path["value"].rstrip("/") if path["type"] == "PathPrefix" else None
    if prefix is None:
        on_path = meets(path["type"], path["value"], request.path)
    else:
        on_path = request.path.split("/")[: prefix.count("/") + 1] == prefix.split("/")
    if not (on_path and all_met(headers, request.headers) and all_met(query, request.query)):
        return None
    if match.get("method", request.method) != request.method:
        return None
    kinds = path["type"] == "Exact", path["type"] == "RegularExpression"
    return *kinds, len(prefix or ""), "method" in match, len(headers), len(query)


def grpc_merits(match, request):
    named, headers = match.get("method", {}), counted(match.get("headers", []), str.lower)
    actual = dict(zip(("service", "method"), request.path.split("/")[1:], strict=True))
    on_path = all(meets(named.get("type"), named[k], actual[k]) for k in actual if k in named)
    if not (on_path and all_met(headers, request.headers)):
        return None
    return len(named.get("service", "")), len(named.get("method", "")), len(headers)


def winner(written, merits_of, request):
    candidates = [
        (merits, created, name, index)
        for name, (created, rules) in written.items()
        for index, matches in enumerate(rules)
        for match in matches or [{}]
        if (merits := merits_of(match, request)) is not None
    ]
    if not candidates:
        return 404
    best = max(merits for merits, *_ in candidates)
    _, name, index = min(rest for merits, *rest in candidates if merits == best)
    return f"{name}{index}"


def check(written, write, merits_of, requests):
    world = World()
    world.service("web")
    for name, (created, rules) in written.items():
        for index in range(len(rules)):
            world.service(f"{name}{index}")
        given = [routes.rule(f"{name}{index}", *matches) for index, matches in enumerate(rules)]
        world.route(write(given, name=name), created=created)
    table = compiled(world)
    for request in itertools.starmap(Request, requests):
        assert outcome(table, request) == winner(written, merits_of, request), request


@settings(max_examples=100, deadline=None)
@given(route_sets(HTTP_MATCHES))
def test_http_routes(written):
    requests = itertools.product([*PATHS, "/b"], ["GET", "POST"], HEADERS, QUERIES)
    check(written, routes.http_route, http_merits, requests)


@settings(max_examples=100, deadline=None)
@given(route_sets(GRPC_MATCHES))
def test_grpc_routes(written):
    paths = [f"/{s}/{m}" for s in ("a.B", "a.Bc", "z") for m in ("Get", "Gets", "Put")]
    check(written, routes.grpc_route, grpc_merits, itertools.product(paths, ["POST"], HEADERS))
