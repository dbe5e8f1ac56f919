"""Rollcall beside the real EndpointSlice controller, on the same pods."""

import itertools
import json
import random

import pytest

from rollcall.model.bodies import POD, SERVICE, conditions_of
from rollcall.model.slices import MANAGED_BY, SERVICE_NAME
from tests.harness import bodies
from tests.harness.waiting import eventually

PORTS = [
    {"name": "http", "port": 80, "targetPort": "http", "appProtocol": "kubernetes.io/h2c"},
    {"name": "proxy", "port": 81, "targetPort": "proxy"},
    {"name": "dns", "port": 53, "targetPort": "dns", "protocol": "UDP"},
]
SPECS = {
    1: {"ipFamilyPolicy": "RequireDualStack", "trafficDistribution": "PreferClose"},
    2: {"ipFamilyPolicy": "SingleStack", "clusterIP": "None", "publishNotReadyAddresses": True},
    3: {
        "ipFamilies": ["IPv6"],
        "trafficDistribution": "PreferSameNode",
        "ports": [{"port": 80, "targetPort": 8080}],
    },
}


class History:
    def __init__(self, space, seed):
        self.space = space
        self.random = random.Random(seed)
        self.live = []
        self.made = 0

    def create(self):
        choice, self.made = self.random.choice, self.made + 1
        ports = choice([[], *([{"name": "http", "containerPort": n}] for n in (8080, 8080, 9090))])
        ports += choice(
            [[], [{"name": "dns", "containerPort": 5353, "protocol": choice(["UDP", "TCP"])}]]
        )
        sidecar = {
            "name": "side",
            "image": "side",
            "ports": [{"name": "proxy", "containerPort": 15001}],
        }
        # Kubernetes finds a named port in a sidecar only from 1.33 on. Rollcall always does.
        lasting = {"restartPolicy": "Always"} if self.space.cluster.minor >= 33 else {}
        body = bodies.pod(
            f"pod-{self.made}",
            node=f"node-{self.random.randint(1, 4)}",
            sandbox={
                "ips": choice(["IPv4", "IPv4,IPv6", "IPv6,IPv4", "IPv6"]),
                "unready": choice(["false", "false", "true"]),
            },
            containers=[
                {
                    "name": "app",
                    "image": "app",
                    "ports": ports,
                    "lifecycle": {"preStop": {"sleep": {"seconds": 600}}},
                }
            ],
            initContainers=choice([[], [sidecar], [sidecar | lasting]]),
            terminationGracePeriodSeconds=600,
            **choice(
                [
                    {},
                    {
                        "hostname": f"host-{self.made}",
                        "subdomain": choice(["builtin", "twin", "other"]),
                    },
                ]
            ),
        )
        self.live.append(self.space.create(POD, body)["metadata"]["name"])

    def step(self):
        space, choice = self.space, self.random.choice
        name, action = (
            choice(self.live),
            choice(["create", "flip", "flip", "relabel", "terminate", "evict", "kill"]),
        )
        if action == "create":
            self.create()
        elif action == "flip":
            space.tell(name, unready=choice(["true", "false"]))
        elif action == "relabel":
            space.patch(POD, name, metadata={"labels": {"app": choice(["web", "other"])}})
        else:
            self.live.remove(name)
            ends = {
                "terminate": lambda: space.delete(POD, name),
                "evict": lambda: space.tell(name, phase="Evicted"),
            }
            ends.get(action, lambda: space.kill(name))()

    def kubelet_is_done(self):
        def is_done(pod):
            told = {
                key.partition("/")[2]: value
                for key, value in pod["metadata"]["annotations"].items()
            }
            if "phase" in told:
                return pod["status"]["phase"] == "Failed"
            return conditions_of(pod).get("Ready", {}).get("status") == str(
                told["unready"] != "true"
            )

        return all(map(is_done, self.space.api.list(POD.path(self.space.name))))


def comparable(space, name, manager):
    """Everything but how endpoints are packed, which depends on how changes were batched."""
    found = []
    subdomains = {
        p["metadata"]["name"]: p["spec"].get("subdomain")
        for p in space.api.list(POD.path(space.name))
    }
    for each in space.slices(name, manager):
        metadata = each["metadata"]
        labels = {
            k: v for k, v in metadata["labels"].items() if k not in (MANAGED_BY, SERVICE_NAME)
        }
        [owner] = metadata["ownerReferences"]
        assert (owner.pop("name"), metadata["generateName"]) == (name, f"{name}-")
        assert len(each["endpoints"] or ()) <= 100
        shared = [
            each["addressType"],
            labels,
            owner | {"uid": ""},
            sorted(each["ports"] or (), key=str),
        ]
        for endpoint in each["endpoints"] or [{}]:
            # A pod's subdomain can name only one of the two, so its hostname is judged by that.
            pod = endpoint.get("targetRef", {}).get("name")
            if subdomains.get(pod) == name:
                endpoint["hostname"] = (
                    endpoint.get("hostname") != pod.replace("pod", "host") or None
                )
            found.append(
                json.dumps([shared, {k: v for k, v in endpoint.items() if v}], sort_keys=True)
            )
    return sorted(found)


@pytest.mark.core
@pytest.mark.parametrize(("seed", "pods"), [(1, 40), (2, 10), (3, 220)])
def test_the_slices_are_equal_after_each_step(space, operator, seed, pods):
    spec = {"ports": PORTS, **SPECS[seed]}
    if "trafficDistribution" in spec and space.cluster.minor < 34:
        spec["trafficDistribution"] = "PreferClose"  # the only value that it has
    space.backend()
    space.service({}, name="builtin", **spec)
    space.service({"backends": "virtualnode/web"}, name="twin", selector=None, **spec)
    for name in ("builtin", "twin"):
        space.patch(SERVICE, name, metadata={"labels": {"team": "shop"}})
    history, checks = History(space, seed), itertools.count()

    def check():
        def difference():
            theirs = comparable(space, "builtin", "endpointslice-controller.k8s.io")
            ours = comparable(space, "twin", "rollcall.dev")
            return (
                None
                if theirs and theirs == ours
                else (set(theirs) - set(ours), set(ours) - set(theirs))
            )

        eventually(history.kubelet_is_done)
        # Kubernetes' controller overlooks a pod that fails while it is not ready, until this.
        space.annotate(SERVICE, "builtin", {"checked": str(next(checks))})
        eventually(difference, None)

    check()
    for _ in range(pods):
        history.create()
    check()
    sizes = [len(each["endpoints"]) for each in space.slices("twin")]
    assert sum(sizes) > (100 if pods > 200 else 0)
    for _ in range(12):
        for _ in range(history.random.randint(1, 3)):
            history.step()
        check()
