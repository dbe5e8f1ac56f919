"""What users do to one namespace while the faults strike."""

import itertools

from rollcall.model.bodies import ENDPOINT_SLICE, POD, SERVICE, VIRTUAL_NODE
from tests.harness import bodies

APPS = ("red", "green", "blue")
CLASHING_IP, FOREIGN_IP = "198.19.200.1", "198.19.200.2"


class Churn:
    """Each pod and source is put in `disturbed` before anything is done that could withdraw it."""

    def __init__(self, space, dice):
        self.disturbed = set()
        self._space, self._dice = space, dice
        self._pods, self._freed, self._serials = {}, [], itertools.count(1)

    def set_up(self):
        """The sources named steady-* and the first pods are never touched again."""
        space = self._space
        space.create_service("steady-plain")
        self.foreign = {ip: space.register(ip, "steady-plain") for ip in (CLASHING_IP, FOREIGN_IP)}
        space.virtual_node("steady-plain", labels={"app": "red"})
        space.virtual_node(
            "steady-health", labels={"app": "green"}, cloud_map={"healthCheck": "Custom"}
        )
        space.service(
            {"cloud-map": space.name}, "steady-headless", selector={"app": "blue"}, clusterIP="None"
        )
        space.service(
            {"backends": "virtualnode/steady-plain, virtualnode/node-0"},
            "steady-front",
            selector=None,
        )
        labels = {
            "kubernetes.io/service-name": "steady-front",
            "endpointslice.kubernetes.io/managed-by": "someone-else",
        }
        endpoints = [{"addresses": [FOREIGN_IP]}]
        body = ENDPOINT_SLICE.body(
            {"name": "foreign", "labels": labels}, addressType="IPv4", endpoints=endpoints
        )
        self.foreign_slice = space.create(ENDPOINT_SLICE, body)
        space.pod("clashing", {"app": "red"}, sandbox={"ips": CLASHING_IP})
        for app in APPS:
            space.pod(f"steady-{app}", {"app": app})
        for _ in range(9):
            self._create_pod()

    def step(self):
        pods = [self._create_pod] * 3 + [
            self._flip,
            self._flip,
            self._relabel,
            self._end,
            self._end,
            self._reincarnate,
        ]
        self._dice.choice([*pods, self._virtual_node, self._virtual_node, self._service])()

    def _create_pod(self):
        serial = next(self._serials)
        name, ip = f"pod-{serial}", f"198.19.{201 + serial // 250}.{serial % 250 + 1}"
        if self._freed and self._dice.random() < 0.5:
            ip = self._freed.pop()
            self.disturbed.add(name)  # its address may be withdrawn for its last holder's sake
        self._start(name, ip, {"app": self._dice.choice(APPS)})

    def _start(self, name, ip, labels):
        node = f"node-{self._dice.randint(1, 4)}"
        self._space.create(POD, bodies.pod(name, labels, node=node, sandbox={"ips": ip}))
        self._pods[name] = ip

    def _reincarnate(self):
        """With the same name and address, as in a StatefulSet whose IPs are sticky."""
        labels = self._space.get(POD, name := self._victim())["metadata"]["labels"]
        self._space.kill(name)
        self._start(name, self._pods[name], labels)

    def _victim(self):
        if not self._pods:
            self._create_pod()
        self.disturbed.add(name := self._dice.choice(list(self._pods)))
        return name

    def _flip(self):
        self._space.tell(self._victim(), unready=self._dice.choice(["true", "false"]))

    def _relabel(self):
        self._space.patch(
            POD, self._victim(), metadata={"labels": {"app": self._dice.choice(APPS)}}
        )

    def _end(self):
        ip = self._pods.pop(name := self._victim())
        match self._dice.choice(["delete", "kill", "evict"]):
            case "delete":
                self._space.delete(POD, name)
            case "evict":
                self._space.tell(name, phase="Evicted")
            case "kill":
                self._space.kill(name)
                self._freed.append(ip)

    def _virtual_node(self):
        space, choice = self._space, self._dice.choice
        name, app, service = f"node-{choice(range(3))}", choice(APPS), f"shared-{choice(range(3))}"
        action = choice(["select", "move", "describe", "delete", "force"])
        if not space.get(VIRTUAL_NODE, name):
            space.virtual_node(name, labels={"app": app}, cloud_map={"serviceName": service})
            return
        self.disturbed.add(name)
        cloud_map = {
            "move": {"serviceName": service},
            "describe": {"attributes": [{"key": "k", "value": app}]},
        }
        path = VIRTUAL_NODE.path(space.name, name)
        if action in ("delete", "force"):
            space.delete(VIRTUAL_NODE, name)
        patch = {
            "select": {"spec": {"podSelector": {"matchLabels": {"app": app}}}},
            "force": {"metadata": {"finalizers": None}},
            **{
                key: {"spec": {"serviceDiscovery": {"awsCloudMap": each}}}
                for key, each in cloud_map.items()
            },
        }
        space.api.patch(path, patch.get(action, {}), tolerate=[404])

    def _service(self):
        space, choice = self._space, self._dice.choice
        name, annotations, selector = choice(
            [
                ("front", {"backends": f"virtualnode/node-{choice(range(3))}"}, None),
                (
                    "annotated",
                    {"cloud-map": f"{space.name}/shared-{choice(range(3))}"},
                    {"app": "red"},
                ),
            ]
        )
        deleting = self._dice.random() < 0.4
        if not space.get(SERVICE, name):
            space.service(annotations, name, selector=selector)
            return
        self.disturbed.add(name)
        if deleting:
            space.delete(SERVICE, name)
        else:
            space.annotate_service(annotations, name)
