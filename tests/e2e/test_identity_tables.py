"""Each Node's LocalInstances."""

import functools
import json

import pytest

from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import NODE, POD, SERVICE, VIRTUAL_NODE
from rollcall.model.nodes import parse_node
from rollcall.publish.identity.writer import TableWriter
from tests.harness import bodies
from tests.harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

IP = "198.19.4.1"


@pytest.mark.core
def test_a_dual_stack_pod_is_listed_with_what_selects_it(space, host):
    host.wait_for({})
    assert host.table()["metadata"]["ownerReferences"][0]["uid"] == host.body["metadata"]["uid"]
    space.service({})
    space.backend("mesh")

    host.pod("web-0", f"{IP},2001:db8:0:1::a", unready="true")

    entry = {
        "instanceID": space.get(POD, "web-0")["metadata"]["uid"],
        "pod": "web-0",
        "namespace": space.name,
        "serviceAccount": "default",
        "services": ["web"],
        "virtualNodes": ["mesh"],
    }
    eventually(lambda: host.status()["instances"], {IP: entry, "2001:db8:0:1::a": entry})
    assert host.status()["nodeID"] == host.name
    assert space.kubectl("get", "localinstances", host.name).split()[:7] == [
        "NAME",
        "IPS",
        "REVISION",
        "COMPLETE",
        "AGE",
        host.name,
        "2",
    ]

    space.patch(SERVICE, "web", spec={"selector": {"app": "other"}})
    space.patch(VIRTUAL_NODE, "mesh", spec={"podSelector": {"matchLabels": {"app": "other"}}})
    eventually(lambda: host.status()["instances"][IP], entry | {"services": [], "virtualNodes": []})


def test_terminating_pods_stay_and_host_network_and_finished_ones_do_not(space, host):
    hook = {"preStop": {"sleep": {"seconds": 29}}}
    ip = space.pod(
        "leaving", node=host.name, containers=[{"name": "a", "image": "a", "lifecycle": hook}]
    )
    space.delete(POD, "leaving")
    space.pod("host", node=host.name, hostNetwork=True)
    space.pod("failed", node=host.name, sandbox={"phase": "Failed"})

    host.wait_for({ip: "leaving", host.pod("last"): "last"})


def test_an_ip_is_reused_and_the_delete_arrives_last(space, host, operator):
    host.pod("old", IP)
    host.wait_for({IP: "old"})
    conflicts = operator.metric("rollcall_identity_conflicts_total")
    space.patch(POD, "old", metadata={"finalizers": ["example.com/slow"]})

    host.pod("new", IP)
    eventually(lambda: operator.metric("rollcall_identity_conflicts_total"), conflicts + 1)
    space.kill("old")
    host.wait_for({IP: "new"})
    space.patch(POD, "old", metadata={"finalizers": None})

    host.wait_for({IP: "new", host.pod("last"): "last"})
    assert space.get(POD, "old") is None
    assert operator.metric("rollcall_identity_contested_ips") == 0


def test_two_pods_swap_ips(space, host):
    one, two = host.pod("one"), host.pod("two")
    host.wait_for({one: "one", two: "two"})

    space.tell("one", ips=two)
    space.tell("two", ips=one)

    host.wait_for({one: "two", two: "one"})


def test_a_pod_is_recreated_under_the_same_name(space, host):
    host.pod("web-0", IP)
    host.wait_for({IP: "web-0"})

    space.kill("web-0")
    host.pod("web-0", IP)

    eventually(
        lambda: host.status()["instances"].get(IP, {}).get("instanceID"),
        space.get(POD, "web-0")["metadata"]["uid"],
    )


def test_a_completed_jobs_ip_is_reused(space, host):
    template = bodies.pod("", node=host.name, sandbox={"ips": IP}, restartPolicy="Never")
    job = {
        "metadata": {"name": "job"},
        "spec": {"template": {key: template[key] for key in ("metadata", "spec")}},
    }
    space.api.create(f"/apis/batch/v1/namespaces/{space.name}/jobs", job)
    [worker] = eventually(lambda: list((host.holders() or {}).values()))

    space.tell(worker, phase="Succeeded")
    space.kubectl("wait", "--for=condition=Complete", "job/job")
    host.wait_for({})
    host.pod("next", IP)

    host.wait_for({IP: "next"})
    assert space.get(POD, worker)["status"]["podIP"] == IP


def test_a_node_deleted_while_it_was_down_loses_its_table(space, host, operator):
    host.wait_for({})
    operator.stop()
    # With no owner, so that it is not the garbage collector that is being tested.
    space.api.patch(host.table_path, {"metadata": {"ownerReferences": None}})
    space.api.delete(NODE.path(name=host.name))

    operator.start()

    eventually(host.table, None)


def test_110_pods_take_at_most_10_writes_and_a_flip_or_a_restart_none(space, host, operator):
    host.wait_for({})
    space.api.patch(
        NODE.path(name=host.name),
        {"metadata": {"annotations": {"sandbox.rollcall.dev/lost": "true"}}},
    )
    for number in range(110):
        space.create(POD, bodies.pod(f"web-{number}", node=host.name))
    revision = host.status()["revision"]

    space.api.patch(NODE.path(name=host.name), {"metadata": {"annotations": None}})

    eventually(lambda: len(host.holders()), 110)
    assert host.status()["revision"] - revision <= 10
    before = host.table()
    operator.restart()
    space.tell("web-0", unready="true")
    operator.wait_a_while()
    assert host.table() == before
    assert operator.writes("localinstances/status") == 0


def test_a_table_that_is_edited_or_deleted_is_repaired_and_its_revision_still_rises(space, host):
    ip = host.pod("web-0")
    host.wait_for({ip: "web-0"})
    revision = host.status()["revision"]
    forged = {
        "instances": {IP: {"instanceID": "x", "pod": "forged", "namespace": "x"}},
        "revision": 0,
    }

    space.api.patch(f"{host.table_path}/status", {"status": forged})
    host.wait_for({ip: "web-0"})
    assert host.status()["revision"] == revision + 1

    space.api.patch(host.table_path, {"metadata": {"ownerReferences": None}})
    eventually(lambda: host.table()["metadata"].get("ownerReferences"))
    space.api.delete(host.table_path)
    host.wait_for({ip: "web-0"})


async def test_a_deposed_writer_cannot_overwrite_a_newer_table(cluster, host):
    host.wait_for({})
    async with Kube.connect(str(cluster.operator_kubeconfig)) as kube:
        deposed = TableWriter(kube)
        its_view = await deposed.read(host.name)
        host.wait_for({host.pod("web-0"): "web-0"})

        with pytest.raises(KubeError, match="has been modified"):
            await deposed.update(parse_node(host.body), its_view, {"instances": {}})
        await deposed.delete("no-such-node")


def test_a_table_that_is_too_large_says_so_and_is_not_cut(space, host):
    for number in range(40):
        space.create(POD, bodies.pod(f"web-{number}", node=host.name, sandbox={"ips": "IPv4,IPv6"}))
    for number in range(50):
        space.backend(f"{number:03}-" + "x" * 248)

    eventually(lambda: "instances" not in host.status() and host.status().get("instanceCount"), 80)
    [condition] = host.status()["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", "TooLarge")
    space.delete(VIRTUAL_NODE, "000-" + "x" * 248)
    space.delete(VIRTUAL_NODE, "001-" + "x" * 248)
    eventually(lambda: len(host.holders() or ()), 80)
    assert len(json.dumps(host.status())) > 950_000


def test_whois(space, cluster, host):
    whois = functools.partial(cluster.rollcall, "whois")
    host.pod("web-0", "2001:db8:0:2::a")
    host.wait_for({"2001:db8:0:2::a": "web-0"})

    assert "pod             web-0\n" in whois("2001:DB8:0:2:0:0:0:A").stdout
    assert json.loads(whois("2001:db8:0:2::a", "-o", "json").stdout)["nodeID"] == host.name
    unknown, malformed, lost = whois("198.19.99.99"), whois("web-0"), whois(IP, "--context=none")
    assert (unknown.returncode, unknown.stdout, malformed.returncode, lost.returncode) == (
        1,
        "",
        2,
        2,
    )
    assert "No pod is known" in unknown.stderr
    assert "not an IP address" in malformed.stderr
    assert "Cannot use the kubeconfig" in lost.stderr
