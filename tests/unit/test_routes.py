"""What a route applies to, what its status says, and that its faults stay its own."""

import random

import pytest

from rollcall.model.routes.route import RouteKey
from rollcall.model.routes.status import conditions_for
from tests.harness.routes import (
    Request,
    backend,
    compiled,
    filtered,
    grpc_route,
    http_route,
    outcome,
    parent,
    path,
    rule,
)
from tests.harness.work import lines_run
from tests.harness.world import World
from tests.harness.xds import CDS, RDS

PORTS = [{"name": "http", "port": 80}, {"name": "grpc", "port": 90}]
SHARED = {"namespaceName": "apps.internal", "serviceName": "shared"}
FINE = {"Accepted": "Accepted", "ResolvedRefs": "ResolvedRefs", "ProxylessGRPC": "Supported"}


@pytest.fixture
def world():
    world = World()
    for name in ("web", "blue", "green"):
        world.service(name, ports=PORTS)
    return world


def conditions(world, name="web", kind="httproute", namespace="shop"):
    world.settle()
    resolved, [attachment] = world.snapshots.router.outcome_of(RouteKey(kind, namespace, name))
    return {each.type.rpartition("/")[2]: each for each in conditions_for(resolved, attachment)}


def reasons(*arguments, **options):
    return {kind: each.reason for kind, each in conditions(*arguments, **options).items()}


def goes_to(world, name="web.shop.svc.cluster.local:80", path="/"):
    return outcome(compiled(world, name), Request(path))


def by_port(world):
    return [goes_to(world, f"web.shop.svc.cluster.local:{port}") for port in (80, 90)]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, ["blue", "blue"]),
        ({"port": 90}, ["web", "blue"]),
        ({"sectionName": "http"}, ["blue", "web"]),
        ({"sectionName": "http", "port": 80, "group": "core"}, ["blue", "web"]),
    ],
)
def test_a_parent_s_port_or_section_chooses_where_it_applies(world, chosen, expected):
    world.route(http_route([rule("blue")], parent(**chosen)))
    assert (by_port(world), reasons(world)) == (expected, FINE)


@pytest.mark.parametrize(
    ("chosen", "reason", "words"),
    [
        ({"port": 81}, "NoMatchingParent", "no TCP port 81. It has http 80, grpc 90"),
        ({"sectionName": "http", "port": 90}, "NoMatchingParent", "no TCP port http 90"),
        ({"name": "wob"}, "NoMatchingParent", "service/shop/wob does not exist"),
        ({"group": "gateway.networking.k8s.io"}, "NoMatchingParent", 'the group ""'),
        ({"namespace": "bank"}, "UnsupportedValue", "Consumer routes are not supported"),
    ],
)
def test_a_route_that_cannot_attach_says_why_and_changes_nothing(world, chosen, reason, words):
    world.service("web", namespace="bank", uid="theirs")
    world.route(http_route([rule("blue")], parent() | chosen))
    accepted = conditions(world)["Accepted"]
    assert (accepted.holds, accepted.reason, words in accepted.message) == (False, reason, True)
    assert [*by_port(world), goes_to(world, "web.bank.svc.cluster.local:80")] == ["web"] * 3


@pytest.mark.parametrize("other", [{"name": "edge"}, parent(group="serving.knative.dev")])
def test_a_route_for_another_controller_is_not_ours(world, other):
    world.route(http_route([rule("blue")], other))
    assert goes_to(world) == "web"
    assert world.snapshots.router.outcome_of(RouteKey("httproute", "shop", "web")) is None


def test_a_route_follows_its_parent_and_its_backends_as_they_come_and_go(world):
    world.route(http_route([rule("late")], parent("front")))
    assert reasons(world) == {"Accepted": "NoMatchingParent", "ResolvedRefs": "BackendNotFound"}
    world.service("front")
    front = "front.shop.svc.cluster.local:80"
    assert goes_to(world, front) == 500
    world.service("late")
    assert (goes_to(world, front), reasons(world)) == ("late", FINE)
    world.service("late", ports=[{"port": 81}])
    assert goes_to(world, front) == 500
    world.state.routes.drop("web")
    assert goes_to(world, front) == "front"


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (backend("blue", 81), "BackendNotFound"),
        (backend("blue", None), "BackendNotFound"),
        (backend("outside"), "BackendNotFound"),
        (backend("blue", kind="Bucket"), "InvalidKind"),
        (backend("blue", kind="VirtualNode") | {"group": "appmesh.k8s.aws"}, "InvalidKind"),
    ],
)
def test_an_invalid_backend_fails_its_own_share(world, given, reason):
    world.service("outside", type="ExternalName", externalName="example.com", clusterIPs=[])
    world.route(http_route([{"backendRefs": [given, backend("green", weight=3)]}]))
    failing, rest, _ = compiled(world)
    assert failing.match.runtime_fraction.default_value.numerator == 250_000
    assert [outcome([each], Request()) for each in (failing, rest)] == [500, "green"]
    assert reasons(world) == FINE | {"ResolvedRefs": reason}


def test_a_virtual_node_s_routes_are_for_its_own_names_and_not_for_one_that_it_shares(world):
    world.node("a", SHARED, hostnames=["www.apps.internal"])
    world.node("b", SHARED, namespace="bank", port="admin")
    to_named_port = backend("b", None, kind="VirtualNode") | {"namespace": "bank"}
    world.route(http_route([{"backendRefs": [to_named_port]}], parent("a", "VirtualNode")))
    names = "a.shop.vn.cluster.local", "www.apps.internal", "shared.apps.internal"
    assert [goes_to(world, f"{name}:8080") for name in names] == ["b", "b", "shared"]


@pytest.mark.parametrize(("home", "expected"), [("shop", "blue"), ("bank", "shared")])
def test_a_node_with_no_pods_can_put_routes_on_its_own_namespace_s_cloud_map_name(
    world, home, expected
):
    world.node("a", SHARED, namespace=home)
    world.node("front", podSelector=None, hostnames=["shared.apps.internal"], created=1)
    world.route(http_route([rule("blue")], parent("front", "VirtualNode")))
    assert goes_to(world, "shared.apps.internal:8080") == expected
    assert not any(world.names.problems(key) for key in world.catalog.entries if key.name == "a")


def test_a_grpc_route_takes_its_ports_from_http_routes_for_as_long_as_it_lasts(world):
    world.route(http_route([rule("blue")]))
    world.route(http_route([rule("blue")], parent(port=90), name="only"))
    world.route(grpc_route([rule("green")], parent(port=90)), created=5)
    assert by_port(world) == ["blue", "green"]
    assert "A GRPCRoute has the port 90" in conditions(world)["Accepted"].message
    assert [reasons(world, name)["Accepted"] for name in ("web", "only")] == [
        "Accepted",
        "Conflicted",
    ]
    world.state.routes.drop("web-grpc")
    assert (by_port(world), reasons(world, "only")) == (["blue", "blue"], FINE)


def header(kind, **changes):
    return {"filters": [filtered(f"{kind}HeaderModifier", **changes)]}


def regex(value):
    return {"matches": [path(value, "RegularExpression")]}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (regex("/(?=a)"), "RE2 refuses"),
        (regex(r"/(a)\1"), "RE2 refuses"),
        (regex("/.{80}"), "may have 500"),
        (regex(r"/[\x{4e00}-\x{9fff}]+"), "more than ASCII"),
        (regex(r"/\400"), "more than ASCII"),
        (regex("/é"), "more than ASCII"),
        (regex("/(?<id>[0-9]+)"), "named group"),
        (regex(r"/\C"), "not supported"),
        (regex(""), "empty value"),
        ({"matches": [path("no-slash")]}, "starts with /"),
        ({"matches": [{"headers": [{"name": ":path", "value": "a"}]}]}, "not a valid name"),
        ({"matches": [{"headers": [{"name": "a"}]}]}, "'value' is missing"),
        (header("Request", set=[{"name": "Host", "value": "a"}]), "only URLRewrite"),
        (header("Response", add=[{"name": "a", "value": "b\r\nc: d"}]), "control character"),
        (header("Request", set=[{"name": "a", "value": "%PER_REQUEST_STATE(a)%"}]), "as it is"),
        (header("Request", remove=[":authority"]), "not a valid name"),
        (header("Response", remove=[""]), "not a valid name"),
        ({"filters": [filtered("RequestMirror")]}, "RequestMirror is not supported"),
        ({"filters": [filtered("RequestRedirect")]}, "a redirect excludes"),
        ({"filters": [filtered("URLRewrite", hostname="a\nb")]}, "not a hostname"),
        ({"sessionPersistence": {}}, "sessionPersistence is not supported"),
        ({"retry": {"attempts": 2**40}}, "from 1 to 100"),
        ({"timeouts": {"request": "1d"}}, "not a duration"),
        ({"backendRefs": [backend("green", weight=-1)]}, "from 0 to 1000000"),
    ],
)
def test_a_rule_that_cannot_be_served_is_dropped_alone(world, fault, words):
    bad = rule("green", path("/a")) | fault
    world.route(http_route([rule("blue"), bad]))
    dropped = conditions(world)["PartiallyInvalid"]
    assert dropped.message.startswith("Dropped Rule rules[1]: ")
    assert (words in dropped.message, goes_to(world, path="/a")) == (True, "blue")

    world.route(http_route([bad]))
    found = conditions(world)
    assert (found["Accepted"].holds, "PartiallyInvalid" in found) == (False, False)
    assert goes_to(world, path="/a") == "web"


@pytest.mark.parametrize("on_backend", [False, True])
def test_a_rule_whose_filter_may_guard_it_fails_and_does_not_give_way(world, on_backend):
    guarded = rule("green", path("/admin"))
    holder = guarded["backendRefs"][0] if on_backend else guarded
    holder["filters"] = [filtered("ExtensionRef", name="login")]
    world.route(http_route([rule("blue"), guarded]))
    assert [goes_to(world, path=each) for each in ("/", "/admin")] == ["blue", 500]
    assert reasons(world)["ResolvedRefs"] == "InvalidKind"


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"matches": [{"method": "POST"}]}, "HTTP method"),
        ({"matches": [{"headers": [{"name": "a-bin", "value": "b"}]}]}, "binary header"),
        (header("Response", remove=["a"]), "changes no headers"),
        ({"timeouts": {"backendRequest": "1s"}}, "ignores timeouts.backendRequest"),
        ({"retry": {"codes": [500]}}, "only UNAVAILABLE"),
        ({"retry": {"attempts": 5}}, "at most 4 times"),
    ],
)
def test_the_status_says_what_proxyless_grpc_cannot_do(world, more, words):
    world.route(http_route([rule("blue") | more]))
    found = conditions(world)["ProxylessGRPC"]
    assert (found.holds, words in found.message) == (False, True)


def heavy(kib):
    """A rule that takes about this much for each port."""
    headers = [{"name": f"h{n}", "value": "%" * 1000} for n in range(10)]
    matches = (path(f"/{n}", "Exact") for n in range(kib // 20))
    return rule("blue", *matches, **header("Request", set=headers))


def test_routes_are_held_to_their_own_room_and_their_namespace_s(world):
    world.route(http_route([heavy(300)], name="both-ports"))
    assert "A route may take 512 KiB" in conditions(world, "both-ports")["Accepted"].message
    for number in range(5):
        world.route(http_route([heavy(480)], parent(port=80), name=f"r{number}"), created=number)
    world.service("web", namespace="bank", uid="theirs")
    world.route(http_route([heavy(480)], name="theirs"), namespace="bank", created=9)
    assert [conditions(world, f"r{n}")["Accepted"].holds for n in range(5)] == [True] * 4 + [False]
    assert conditions(world, "theirs", namespace="bank")["Accepted"].holds
    assert 1.8 < sum(each.ByteSize() for each in compiled(world)) / 2**20 < 2

    world.state.routes.drop("r0")
    assert conditions(world, "r4")["Accepted"].holds


@pytest.mark.parametrize(("count", "length"), [(129, 1), (40, 450)])
def test_a_route_with_too_much_to_compile_is_refused_unread(world, count, length):
    world.route(http_route([rule("blue") | regex("a" * length)] * count))
    assert "128 regular expressions, of 16384 characters" in conditions(world)["Accepted"].message


def test_a_pod_s_change_costs_the_same_however_many_routes_lead_to_it():
    def cost(count):
        world = World()
        world.service("blue")
        for number in range(count):
            world.service(f"s{number}")
            world.route(http_route([rule("blue")], parent(f"s{number}"), name=f"r{number}"))
        world.settle()
        world.cache.of_type(RDS).resources["outbound"]
        return lines_run(lambda: (world.pod("blue-0", "blue"), world.settle()))

    assert cost(50) < 1.05 * cost(1)


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_it_serves_what_a_new_replica_would(seed):
    def served(world):
        world.settle()
        return [dict(world.cache.of_type(url).resources) for url in (CDS, RDS)]

    def apply(world, name, change):
        kind, namespace, ports, target = change
        if kind == "service":
            world.service(name[1], namespace=namespace, uid=name, ports=ports)
        elif kind:
            to = backend(target[1]) | {"namespace": {"s": "shop", "b": "bank"}[target[0]]}
            write = grpc_route if name[1] == "3" else http_route
            body = write([{"backendRefs": [to]}], parent("xy"[len(ports) - 1]), name=name)
            world.route(body, namespace=namespace)
        elif name[1] in "xy":
            world.catalog.drop_source(name)
        else:
            world.state.routes.drop(name)

    chance, world, latest = random.Random(seed), World(), {}
    for _ in range(40):
        name = chance.choice("sb") + chance.choice("xy123")
        kind = chance.choice([None, *["service" if name[1] in "xy" else "route"] * 3])
        namespace, ports = {"s": "shop", "b": "bank"}[name[0]], PORTS[: chance.choice([1, 2])]
        latest[name] = kind, namespace, ports, chance.choice(["sx", "sy", "bx"])
        apply(world, name, latest[name])
        fresh = World()
        for each in sorted(latest.items()):
            apply(fresh, *each)
        assert served(world) == served(fresh)
