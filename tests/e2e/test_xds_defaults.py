"""What callers get with no route: from both of the printed Envoy bootstraps, and from gRPC."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from rollcall.sandbox.processes import free_ports
from rollcall.wire import peering
from tests.harness.certificates import Authority
from tests.harness.traffic import (
    GRPC,
    HTTP,
    LISTENERS,
    SERVICE_PORTS,
    Envoy,
    GrpcChannel,
)
from tests.harness.waiting import eventually
from tests.harness.xds import Client, channel, request

PORT, EXTRA_PORT = free_ports(2)
MANY = 1100  # past the default circuit breakers


@pytest.fixture
def server(any_operator):
    any_operator.ensure(f"--xds-listen=127.0.0.1:{PORT}", "--dns-zone=internal")
    any_operator.wait_until_ready()
    return any_operator


def both_envoys(cluster, own):
    return [own(Envoy(cluster, f"envoy{flag}", flag)) for flag in ("--rds", "--no-rds")]


def upgraded(envoy, target):
    """Open a WebSocket, and return the status and what comes back through it."""
    host, port = envoy.proxy.split(":")
    with socket.create_connection((host, port), timeout=30) as connection:
        asked = f"GET / HTTP/1.1\r\nHost: {target}\r\nConnection: upgrade\r\nUpgrade: websocket"
        connection.sendall(f"{asked}\r\n\r\n".encode())
        reader = connection.makefile("rb")
        status, *_ = list(iter(reader.readline, b"\r\n"))
        connection.sendall(b"hello\n")
        return status.split()[1], reader.readline()


def as_the_release_printed_it(text):
    """The release's listener differs from today's in these ways, and the rest is the same."""
    bootstrap = json.loads(text)
    [chain] = bootstrap["static_resources"]["listeners"][0]["filter_chains"]
    new = chain["filters"][0]["typed_config"]
    route = {"match": {"prefix": "/"}, "route": {"cluster_header": ":authority"}}
    new["route_config"]["virtual_hosts"] = [{"name": "all", "domains": ["*"], "routes": [route]}]
    kept = {key: new[key] for key in ("@type", "stat_prefix", "route_config")}
    chain["filters"][0]["typed_config"] = kept | {"http_filters": new["http_filters"][1:]}
    return json.dumps(bootstrap)


def test_callers_get_what_they_would_without_a_proxy(space, cluster, server, own, start_pod):
    hostname = f"{space.name}.internal"  # which looks like a Service in the namespace `internal`
    space.service({}, ports=SERVICE_PORTS)
    space.backend(listeners=LISTENERS, hostnames=[hostname])
    backend, web = start_pod("web-0"), f"web.{space.name}"
    eventually(lambda: space.status().get("readyPods"), 1)
    envoys, proxyless = both_envoys(cluster, own), own(GrpcChannel(cluster, "grpc"))
    old = own(Envoy(cluster, "envoy-old", edit=as_the_release_printed_it))
    whole = f"{web}.svc.cluster.local"
    # These last for the whole test. The old bootstrap's starts last, and shows when 15 s are up.
    held = {"metadata": [("x-hold", "1")]}
    lasting = []
    for each in (*envoys, old):
        stub = own(each.channel(f"{whole}:9090")).unary_stream("/test.Test/Who")
        lasting.append(stub(b"", **held))
        eventually(lambda: len(backend.held), len(lasting))

    names = [whole, f"{whole}:80", f"{whole}.", whole.upper(), web, f"{web}:80", f"{web}.svc"]
    names += [f"{web}.vn:{HTTP}", f"{hostname}:{HTTP}"]
    for envoy in envoys:
        assert {name: envoy.call(name) for name in names} == dict.fromkeys(names, "web-0")
        assert [envoy.call(name) for name in ("web", f"{web}:81")] == ["HTTP 503"] * 2
        assert envoy.call(web, headers={"x-rollcall-cluster": "rollcall"}) == "web-0"
        assert upgraded(envoy, web) == (b"101", b"hello\n")
    assert "x-rollcall-cluster" not in backend.requests[-1].headers
    assert old.call_grpc(f"{whole}:9090") == "web-0"
    for name in (f"{web}:9090", f"{web}.svc:9090", f"{whole}.:9090", f"{web}.vn:{GRPC}"):
        assert proxyless.call(name) == "web-0"

    with ThreadPoolExecutor(1) as pool:
        at_once = pool.submit(proxyless.call, f"{web}:9090", headers={"x-hold": "1"}, count=MANY)
        stub = own(envoys[0].channel(f"{web}:9090")).unary_unary("/test.Test/Who")
        calls = [stub.future(b"", **held) for _ in range(MANY)]
        eventually(lambda: len(backend.held), len(lasting) + 2 * MANY)
        assert lasting.pop().code() == grpc.StatusCode.UNAVAILABLE
        backend.release.set()
    assert (at_once.result(), {each.result() for each in calls}) == ("web-0", {b"web-0"})
    assert [list(each) for each in lasting] == [[b"web-0"]] * 2


def test_a_pod_that_dies_before_it_is_withdrawn_fails_no_request(
    space, cluster, server, own, start_pod
):
    space.backend(listeners=LISTENERS)
    start_pod("alive", node="node-1")
    dead = start_pod("dead", node="node-2")
    eventually(lambda: space.status().get("readyPods"), 2)
    envoys, proxyless = both_envoys(cluster, own), own(GrpcChannel(cluster, "grpc"))
    web = f"web.{space.name}.vn"
    eventually(lambda: proxyless.call(f"{web}:{GRPC}", count=10), "alive,dead")
    dead.close()

    for envoy in envoys:
        assert {envoy.call(f"{web}:{HTTP}", method="POST") for _ in range(20)} == {"alive"}
        assert envoy.stat(r"upstream_rq_retry_success$") > 0
        # What a backend has answered is never tried again.
        assert (
            envoy.call(f"{web}:{HTTP}", headers={"x-fail": "1", "x-id": envoy.name}) == "HTTP 503"
        )
    assert proxyless.call(f"{web}:{GRPC}", count=20) == "alive"


def test_the_extra_listener_takes_clients_with_no_certificate_and_has_no_exports(
    space, cluster, any_operator, own, start_pod, tmp_path
):
    authority = Authority(tmp_path)
    server, peer = authority.issue("server"), authority.issue("peer")
    any_operator.restart(
        f"--xds-listen=127.0.0.1:{PORT}",
        *server.flags(),
        f"--xds-extra-listen=127.0.0.1:{EXTRA_PORT}",
        f"--xds-extra-tls-cert={server.cert}",
        f"--xds-extra-tls-key={server.key}",
        "--xds-max-streams=2",
    )
    space.backend(listeners=LISTENERS, export="true")
    start_pod("web-0")
    eventually(lambda: space.status().get("readyPods"), 1)
    proxyless = own(GrpcChannel(cluster, "grpc", "--extra", f"--ca={server.ca}"))
    assert proxyless.call(f"web.{space.name}.vn:{GRPC}") == "web-0"

    def exports(port, *identity):
        answer = own(Client(channel(port, server.ca, *identity))).ask(request(peering.TYPE_URL))
        return answer.code().name if isinstance(answer, grpc.RpcError) else bool(answer.resources)

    assert [exports(EXTRA_PORT), exports(EXTRA_PORT)] == [False, "RESOURCE_EXHAUSTED"]
    assert [exports(PORT), exports(PORT, peer)] == ["UNAVAILABLE", True]
