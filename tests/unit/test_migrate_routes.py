"""`rollcall migrate` on VirtualServices and VirtualRouters."""

import itertools
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from rollcall import cli
from rollcall.model.bodies import APP_MESH_NODE, SERVICE, VIRTUAL_ROUTER, VIRTUAL_SERVICE
from rollcall.model.migration import Migration
from rollcall.model.problems import RollcallError
from tests.harness.routes import Request, backend, compiled, outcome, parent
from tests.harness.world import World

IMPLICIT = {"timeouts": {"request": "15s"}, "retry": {"attempts": 2, "codes": [503]}}


def listeners(*ports, protocol="http"):
    return [{"portMapping": {"port": port, "protocol": protocol}} for port in ports]


def node(name, **spec):
    spec = {"podSelector": {}, "listeners": listeners(8080), **spec}
    return APP_MESH_NODE.body({"name": name, "namespace": "shop"}, spec=spec)


def route(name, match=None, priority=None, protocol="http", weights=None, **more):
    targets = [
        {"virtualNodeRef": {"name": n}, "weight": w} for n, w in (weights or {name: 1}).items()
    ]
    spec = {"match": match or {"prefix": "/"}, "action": {"weightedTargets": targets}, **more}
    return {"name": name, "priority": priority, f"{protocol}Route": spec}


def mesh(*routes, ports=None, hostname="web.shop.svc.cluster.local", provider=None):
    metadata = {"name": "web", "namespace": "shop"}
    provider = provider or {"virtualRouter": {"virtualRouterRef": {"name": "web"}}}
    return [
        VIRTUAL_SERVICE.body(metadata, spec={"awsName": hostname, "provider": provider}),
        VIRTUAL_ROUTER.body(metadata, spec={"listeners": ports or listeners(80), "routes": routes}),
        SERVICE.body(metadata, spec={"selector": {"a": "b"}, "ports": [{"port": 80}]}),
    ]


def converted(*objects):
    """What is made besides the nodes' own conversions, and the notes."""
    migration, nodes = Migration(objects, None), sum(map(APP_MESH_NODE.describes, objects))
    return migration.convert()[nodes:], "\n".join(migration.notes)


def test_a_canary_keeps_its_weights_and_app_mesh_s_unwritten_defaults():
    [new], notes = converted(
        *mesh(route("all", weights={"blue": 100, "green": 0})), node("blue"), node("green")
    )
    backends = [backend(name, 8080, w, "VirtualNode") for name, w in (("blue", 100), ("green", 0))]
    assert (new["kind"], new["metadata"]) == ("HTTPRoute", {"name": "web", "namespace": "shop"})
    assert new["spec"] == {
        "parentRefs": [parent(port=80)],
        "rules": [{"backendRefs": backends, **IMPLICIT}],
    }
    assert "experimental HTTPRoute CRD" in notes


def policy(retries, each, *events):
    each_try = {"value": each, "unit": "ms"}
    return {"maxRetries": retries, "perRetryTimeout": each_try, "httpRetryEvents": list(events)}


@pytest.mark.parametrize(
    ("written", "timeouts", "retry"),
    [
        (
            {"retryPolicy": policy(4, 2500, "gateway-error", "client-error")},
            {"request": "15s", "backendRequest": "2s500ms"},
            {"attempts": 4, "codes": [409, 502, 503, 504]},
        ),
        (
            {"retryPolicy": policy(1, 20_000, "stream-error")},
            {"request": "15s", "backendRequest": "15s"},
            {"attempts": 1},
        ),
        ({"retryPolicy": policy(0, 0, "server-error")}, {"request": "15s"}, None),
        (
            {"timeout": {"perRequest": {"value": 360_000, "unit": "s"}}},
            {"request": "100h"},
            IMPLICIT["retry"],
        ),
        (
            {"timeout": {"perRequest": {"value": 0, "unit": "s"}}},
            {"request": "0s"},
            IMPLICIT["retry"],
        ),
    ],
)
def test_retries_and_timeouts_are_carried_over(written, timeouts, retry):
    [new], _ = converted(*mesh(route("blue", **written)))
    [rule] = new["spec"]["rules"]
    assert (rule["timeouts"], rule.get("retry")) == (timeouts, retry)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (route("a", {"headers": [{"name": "x", "invert": True}]}), "a is LEFT OUT.*inverted"),
        (route("a", {"headers": [{"name": "x", "match": {"range": {}}}]}), "a is LEFT OUT.*range"),
        (route("a", {"scheme": "https"}), "a is LEFT OUT.*scheme"),
        (route("a", {"path": {"regex": "(?=a)"}}), "a is LEFT OUT.*RE2 refuses"),
        (route("a", {"path": {"exact": "/a%2Fb"}}), "a is LEFT OUT.*no such path"),
        (route("a", {"headers": [{"name": "x", "match": {"exact": "é"}}]}), "a is LEFT OUT.*ASCII"),
        (route("a", protocol="grpc"), "a is LEFT OUT, since it suits no listener"),
        (route("a", {"prefix": "/red"}), "/redx no longer matches"),
        (route("a", {"prefix": "/red/"}), "/red itself now matches"),
        (route("a", timeout={"idle": {}}), "no equivalent for timeout.idle"),
        (route("a", {"path": {"regex": "/a.*"}}, 2), "both b and a WOULD CHANGE from b to a"),
    ],
)
def test_it_says_what_would_change(written, words):
    _, notes = converted(*mesh(written, route("b", {"prefix": "/ab"}, 1)))
    assert re.search(words, notes)


def test_each_listener_gets_a_route_of_its_own_kind():
    ports = [*listeners(80), *listeners(90, protocol="grpc"), *listeners(5432, protocol="tcp")]
    call = {"serviceName": "a.B", "methodName": "Get", "metadata": [{"name": "x"}]}
    (http, grpc), notes = converted(
        *mesh(route("a"), route("b", call, protocol="grpc"), ports=ports)
    )
    assert [(each["kind"], each["metadata"]["name"]) for each in (http, grpc)] == [
        ("HTTPRoute", "web.80"),
        ("GRPCRoute", "web.90"),
    ]
    assert grpc["spec"]["rules"][0]["matches"] == [
        {
            "method": {"service": "a.B", "method": "Get"},
            "headers": [{"name": "x", "type": "RegularExpression", "value": ".*"}],
        }
    ]
    for words in ("routing TCP", "GRPCRoute has no equivalent", "that has the port 90"):
        assert words in notes


def test_a_name_that_is_no_service_gets_a_virtual_node_as_its_parent():
    provider = {"virtualNode": {"virtualNodeRef": {"name": "web"}}}
    timed = [listeners(8080)[0] | {"timeout": {"http": {"perRequest": {"value": 1, "unit": "s"}}}}]
    objects = mesh(hostname="web.apps.internal", provider=provider)
    (front, new), notes = converted(*objects, node("web", listeners=timed))
    assert front["spec"] == {"hostnames": ["web.apps.internal"], "listeners": listeners(8080)}
    assert new["spec"]["parentRefs"] == [
        parent(front["metadata"]["name"], "VirtualNode", port=8080)
    ]
    assert new["spec"]["rules"][0]["timeouts"] == {"request": "1s"}
    assert "--dns-zone" in notes


def test_a_node_with_no_pods_becomes_the_import_or_the_service_that_it_stood_for():
    service = {"namespaceName": "apps.internal", "serviceName": "web"}
    found = {
        "ecs": {"awsCloudMap": service},
        "near": {"dns": {"hostname": "near.bank.svc.cluster.local"}},
        "far": {"dns": {"hostname": "example.com"}},
    }
    nodes = [node(name, podSelector=None, serviceDiscovery=how) for name, how in found.items()]
    del nodes[1]["spec"]["listeners"]
    (imported, new), notes = converted(*mesh(route("a", weights=dict.fromkeys(found, 1))), *nodes)
    assert imported["spec"] == {**service, "listeners": listeners(8080)}
    assert new["spec"]["rules"][0]["backendRefs"][:2] == [
        backend("ecs", 8080, kind="CloudMapImport"),
        backend("near", 80) | {"namespace": "bank"},
    ]
    assert "shop/far has no pods and is no Service" in notes


def test_a_large_router_is_split_within_the_crd_s_limits_and_keeps_its_order():
    many = [route(f"n{n}", {"headers": [{"name": f"h{n}"}]}, 50 - n) for n in range(50)]
    parts, _ = converted(*mesh(*many))
    names = [each["metadata"]["name"] for each in parts]
    assert (names, [len(each["spec"]["rules"]) for each in parts]) == (
        sorted(names),
        [16, 16, 16, 2],
    )
    order = [rule["backendRefs"][0]["name"] for each in parts for rule in each["spec"]["rules"]]
    assert order == [f"n{n}" for n in reversed(range(50))]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (route("a", weights={"a": "1"}), "the weight '1' is not a whole number"),
        (route("a", priority="10"), "the priority '10' is not a whole number"),
        (route("a", retryPolicy={"maxRetries": 1}), "'perRetryTimeout' is missing"),
        (route("a", timeout={"perRequest": {"value": 1, "unit": "m"}}), "whole number of s or ms"),
        (route("a", {"headers": [{"name": "x", "match": {"exact": True}}]}), "may need quotes"),
    ],
)
def test_a_malformed_router_is_named(written, words):
    with pytest.raises(RollcallError, match=f"VirtualService shop/web, or its router: .*{words}"):
        converted(*mesh(written))


def changed(body, spec=None, **fields):
    return body | fields | {"spec": body["spec"] | (spec or {})}


WEB, ROUTER, _ = mesh(route("blue"))
TO_NODE = {"provider": {"virtualNode": {"virtualNodeRef": {"name": "elsewhere"}}}}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([changed(WEB, {"awsName": "pay.apps.local", **TO_NODE})], "listeners were not found"),
        ([changed(WEB, {"awsName": "my_svc.apps.local"}), ROUTER], "cannot have the hostname"),
        ([WEB, changed(ROUTER, {"listeners": None})], "suits no listener"),
        ([changed(WEB, apiVersion="appmesh.k8s.aws/v1beta1")], "only .*v1beta2 is converted"),
    ],
)
def test_a_virtual_service_that_cannot_be_converted_costs_nothing_else(objects, words):
    new, notes = converted(*objects, node("blue"))
    assert (new, bool(re.search(words, notes))) == ([], True)


def test_virtual_services_do_not_collide_in_silence():
    def another(name, namespace, hostname):
        metadata = {"name": name, "namespace": namespace}
        return changed(WEB, {"awsName": hostname, **provider}, metadata=metadata)

    provider = {"provider": {"virtualRouter": {"virtualRouterRef": ROUTER["metadata"]}}}
    others = [another("web", "team", "api.shop.svc"), another("short", "shop", "web.shop")]
    new, notes = converted(WEB, WEB, ROUTER, *others, another("a" * 60, "shop", "a.b.c"))
    names = [each["metadata"]["name"] for each in new]
    assert names == ["web", "web.team", "a" * 48 + "-virtualservice", "a" * 60]
    assert re.findall(r"(\S+): its requests WOULD CHANGE", notes) == ["shop/short"]


def test_routes_can_be_left_out():
    text = yaml.safe_dump_all([*mesh(route("blue")), node("blue")])
    done = CliRunner().invoke(cli.app, ["migrate", "-f", "-", "--no-routes"], input=text)
    assert [each["kind"] for each in yaml.safe_load_all(done.stdout)] == ["VirtualNode"]
    assert "VirtualRouter shop/web: not converted" in done.stderr


VALUES = [None, {"exact": "a.b"}, {"prefix": "a."}, {"suffix": "b"}, {"regex": "a|c"}]
PLACES = [{"prefix": each} for each in ("/", "/a", "/a/b")]
PLACES += [{"path": {"exact": "/a/b"}}, {"path": {"regex": "/[ac]"}}]
HEADERS = st.fixed_dictionaries({"name": st.sampled_from("xy"), "match": st.sampled_from(VALUES)})
MATCHES = st.builds(
    lambda place, rest: place | rest,
    st.sampled_from(PLACES),
    st.fixed_dictionaries(
        {},
        optional={
            "method": st.sampled_from(["GET", "POST"]),
            "headers": st.lists(HEADERS, max_size=2, unique_by=lambda each: each["name"]),
        },
    ),
)


def app_mesh_takes(match, request):
    def holds(how, value):
        [(kind, wanted)] = (how or {"prefix": ""}).items()
        return (
            value is not None
            and {
                "exact": value == wanted,
                "prefix": value.startswith(wanted),
                "suffix": value.endswith(wanted),
                "regex": re.fullmatch(wanted, value),
            }[kind]
        )

    return (
        holds(match.get("path") or {"prefix": match["prefix"]}, request.path)
        and match.get("method", request.method) == request.method
        and all(holds(h["match"], request.headers.get(h["name"])) for h in match.get("headers", ()))
    )


@settings(max_examples=100, deadline=None)
@given(st.lists(MATCHES, min_size=2, max_size=5), st.randoms())
def test_each_request_keeps_its_winner_unless_a_note_says_otherwise(matches, chance):
    written = [route(f"n{n}", match, n) for n, match in enumerate(matches)]
    new, notes = converted(*mesh(*chance.sample(written, len(written))))
    world = World()
    world.service("web")
    for each in written:
        world.node(each["name"])
    for each in new:
        world.route(each)
    table = compiled(world)
    headers = [{}, {"x": "a.b"}, {"x": "aab", "y": "a.b"}, {"x": "a.c", "y": "a"}, {"y": "c"}]
    paths = ["/", "/a", "/a/b", "/a/b/c", "/c"]
    for request in itertools.starmap(Request, itertools.product(paths, ["GET", "POST"], headers)):
        before = next((f"n{n}" for n, m in enumerate(matches) if app_mesh_takes(m, request)), 404)
        after = outcome(table, request)
        assert after == before or f"WOULD CHANGE from {before} to {after}" in notes, request
