"""After any changes, each output is what a replica that had just started would make it."""

import random
import time

import msgspec
import pytest
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from benchmarks import shapes, workload
from benchmarks.replica import Replica, run
from benchmarks.shapes import exported, service, virtual_node
from rollcall.model.slices import parse_slice
from rollcall.serve.dns import wire
from rollcall.serve.xds.types import served_types
from rollcall.wire import peering
from tests.harness.xds import EDS, addresses, unpacked

ZONE = "apps.internal"
SHARED = {"awsCloudMap": {"namespaceName": ZONE, "serviceName": "shared"}}
IPS = [f"10.0.0.{n}" for n in range(1, 30)]
NAMES = [
    *(f"{name}.{ZONE}" for name in ("shared", "www")),
    *(f"{name}.default.vn.cluster.local" for name in "ab"),
    *(f"{name}.default.svc.cluster.local" for name in ("a", "front", "both")),
    "a.default.svc.clusterset.local",
]
BELOW = ["", "_l0._tcp.", "_tcp.", "here.", "10-0-0-1.", "10-0-0-2.here.", "host."]


@pytest.fixture(autouse=True)
def one_moment(monkeypatch):
    """Or the age of an export, which settles conflicts, would differ between replicas."""
    monkeypatch.setattr(time, "time", lambda: 1.8e9)


def random_pod(chance):
    labels = {"app": chance.choice("aab"), "version": chance.choice("12")}
    body = shapes.pod(chance.randrange(50), labels, ready=chance.random() < 0.8)
    ips = [chance.choice(IPS), *chance.choice([[], [], ["2001:db8::1"], ["2001:db8::2"]])]
    body["status"]["podIPs"] = [{"ip": ip} for ip in ips]
    named = chance.choice([[], *([{"name": "http", "containerPort": n}] for n in (80, 80, 81))])
    body["spec"] |= {"nodeName": f"node-{chance.randrange(3)}", "containers": [{"ports": named}]}
    body["spec"] |= chance.choice([{}, {"hostname": "host", "subdomain": "a"}])
    return body


def random_node(chance):
    body = workload.node(chance.randrange(3))
    body["metadata"]["labels"]["topology.kubernetes.io/zone"] = chance.choice("xy")
    return body


def sources(chance):
    def node(name):
        ports = [8080, *chance.choice([[], [9090], ["http"]])]
        listeners = [{"name": f"l{n}", "portMapping": {"port": p}} for n, p in enumerate(ports)]
        hostnames = chance.choice([[], [f"www.{ZONE}"]])
        spec = {"listeners": listeners, "hostnames": hostnames, "serviceDiscovery": SHARED}
        return virtual_node(name, {"app": chance.choice([name, "a"])}, **spec)

    ports = [{"name": "l0", "port": 8080, "targetPort": chance.choice([8080, "http"])}]
    return [
        exported(node("a")),
        node("b"),
        exported(service("a", selector={"app": "a"}, ports=ports)),
        service("front", ["virtualnode/a", "virtualnode/b"], ipFamilies=["IPv4", "IPv6"]),
        service("both", ["virtualnode/b", "clusterset/a"]),
    ]


def outputs(replica):
    resources = {
        (url, name): resource
        for url in (*(each.url for each in served_types(replica.settings)), peering.TYPE_URL)
        for name, resource in replica.cache.of_type(url).resources.items()
        if name != "heartbeat"
    }
    nodes = {n: replica.zones.find(wire.name(n)) for n in (a + b for a in BELOW for b in NAMES)}
    answers = {
        n: node and {k: sorted(v) for k, v in node.data.items()} for n, node in nodes.items()
    }
    stored = replica.kube.objects.items()
    slices = [
        parse_slice(msgspec.json.decode(body)) for path, body in stored if "endpointslices" in path
    ]
    listed = [(s.service, s.content.group, each) for s in slices for each in s.content.endpoints]
    assert len(listed) == len(set(listed))
    return resources, answers, set(listed)


def store(replica, objects, body):
    objects[body["kind"], body["metadata"]["name"]] = body
    replica.kube.store(body)


async def changed_step_by_step(chance):
    objects, history = {}, []
    async with Replica(cloud_map=False, identity=False) as replica:
        for body in [*map(workload.node, range(3)), *sources(chance)]:
            store(replica, objects, body)
        for step in range(24):
            for _ in range(chance.choice([1, 1, 3]) if step else 70):
                kind = chance.choices(["pod", "deletion", "node", "source"], [16, 4, 1, 1])[0]
                if kind == "deletion":
                    name = f"pod-{chance.randrange(50)}"
                    objects.pop(("Pod", name), None)
                    replica.kube.remove("Pod", name)
                elif kind == "source":
                    store(replica, objects, chance.choice(sources(chance)))
                else:
                    store(replica, objects, (random_pod if kind == "pod" else random_node)(chance))
            await replica.settle()
            if chance.random() < 0.7:  # or the next reader has two changes to catch up with
                history.append((list(objects.values()), outputs(replica)))
    return history


async def started_with(bodies):
    async with Replica(cloud_map=False, identity=False) as replica:
        for body in bodies:
            replica.kube.store(body)
        await replica.settle()
        return outputs(replica)


def ready_addresses(bodies, name):
    """What a VirtualNode's first port must lead to."""
    [node] = (b for b in bodies if (b["kind"], b["metadata"]["name"]) == ("VirtualNode", name))
    app = node["spec"]["podSelector"]["matchLabels"]["app"]
    pods = (b for b in bodies if b["kind"] == "Pod" and b["metadata"]["labels"]["app"] == app)
    ready = (pod["status"] for pod in pods if pod["status"]["conditions"][0]["status"] == "True")
    return sorted({f"{each['ip']}:8080" for status in ready for each in status["podIPs"]})


@pytest.mark.parametrize("seed", range(4))
def test_outputs_that_were_amended_equal_those_that_are_built_whole(seed):
    history = run(changed_step_by_step(random.Random(seed)), cpu=lambda: 0)
    for bodies, amended in history[2::5]:
        for ours, whole in zip(amended, run(started_with(bodies), cpu=lambda: 0), strict=True):
            assert ours
            assert ours == whole
    for bodies, (resources, _, _) in history:
        resource = resources[EDS, "b.default.vn.cluster.local:8080"]
        found = unpacked(DiscoveryResponse.FromString(resource.sotw + resource.tail).resources[0])
        others = [
            f"{other.address.socket_address.address}:8080"
            for locality in found.endpoints
            for each in locality.lb_endpoints
            for other in each.endpoint.additional_addresses
        ]
        assert sorted([*addresses(found), *others]) == ready_addresses(bodies, "b")
