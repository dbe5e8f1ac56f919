"""What each kind of client is told of a name."""

import pytest
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from rollcall.model.slices import parse_slice
from rollcall.publish.reports import reporters
from rollcall.wire.istio_mcp_pb2 import Resource
from rollcall.wire.istio_networking_pb2 import ServiceEntry
from tests.harness import records, routes
from tests.harness.records import served
from tests.harness.work import lines_run
from tests.harness.world import World
from tests.harness.xds import CDS, EDS, LDS, RDS, addresses, unpacked

WEB = "web.shop.vn.cluster.local:8080"
SHARED = {"namespaceName": "apps.internal", "serviceName": "shared"}


@pytest.fixture
def world():
    return World()


def bodies(world, url):
    world.settle()
    resources = world.cache.of_type(url).resources.items()
    return {
        name: DiscoveryResponse.FromString(r.sotw + r.tail).resources[0] for name, r in resources
    }


def messages(world, url):
    return {name: unpacked(body) for name, body in bodies(world, url).items()}


def entries(world):
    found = bodies(world, "networking.istio.io/v1/ServiceEntry").items()
    return {n: ServiceEntry.FromString(Resource.FromString(b.value).body.value) for n, b in found}


def conditions(world):
    return [
        (key.name, found.type, found.synced, found.reason)
        for key in world.catalog.entries
        for reporter in reporters(world.settings, world.state, world.names)
        if (found := reporter(key))
    ]


def listeners(*ports, protocol="http"):
    return [{"portMapping": {"port": port, "protocol": protocol}} for port in ports]


def test_every_tcp_port_of_every_name_is_a_cluster_as_its_port_is_written(world):
    ports = listeners(8080, "admin") + listeners(53, protocol="udp")
    world.node("web", listeners=ports, hostnames=["www.apps.internal"])
    world.service("web")
    world.service("outside", type="ExternalName", externalName="example.com", clusterIPs=[])
    world.pod("web-0", "web", ports={"admin": 9901})
    world.pod("plain", "web")
    assert {name: addresses(each) for name, each in messages(world, EDS).items()} == {
        "web.shop.svc.cluster.local:80": ["10.0.0.1:8080", "10.0.0.2:8080"],
        **dict.fromkeys([WEB, "www.apps.internal:8080"], ["10.0.0.1:8080", "10.0.0.2:8080"]),  # noqa: RUF024
        "web.shop.vn.cluster.local:admin": ["10.0.0.1:9901"],
        "www.apps.internal:admin": ["10.0.0.1:9901"],
    }
    assert messages(world, CDS).keys() == messages(world, EDS).keys()


@pytest.mark.parametrize(
    ("name", "app_protocol", "http2"),
    [
        ("api", "kubernetes.io/h2c", True),
        ("api", "GRPC", True),
        ("grpc-api", None, True),
        ("grpc-web", None, False),
        ("grpc", "http", False),
        ("api", None, False),
    ],
)
def test_http2_is_used_where_the_protocol_says_so(world, name, app_protocol, http2):
    world.service("web", ports=[{"name": name, "port": 80, "appProtocol": app_protocol}])
    [cluster] = messages(world, CDS).values()
    assert bool(cluster.typed_extension_protocol_options) == http2


def test_localities_weigh_their_ready_endpoints_and_no_address_repeats(world):
    world.node("web")
    world.pod("a", "web")
    world.pod("b", "web", ips=["10.0.0.2", "2001:db8::2"])
    world.pod("c", "web", node="node-2")
    world.pod("same-address", "web", "10.0.0.1", node="node-2")
    world.pod("nowhere", "web", node="unknown")
    world.pod("unready", "web", ready=False)
    world.pod("leaving", "web", terminating=True)
    groups = messages(world, EDS)[WEB].endpoints
    assert [
        (g.locality.zone, g.load_balancing_weight.value, len(g.lb_endpoints)) for g in groups
    ] == [
        ("", 1, 1),
        ("a", 2, 2),
        ("b", 1, 1),
    ]
    assert groups[0].HasField("locality")
    [second] = groups[1].lb_endpoints[1].endpoint.additional_addresses
    assert second.address.socket_address.address == "2001:db8::2"


def test_a_service_without_a_selector_is_served_from_its_slices(world):
    world.service("web", selector=None)
    for family, ip in (("IPv6", "2001:db8::1"), ("IPv4", "10.1.0.1"), ("FQDN", "example.com")):
        metadata = {"name": family, "labels": {"kubernetes.io/service-name": "web"}}
        body = {
            "metadata": metadata,
            "addressType": family,
            "ports": [{"name": "http", "port": 9000, "protocol": "TCP"}],
            "endpoints": [{"addresses": [ip], "targetRef": {"uid": "one"}}],
        }
        world.slices.put(parse_slice(served(body)))
    assert list(map(addresses, messages(world, EDS).values())) == [["10.1.0.1:9000"]]


def test_the_sources_of_a_shared_name_are_merged_port_by_port(world):
    world.node("blue", SHARED, listeners=listeners(80))
    world.node("green", SHARED, listeners=listeners(80, 81))
    world.pod("blue-0", "blue")
    world.pod("green-0", "green")
    found = messages(world, EDS)
    assert addresses(found["shared.apps.internal:80"]) == ["10.0.0.1:80", "10.0.0.2:80"]
    assert addresses(found["shared.apps.internal:81"]) == ["10.0.0.2:81"]
    shared = {
        name: ([port.number for port in each.ports], [e.address for e in each.endpoints])
        for name, each in entries(world).items()
        if each.hosts == ["shared.apps.internal"]
    }
    assert shared == {
        "shop/shared.apps.internal": ([80, 81], ["10.0.0.2"]),
        "shop/shared.apps.internal.80": ([80], ["10.0.0.1"]),
    }


def test_istio_is_sent_nothing_that_it_has_or_would_skip(world):
    world.service("web")
    world.node("named", listeners=listeners("http"))
    world.node("web", SHARED | {"serviceName": "under_score"}, listeners=listeners("http", 80))
    [(name, entry)] = entries(world).items()
    assert (name, [port.number for port in entry.ports]) == ("shop/web.shop.vn.cluster.local", [80])


@pytest.mark.parametrize("url", [EDS, "networking.istio.io/v1/ServiceEntry"])
def test_the_endpoints_of_a_source_are_built_once_for_all_its_names(url):
    def cost(count):
        world = World()
        hostnames = [f"h{n}.apps.internal" for n in range(count)]
        world.node("web", listeners=listeners(80, 81, 82), hostnames=hostnames)
        for n in range(200):
            world.pod(f"web-{n}", "web")
        world.settle()
        lines = lines_run(lambda: bodies(world, url))
        before = bodies(world, url)
        world.pod("web-0", "web", ready=False)
        assert all(body != before[name] for name, body in bodies(world, url).items())
        return lines

    assert cost(32) < 1.5 * cost(1)


def test_ports_past_the_limit_are_left_out_and_that_service_alone_is_told(world):
    world.service("web", ports=[{"name": f"p{n}", "port": n} for n in range(1, 1003)])
    world.service("full", ports=[{"name": f"p{n}", "port": n} for n in range(1, 1001)])
    assert set(bodies(world, CDS)) == {
        f"{name}.shop.svc.cluster.local:{n}" for name in ("web", "full") for n in range(1, 1001)
    }
    assert conditions(world) == [("web", "NamesGranted", False, "TooManyPorts")]


@pytest.mark.parametrize(
    ("port", "sent_as"),
    [
        ({"name": "postgres", "protocol": "tcp"}, None),
        ({"name": "httpsish", "protocol": "tcp"}, None),
        ({"name": "https", "protocol": "tcp"}, "HTTPS"),
        ({"name": "tls-db", "protocol": "tcp"}, "TLS"),
        ({"name": "https", "protocol": "http"}, "HTTP"),
        ({"name": "api", "appProtocol": "HTTPS"}, "HTTPS"),
        ({"name": "api", "appProtocol": "kubernetes.io/wss"}, "HTTPS"),
        ({"name": "https", "appProtocol": "mysql"}, None),
    ],
)
def test_istio_is_sent_no_port_that_would_capture_other_traffic(world, port, sent_as):
    if "protocol" in port:
        mapping = {"port": 443, "protocol": port["protocol"]}
        world.node("web", listeners=[{"name": port["name"], "portMapping": mapping}])
    else:
        named = {"cloud-map": "apps.internal/web"}
        world.service("web", ports=[{"port": 443, **port}], annotations=named)
    world.service("unnamed", ports=[{"port": 5432}])
    sent = [each.protocol for entry in entries(world).values() for each in entry.ports]
    told = [each for each in conditions(world) if each[1] == "SentToIstio"]
    assert (sent, told) == (
        ([sent_as], []) if sent_as else ([], [("web", "SentToIstio", False, "PlainTcpPort")])
    )


def test_istio_is_told_each_pod_s_identity_and_whether_it_has_a_sidecar():
    world = World(istio_trust_domain="mesh.example")
    for namespace in ("shop", "bank"):
        world.node("web", SHARED, namespace=namespace, uid=namespace)
    world.pod("plain", "web", serviceAccountName="web")
    world.pod("twin", "web", serviceAccountName="web")
    meshed = {"app": "web", "security.istio.io/tlsMode": "istio"}
    world.catalog.put_pod(
        records.pod("meshed", meshed, ips=["10.0.1.1"], namespace="bank", serviceAccountName="api")
    )
    entry = entries(world)["bank/shared.apps.internal"]
    modes = [each.labels["security.istio.io/tlsMode"] for each in entry.endpoints]
    assert modes == ["disabled", "disabled", "istio"]
    bank, shop = "spiffe://mesh.example/ns/bank/sa/api", "spiffe://mesh.example/ns/shop/sa/web"
    assert entry.subject_alt_names == [bank, shop]

    world.catalog.drop_pod("twin")
    world.catalog.drop_pod("meshed")
    assert entries(world)["bank/shared.apps.internal"].subject_alt_names == [shop]


def test_a_name_can_be_written_as_the_search_path_allows_unless_a_zone_has_that_form():
    world = World(dns_zone=["apps.internal", "local"])
    world.service("web")
    world.node("web", hostnames=["www.apps.internal"])
    world.service("db", namespace="local", ports=[{"port": 5432}])
    service = [
        "web.shop",
        "web.shop.svc",
        "web.shop.svc.cluster.local",
        "web.shop.svc.cluster.local.",
    ]
    node = ["web.shop.vn", "web.shop.vn.cluster.local", "web.shop.vn.cluster.local."]
    expected = {
        *service,
        *(f"{each}:80" for each in service),
        *(f"{each}:8080" for each in (*node, "www.apps.internal", "www.apps.internal.")),
        *(f"db.local.svc{rest}:5432" for rest in ("", ".cluster.local", ".cluster.local.")),
    }
    assert {name: each.name for name, each in messages(world, LDS).items()} == {
        name: name for name in expected
    }
    for name in ("web", "db"):
        home = {"namespace": "local"} if name == "db" else {}
        parents = routes.parent(name), routes.parent(name, "VirtualNode")
        world.route(routes.http_route([], *parents, name=name), **home)
    domains = [d for host in messages(world, RDS)["outbound"].virtual_hosts for d in host.domains]
    assert sorted(domains) == sorted({"*", *expected})
