"""xDS, with real Envoy and real grpcio in front of real backends."""

import json
import re
import time
from functools import partial

import pytest
import requests
from aiohttp import web
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from rollcall.model.bodies import LEASE, POD, VIRTUAL_NODE
from rollcall.model.leases import FLAGS_ANNOTATION
from rollcall.sandbox.processes import free_ports
from tests.harness.certificates import Authority
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.relay import Relay
from tests.harness.traffic import (
    GRPC,
    HTTP,
    LISTENERS,
    Envoy,
    GrpcChannel,
    steady_traffic,
    wait_for_answers,
)
from tests.harness.waiting import eventually
from tests.harness.xds import CDS, Client, channel, request

PORT, STANDBY_PORT = free_ports(2)
ISTIO_KINDS = """
    core/v1alpha1/MeshConfig extensions.istio.io/v1alpha1/WasmPlugin
    networking.istio.io/v1/DestinationRule networking.istio.io/v1alpha3/EnvoyFilter
    networking.istio.io/v1/Gateway networking.istio.io/v1beta1/ProxyConfig
    networking.istio.io/v1/Sidecar networking.istio.io/v1/VirtualService
    networking.istio.io/v1/WorkloadEntry networking.istio.io/v1/WorkloadGroup
    security.istio.io/v1/AuthorizationPolicy security.istio.io/v1/PeerAuthentication
    security.istio.io/v1/RequestAuthentication telemetry.istio.io/v1/Telemetry
"""


@pytest.fixture
def server(any_operator):
    any_operator.ensure(f"--xds-listen=127.0.0.1:{PORT}")
    any_operator.wait_until_ready()
    return any_operator


def three_clients(cluster, space, own, *options):
    """Two Envoys and a gRPC channel, and for each a function that calls a VirtualNode."""
    clients = [
        own(Envoy(cluster, "envoy-sotw", "--no-delta", *options)),
        own(Envoy(cluster, "envoy-delta", "-n", space.name, *options)),
        own(GrpcChannel(cluster, "grpc", *options)),
    ]

    def call(client, port, name="web"):
        return client.call(f"{name}.{space.name}.vn.cluster.local:{port}")

    return clients, [partial(call, *pair) for pair in zip(clients, (HTTP, HTTP, GRPC), strict=True)]


def test_envoy_and_grpc_lose_no_request_in_a_rolling_replacement(
    space, cluster, server, own, start_pod
):
    space.backend(listeners=LISTENERS)
    old = {f"old-{n}": start_pod(f"old-{n}", node=f"node-{n}") for n in (1, 2)}
    space.pod("never-ready", sandbox={"ips": "loopback", "unready": "true"})
    eventually(lambda: space.status().get("readyPods"), 2)
    clients, calls = three_clients(cluster, space, own)
    serving = set(old)

    with steady_traffic(*calls) as answers:
        wait_for_answers(answers, *serving)
        for number, (name, backend) in enumerate(old.items(), 1):
            start_pod(f"new-{number}", node=f"node-{number}")
            space.delete(POD, name)
            serving ^= {name, f"new-{number}"}
            wait_for_answers(answers, *serving)
            backend.close()
            space.kill(name)

    assert [set(each) for each in answers] == [{*old, *serving}] * 3
    assert clients[0].call_grpc(f"web.{space.name}.vn.cluster.local:{GRPC}") in serving
    assert [each.rejections() for each in clients[:2]] == [0, 0]
    assert server.metric("rollcall_xds_nacks_total") == 0
    assert all(f".{space.name}." in name for name in clients[1].clusters())
    assert "kubernetes.default.svc.cluster.local:443" in clients[0].clusters()
    assert clients[0].call("rollcall") == "HTTP 503"
    listed = cluster.rollcall("xds", "clients").stdout
    assert re.search(r"envoy-delta +\S+ +delta +2 CDS, 2 EDS", listed)
    assert re.search(r"grpc +\S+ +sotw +1 CDS, 1 EDS, 1 LDS, 1 RDS", listed)


def test_istiod_s_way_of_asking_gets_valid_service_entries(space, server, own):
    def fields(data):
        """By number, so that nothing rests on Rollcall's own copy of Istio's protos."""
        found = {}
        for each in UnknownFieldSet(Empty.FromString(data)):
            found.setdefault(each.field_number, []).append(each.data)
        return found

    def entries(response):
        assert {each.type_url for each in response.resources} <= {
            "type.googleapis.com/istio.mcp.v1alpha1.Resource"
        }
        found = {}
        for resource in (fields(each.value) for each in response.resources):
            metadata, body = fields(resource[1][0]), fields(resource[2][0])
            assert body[1] == [b"type.googleapis.com/istio.networking.v1alpha3.ServiceEntry"]
            assert fields(metadata[2][0])[1][0] > time.time() + 100 * 365 * 86400
            found[metadata[1][0].decode()] = metadata[3][0], fields(body[2][0])
        return {name: each for name, each in found.items() if name.startswith(f"{space.name}/")}

    space.service({})
    space.backend(listeners=[*LISTENERS, {"portMapping": {"port": "admin", "protocol": "http"}}])
    ip = space.pod("web-0", node="node-2")
    eventually(lambda: space.status().get("readyPods"), 1)
    host = f"web.{space.name}.vn.cluster.local"
    istiod = own(Client(channel(PORT)))
    as_istiod = {
        "node": {"id": "sidecar~10.0.0.1~istiod.istio-system~istio-system.svc.cluster.local"}
    }
    ours = [f"networking.istio.io/{version}/ServiceEntry" for version in ("v1alpha3", "v1")]

    for url in (*ISTIO_KINDS.split(), *ours):
        istiod.send(request(url, response_nonce="2026-12-25 12:00:00 +0000 UTC", **as_istiod))
    responses = {each.type_url: each for each in (istiod.receive() for _ in range(16))}

    assert {url for url, each in responses.items() if each.resources} == set(ours)
    assert entries(responses[ours[0]]) == entries(responses[ours[1]])
    [(name, (version, entry))] = entries(responses[ours[1]]).items()
    assert (name, entry[1], entry[4], entry[5]) == (
        f"{space.name}/{host}",
        [host.encode()],
        [1],
        [1],
    )
    assert list(map(fields, entry[3])) == [
        {1: [HTTP], 2: [b"HTTP"], 3: [b"http-%d" % HTTP]},
        {1: [GRPC], 2: [b"GRPC"], 3: [b"grpc-%d" % GRPC]},
    ]
    [workload] = map(fields, entry[6])
    assert (workload[1], workload[5], workload[7]) == (
        [ip.encode()],
        [b"us-east-1/us-east-1b"],
        [b"default"],
    )
    assert list(map(fields, workload[3])) == [
        {1: [b"app"], 2: [b"web"]},
        {1: [b"security.istio.io/tlsMode"], 2: [b"disabled"]},
    ]
    assert entry[8] == [f"spiffe://cluster.local/ns/{space.name}/sa/default".encode()]
    assert {1: [b"http-%d" % HTTP], 2: [HTTP]} in map(fields, workload[2])
    assert "the port admin" in space.wait_for("NamedPort", kind="SentToIstio")
    space.wait_for("Synced")

    istiod.send(request(ours[1], response_nonce=responses[ours[1]].nonce))
    space.kill("web-0")
    new_version, emptied = entries(response := istiod.receive())[name]
    assert (new_version != version, 6 in emptied) == (True, False)
    istiod.send(request(ours[1], response_nonce=response.nonce))
    space.delete(VIRTUAL_NODE, "web")
    assert entries(istiod.receive()) == {}


def test_clients_shows_a_nack_and_asks_each_pod_through_the_api_server(
    space, cluster, server, own, proxy
):
    space.backend()
    space.wait_for("Synced")
    client, node = own(Client(channel(PORT))), {"id": "picky\x1b[2J"}
    nonce = client.ask(request(CDS, node=node)).nonce
    client.send(request(CDS, response_nonce=nonce, error_detail={"message": "[red]bad\ncluster"}))
    eventually(lambda: server.metric("rollcall_xds_nacks_total", type="CDS"), 1)

    shown = cluster.rollcall("xds", "clients", node["id"], f"--admin={server.url[7:]}").stdout
    assert re.search(r"CDS \(Rejected\).*Rejected CDS at \S+: \[red\]bad cluster", shown, re.DOTALL)
    assert f"web.{space.name}.vn.cluster.local:8080" in shown
    assert "\x1b" not in shown

    def as_a_pod(asked):
        """The sandbox's pods run nothing, so the operator stands in for each."""
        if asked.path.endswith(":8080/proxy/xds/clients"):
            return web.json_response(report)
        if asked.path.endswith("/leases"):
            return web.json_response({"items": [lease], "metadata": {"resourceVersion": "1"}})
        return None

    report = requests.get(f"{server.url}/xds/clients", timeout=10).json()
    lease = cluster.api.get(LEASE.path(STATE_NAMESPACE, "rollcall"))
    lease["metadata"]["annotations"][FLAGS_ANNOTATION] = (
        '{"admin_listen": ":8080", "xds_listen": ":1"}'
    )
    proxy.intercept = as_a_pod
    found = json.loads(
        cluster.rollcall("xds", "clients", "-ojson", KUBECONFIG=proxy.kubeconfig).stdout
    )
    pods = {each["metadata"]["name"] for each in cluster.api.list(POD.path(STATE_NAMESPACE))}
    assert {each["replica"] for each in found} == pods
    assert cluster.rollcall("xds", "clients", "--admin=127.0.0.1:1").returncode == 1


def test_over_mutual_tls_clients_outlive_their_replica_and_drop_what_went_meanwhile(
    space, cluster, any_operator, standby, own, start_pod, tmp_path
):
    authority = Authority(tmp_path)
    tls, client_tls = authority.issue("server").flags(), authority.issue("client").flags("--")
    any_operator.restart(f"--xds-listen=127.0.0.1:{PORT}", *tls)
    standby.launch(f"--xds-listen=127.0.0.1:{STANDBY_PORT}", *tls)
    for name, app in (("stays", "web"), ("goes", "web"), ("doomed-0", "doomed")):
        start_pod(name, app)
    for name, pods in {"web": 2, "doomed": 1}.items():
        space.backend(name, labels={"app": name}, listeners=LISTENERS)
        eventually(lambda name=name: space.status(name).get("readyPods"), pods)
    assert "give --ca, --cert" in cluster.rollcall("xds", "bootstrap", "grpc").stderr
    service = own(Relay(PORT))
    clients, calls = three_clients(cluster, space, own, f"--server={service.address}", *client_tls)
    assert [call("doomed") for call in calls] == ["doomed-0"] * 3
    standby.wait_until_ready()

    with steady_traffic(*calls) as answers:
        wait_for_answers(answers, "stays", "goes")
        any_operator.kill()
        space.delete(VIRTUAL_NODE, "doomed")
        space.delete(POD, "goes")
        start_pod("comes")
        service.ports = [STANDBY_PORT]
        wait_for_answers(answers, "stays", "comes")

    assert [set(each) for each in answers] == [{"stays", "goes", "comes"}] * 3
    eventually(partial(calls[2], "doomed"), "UNAVAILABLE")
    for envoy in clients[:2]:
        eventually(lambda envoy=envoy: not any("doomed" in name for name in envoy.clusters()))
        assert envoy.rejections() == 0
    assert standby.metric("rollcall_xds_nacks_total") == 0
