"""The DNS server, beside real CoreDNS and behind it."""

import os
import re
import signal
import socket
from pathlib import Path

import dns.flags
import dns.message
import dns.query
import dns.reversename
import pytest

from rollcall.model.bodies import ENDPOINT_SLICE, NODE, POD, VIRTUAL_NODE, Kind
from rollcall.model.slices import SERVICE_NAME
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.programs import install
from rollcall.serve.dns.worker import MAX_CONNECTIONS
from tests.harness import bodies
from tests.harness.cluster import ROOT
from tests.harness.dns import ask, gist
from tests.harness.proxy import refusal
from tests.harness.waiting import eventually

ZONES = [f"--dns-zone={zone}" for zone in ("apps.internal", "in-addr.arpa", "ip6.arpa")]


@pytest.fixture(scope="module")
def free_port():
    return free_ports(1)[0]


@pytest.fixture
def port(any_operator, free_port):
    any_operator.ensure(f"--dns-listen=127.0.0.1:{free_port}", *ZONES)
    any_operator.wait_until_ready()
    return free_port


@pytest.fixture
def coredns(cluster, tmp_path):
    def start(corefile):
        [port] = free_ports(1)
        corefile = corefile.replace(":53 ", f":{port} ").replace(
            "{\n", "{\n    bind 127.0.0.1\n", 1
        )
        (tmp_path / "Corefile").write_text(corefile)
        processes.start(
            "coredns", [install(["coredns"], print) / "bin/coredns", "-conf", tmp_path / "Corefile"]
        )
        processes.wait_for("CoreDNS", lambda: "CoreDNS-" in processes.log("coredns").read_text())
        return port

    processes = cluster.sandbox.processes
    yield start
    processes.stop("coredns")
    processes.log("coredns").unlink()


def test_every_record_form_and_negative_case_is_answered_as_coredns_answers(
    space, cluster, port, coredns
):
    dual = {"ipFamilyPolicy": "RequireDualStack"}
    ports = [
        {"name": "http", "port": 80, "targetPort": "http"},
        {"name": "dns", "port": 53, "protocol": "UDP"},
    ]
    named = space.pod("named", ports={"http": 8080}, hostname="one", subdomain="headless")
    plain = space.pod("plain", ports={"http": 9090})
    v6 = space.pod("v6", {"app": "v6"}, sandbox={"ips": "IPv6"})
    unready = space.pod("unready", {"app": "sick"}, sandbox={"unready": "true"})
    none = {"selector": {"app": "none"}}
    cluster_ips = space.service({}, "vip", ports=ports, **none, **dual)["spec"]["clusterIPs"]
    space.service({}, "unnamed", ports=[{"port": 80}], **none)
    space.service({}, "headless", clusterIP="None", ports=ports)
    space.service({}, "six", clusterIP="None", selector={"app": "v6"}, ipFamilies=["IPv6"])
    space.service({}, "empty", clusterIP="None", **none)
    space.service(
        {}, "eager", clusterIP="None", selector={"app": "sick"}, publishNotReadyAddresses=True
    )
    space.service({}, "manual", clusterIP="None", selector=None)
    subset = {
        "addresses": [{"ip": "198.19.10.1", "hostname": "db"}],
        "notReadyAddresses": [{"ip": "198.19.10.2"}],
        "ports": [{"name": "http", "port": 8080}],
    }
    space.create(
        Kind("Endpoints", "v1", "endpoints"), {"metadata": {"name": "manual"}, "subsets": [subset]}
    )
    suffix = f"{space.name}.svc.cluster.local"
    space.service({}, "alias", selector=None, type="ExternalName", externalName=f"vip.{suffix}")
    space.service({}, "outside", selector=None, type="ExternalName", externalName="example.com")
    kubeconfig = cluster.sandbox.control_plane.kubeconfig
    theirs = coredns(
        "cluster.local:53 in-addr.arpa:53 ip6.arpa:53 "
        f"{{\n kubernetes {{\n kubeconfig {kubeconfig} rollcall-sandbox\n }}\n}}"
    )

    hosts = [
        "vip",
        "VIP",
        "unnamed",
        "headless",
        "six",
        "empty",
        "eager",
        "manual",
        "missing",
        "alias",
    ]
    hosts += [
        "one.headless",
        f"{plain.replace('.', '-')}.headless",
        f"{v6.replace(':', '-')}.six",
        "db.manual",
        "nobody.headless",
    ]
    services = [
        "_http._tcp.vip",
        "_dns._udp.vip",
        "_http._udp.vip",
        "_none._tcp.vip",
        "_http._tcp.unnamed",
        "_http._tcp.headless",
        "_http._tcp.manual",
        "_http._tcp.empty",
    ]
    questions = [
        *((f"{host}.{suffix}", kind) for host in hosts for kind in ("A", "AAAA")),
        *((f"{each}.{suffix}", "SRV") for each in services),
        *(
            (dns.reversename.from_address(ip), "PTR")
            for ip in (*cluster_ips, named, plain, v6, unready, "198.19.10.1", "198.19.10.2")
        ),
        *(
            (name, "A")
            for name in (
                suffix,
                "svc.cluster.local",
                "cluster.local",
                "none.svc.cluster.local",
                "example.com",
            )
        ),
        (f"vip.{suffix}", "MX"),
        (f"outside.{suffix}", "CNAME"),
        ("dns-version.cluster.local", "TXT"),
    ]

    def answers(server):
        return {f"{name} {kind}": gist(ask(server, name, kind)) for name, kind in questions}

    eventually(
        lambda: (
            gist(ask(theirs, f"db.manual.{suffix}"))
            == gist(ask(port, f"db.manual.{suffix}"))
            != ("NXDOMAIN", [])
        )
    )
    eventually(
        lambda: {
            q: (a, ours[q])
            for ours in [answers(port)]
            for q, a in answers(theirs).items()
            if a != ours[q]
        },
        {},
        timeout=10,
    )
    assert sum(bool(found) for _, found in answers(port).values()) > 25


def test_a_virtual_node_follows_readiness_under_each_name_through_the_documented_stanza(
    space, port, coredns
):
    [stanza] = re.findall(r"```corefile\n(.*?)```", (ROOT / "docs/dns.md").read_text(), re.DOTALL)
    front = coredns(stanza.replace("10.96.0.53", f"127.0.0.1:{port}"))
    ips = {name: space.pod(name, {"app": name}) for name in ("blue", "red")}
    target = {"namespaceName": f"{space.name}.apps.internal", "serviceName": "shared"}
    listeners = [{"name": "http", "portMapping": {"port": 8080}}]
    for name in ips:
        space.virtual_node(
            name,
            labels={"app": name},
            cloud_map=target,
            listeners=listeners,
            hostnames=["web.apps.internal"],
        )
    own, shared = f"blue.{space.name}.vn.cluster.local", f"shared.{space.name}.apps.internal"

    assert "blue holds it" in space.wait_for("NameRefused", "red", kind="NamesGranted")
    eventually(lambda: gist(ask(front, shared)), ("NOERROR", sorted(ips.values())))
    for name in (own, "web.apps.internal"):
        assert gist(ask(front, name)) == ("NOERROR", [ips["blue"]])
    assert gist(ask(front, f"_http._tcp.{own}", "SRV"))[1] == [
        f"8080 {ips['blue'].replace('.', '-')}.{own}."
    ]

    space.tell("blue", unready="true")
    eventually(lambda: gist(ask(front, own)), ("NXDOMAIN", []))
    assert gist(ask(front, shared))[1] == [ips["red"]]
    space.delete(VIRTUAL_NODE, "blue")
    space.wait_for("Synced", "red", kind="NamesGranted")
    eventually(lambda: gist(ask(front, "web.apps.internal"))[1], [ips["red"]])


def test_1000_pods_come_truncated_over_udp_and_whole_over_tcp(space, port):
    space.backend()
    ready = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
    for number in range(1000):  # on no Node, which spares the scheduler and the kubelet
        space.create(POD, bodies.pod(f"web-{number}", node=None, schedulerName="none"))
        status = {"podIP": f"198.19.{100 + number // 250}.{number % 250}", "conditions": ready}
        space.patch(POD, f"web-{number}/status", status=status)
    name = f"web.{space.name}.vn.cluster.local"

    eventually(lambda: len(set(gist(ask(port, name, tcp=True))[1])), 1000)

    assert ask(port, name, use_edns=0).flags & dns.flags.TC
    assert not ask(port, name, tcp=True).flags & dns.flags.TC


def test_another_managers_slices_answer_for_a_service_with_no_selector(space, port):
    space.service({}, clusterIP="None", selector=None)
    endpoints = [
        {"addresses": ["198.19.10.3"]},
        {"addresses": ["198.19.10.4"], "conditions": {"ready": False}},
    ]
    metadata = {"name": "theirs", "labels": {SERVICE_NAME: "web"}}
    created = space.create(
        ENDPOINT_SLICE,
        ENDPOINT_SLICE.body(
            metadata,
            addressType="IPv4",
            endpoints=endpoints,
            ports=[{"name": "odd", "port": 70000}],
        ),
    )

    eventually(
        lambda: gist(ask(port, f"web.{space.name}.svc.cluster.local")), ("NOERROR", ["198.19.10.3"])
    )
    assert space.get(ENDPOINT_SLICE, "theirs") == created


def test_bad_clients_are_closed_and_disturb_nobody(any_operator, port):
    def connect():
        return socket.create_connection(("127.0.0.1", port), timeout=30)

    def version(**options):
        return gist(ask(port, "dns-version.cluster.local", "TXT", **options))[1]

    log = any_operator.log()
    hogs = [connect() for _ in range(MAX_CONNECTIONS)]
    slow, oversized, patient = connect(), connect(), connect()
    slow.sendall(b"\0\x20partial")
    oversized.sendall(b"\xff\xff")
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(5)
        for packet in (b"", b"x", b"id\0\0\0\1" + b"\xff" * 40):
            udp.sendto(packet, ("127.0.0.1", port))
        assert udp.recv(512) == b"id\x80\x01" + bytes(8)

    assert version() == version(tcp=True) == ['"1.1.0"']
    for _ in range(2):
        dns.query.send_tcp(patient, dns.message.make_query("cluster.local", "SOA"))
    assert all(dns.query.receive_tcp(patient)[0].answer for _ in range(2))
    assert hogs[0].recv(1) == oversized.recv(1) == b""
    assert version(tcp=True), "the others were closed for being in excess, not for being slow"
    assert slow.recv(1) == hogs[-1].recv(1) == b""
    for each in (*hogs, slow, oversized, patient):
        each.close()
    assert "WARNING" not in any_operator.log().removeprefix(log)
    assert any_operator.metric("rollcall_dns_responses_total", rcode="FORMERR") == 1


def test_a_standby_answers_over_ipv6_with_servfail_until_synced_and_exits_if_its_worker_dies(
    operator, standby, proxy
):
    [port] = free_ports(1)
    listing = lambda r: r.path == NODE.path() and r.query.get("limit") == "500"  # noqa: E731
    proxy.intercept = lambda request: refusal(503) if listing(request) else None
    standby.launch(f"--dns-listen=[::1]:{port}", "--dns-ttl=7", KUBECONFIG=proxy.kubeconfig)
    eventually(lambda: "Cannot watch nodes" in standby.log())
    name = "kubernetes.default.svc.cluster.local"

    assert gist(ask(port, name, host="::1"))[0] == "SERVFAIL"
    proxy.intercept = lambda request: None
    standby.wait_until_ready()
    assert [ask(port, name, host="::1", tcp=tcp).answer[0].ttl for tcp in (False, True)] == [7, 7]

    pid = standby.process.pid
    os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
    assert standby.process.wait(30) == 1
    assert "The DNS worker has exited" in standby.log()
    standby.kill(free_lease=False)
