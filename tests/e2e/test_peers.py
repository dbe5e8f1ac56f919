"""Two real control planes, joined by mutual TLS."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from rollcall.model.bodies import SERVICE
from rollcall.sandbox.processes import free_ports
from rollcall.wire.peering import ADS, MAX_MESSAGE_BYTES
from tests.harness.certificates import Authority
from tests.harness.dns import ask, gist
from tests.harness.operator import STATE_NAMESPACE, Operator
from tests.harness.peers import peered, two_sides
from tests.harness.proxy import Proxy, refusal
from tests.harness.traffic import HTTP, Backend, Envoy
from tests.harness.waiting import eventually

EXPORT = {"export": "true"}
MERGED = {"of": SERVICE, "kind": "ExportMerged"}


@pytest.fixture(scope="module")
def sides(cluster, tmp_path_factory):
    with two_sides(cluster, tmp_path_factory.mktemp("west")) as sides:
        yield sides


@pytest.fixture
def both(sides, space, any_operator):
    with peered(sides, space, any_operator):
        yield sides


def slice_addresses(space, service="front"):
    endpoints = (e for each in space.slices(service) for e in each["endpoints"] or ())
    return sorted(each["addresses"][0] for each in endpoints)


def export_from_both(east, west):
    """Returns the two pods' addresses, once the east has them in DNS and in slices."""
    ips = ["198.19.9.1", "198.19.9.2"]
    for side, ip in zip((east, west), ips, strict=True):
        side.space.pod("web-0", sandbox={"ips": ip})
        side.space.service(EXPORT)
    east.space.service({"backends": "clusterset/web"}, "front", selector=None)
    eventually(lambda: slice_addresses(east.space), ips)
    eventually(east.resolve, ips)
    return ips


def test_merged_in_dns_and_envoy_through_readiness_failover_and_a_partition(both):
    east, west = both
    ips = {"east": "127.19.0.1", "west": "127.19.0.2"}
    name = f"web.{east.space.name}.svc.clusterset.local"
    with contextlib.ExitStack() as stack:
        for side in both:
            stack.enter_context(contextlib.closing(Backend(side.name, ips[side.name])))
            side.space.pod(
                "web-0", sandbox={"ips": ips[side.name]}, hostname="one", subdomain="web"
            )
            side.space.service(EXPORT, ports=[{"name": "http", "port": 80, "targetPort": HTTP}])
        for side in both:
            eventually(side.resolve, sorted(ips.values()))
            side.space.wait_for("Synced", **MERGED)
        assert gist(ask(east.dns, f"one.west.{name}")) == ("NOERROR", [ips["west"]])
        assert gist(ask(east.dns, f"west.{name}"))[1] == []
        assert gist(ask(east.dns, f"_http._tcp.{name}", "SRV"))[1] == [
            f"{HTTP} one.{each}.{name}." for each in ips
        ]
        envoy = stack.enter_context(
            contextlib.closing(Envoy(east.cluster, "envoy", *east.tls.flags("--")))
        )

        def answerers():
            return {envoy.call(f"{name}:80") for _ in range(10)}

        assert answerers() == {"east"}

        east.space.tell("web-0", unready="true")
        eventually(west.resolve, [ips["west"]])
        eventually(answerers, {"west"})

        west.balancer.flowing = False
        eventually(lambda: gist(ask(east.dns, name))[0], "NXDOMAIN")
        eventually(answerers, {"HTTP 503"})
        assert east.peer()["state"] == "Expired"

        west.balancer.flowing = True
        eventually(answerers, {"west"})
        east.space.tell("web-0", unready="false")
        eventually(answerers, {"east"})
        assert envoy.rejections() == 0
    assert re.search(r"west +\S+ +Live +\d +1 +1", east.cluster.rollcall("status").stdout)


def test_the_older_export_keeps_a_name_whose_ports_differ(both):
    east, west = both
    ips = {
        side: side.space.pod("web-0", sandbox={"ips": f"198.19.9.{n}"})
        for n, side in enumerate(both, 1)
    }
    west.space.service({}, ports=[{"name": "http", "port": 81}])  # the older Service
    east.space.service(EXPORT)
    east.space.wait_for("Synced", of=SERVICE, kind="Exported")

    west.space.annotate_service(EXPORT)

    assert "east exported this name first" in west.space.wait_for("PortConflict", **MERGED)
    assert east.resolve() == west.resolve() == [ips[east]]
    east.space.annotate_service({"export": "false"})
    west.space.wait_for("Synced", **MERGED)
    eventually(east.resolve, [ips[west]])


def test_draining_withdraws_at_once_and_restarts_nothing(both):
    east, west = both
    ips = export_from_both(east, west)

    west.cluster.install("--set=exports.draining=true")
    eventually(lambda: slice_addresses(east.space), ips[:1])
    assert (east.peer()["state"], west.resolve()) == ("Draining", ips)

    west.cluster.kubectl("-n", STATE_NAMESPACE, "delete", "configmap", "rollcall-draining")
    eventually(east.resolve, ips)


def test_only_the_endpoint_whose_address_is_outside_the_ranges_is_left_out(both):
    east, west = both
    ips = export_from_both(east, west)
    slices = {"name": "front", "of": SERVICE, "kind": "EndpointSlicesSynced"}

    def left_out():
        labels = {"part": "endpoint", "reason": "AddressRefused"}
        return east.operator.metric("rollcall_peer_left_out", **labels)

    west.space.pod("stray", sandbox={"ips": "198.18.9.9"})
    eventually(left_out, 1)
    ips.append(west.space.pod("web-1", sandbox={"ips": "198.19.9.3"}))

    eventually(east.resolve, ips)
    eventually(lambda: slice_addresses(east.space), ips)
    assert east.operator.metric("rollcall_peer_refusals_total", reason="AddressRefused")
    peer = east.peer()
    assert (peer["state"], peer["leftOutEndpoints"], peer["leftOutExports"]) == ("Live", 1, 0)
    condition = east.space.wait_for("AddressRefused", **slices)
    for report in (peer["problem"], condition, east.operator.log()):
        assert "'198.18.9.9' is outside the ranges" in report

    west.space.kill("stray")
    eventually(left_out, 0)
    east.space.wait_for("Synced", **slices)


def test_no_restart_withdraws_anything_and_a_stale_replica_is_left_for_another(both):
    (east, west), [second_port] = both, free_ports(1)
    ips = export_from_both(east, west)
    versions = [each["metadata"]["resourceVersion"] for each in east.space.slices("front")]
    second = Operator(west.cluster, "second")
    with contextlib.closing(Proxy(west.cluster.sandbox.control_plane)) as proxy:
        user = {"token": west.cluster.operator_token}
        kubeconfig = str(west.cluster.kubeconfig("proxied", user, proxy.url))
        second.launch(*west.flags(east, xds=second_port), KUBECONFIG=kubeconfig)
        second.wait_until_ready()
        west.balancer.ports = [second_port]
        west.operator.kill()
        eventually(lambda: second.metric("rollcall_xds_streams"), 1)

        west.balancer.ports = []
        east.operator.restart(*east.flags(west), "--peer-lease=35s")
        east.operator.wait_until_ready()
        east.operator.wait_a_while()
        assert gist(ask(east.dns, f"only.{east.space.name}.svc.clusterset.local"))[0] == "SERVFAIL"
        west.balancer.ports = [second_port]
        eventually(east.resolve, ips)

        proxy.intercept = lambda request: refusal(503)
        proxy.cut()
        eventually(lambda: east.operator.metric("rollcall_peer_stale"), 1)
        assert [e["metadata"]["resourceVersion"] for e in east.space.slices("front")] == versions
        west.space.kill("web-0")
        west.operator.launch(*west.flags(east))
        west.balancer.ports = [second_port, west.xds]
        eventually(lambda: slice_addresses(east.space), ips[:1])
        assert east.peer()["state"] == "Live"
        second.kill(free_lease=False)


def test_the_cluster_s_own_pods_are_followed_while_a_peer_is_unknown(both):
    east, west = both
    ips = export_from_both(east, west)

    west.balancer.ports = []
    east.operator.kill()
    east.space.kill("web-0")
    successor = east.space.pod("web-1", sandbox={"ips": "198.19.9.3"})
    east.operator.launch(*east.flags(west), "--peer-lease=10m")

    eventually(lambda: slice_addresses(east.space), [ips[1], successor])
    assert east.peer()["state"] == "Unknown"


def test_impostors_and_oversized_messages_are_refused(both, tmp_path):
    east, west = both
    ips = export_from_both(east, west)

    def serve(issued, response):
        """Something at the west's address that is not the west."""

        def answer(requests, _):
            reached.append(issued)
            yield response

        method = {"DeltaAggregatedResources": grpc.stream_stream_rpc_method_handler(answer)}
        server = grpc.server(
            ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(ADS, method)]
        )
        pair = issued.key.read_bytes(), issued.cert.read_bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        server.start()
        stack.callback(server.stop, None)
        west.balancer.ports = [port]

    def problem():
        return east.peer()["problem"] or ""

    reached = []
    with contextlib.ExitStack() as stack:
        serve(west.authority.issue("north", "north"), b"")
        west.operator.kill()
        eventually(lambda: re.search("[Hh]ostname|[Pp]eer name", problem()))
        serve(Authority(tmp_path).issue("west", "west"), b"")
        eventually(lambda: "Tls handshake failed" in problem())
        assert not reached

        for reason, response in {
            "Oversized": bytes(MAX_MESSAGE_BYTES + 1),
            "InvalidMessage": b"\xff",
        }.items():
            serve(west.tls, response)
            eventually(
                lambda reason=reason: east.operator.metric(
                    "rollcall_peer_refusals_total", reason=reason
                )
            )
        eventually(east.resolve, ips[:1])
