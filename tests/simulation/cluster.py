"""What users, kubelets and the node controller do to the simulated cluster."""

import itertools
import json
import time
from dataclasses import asdict, dataclass

from tests.simulation import names
from tests.simulation.kube import conditions_of, merged, with_conditions
from tests.simulation.names import DNS_NAMESPACE, MESH_NODE, NODE, POD, SERVICE, VIRTUAL_NODE

PORT = 8080
WEB = f"{DNS_NAMESPACE}/web"


@dataclass(frozen=True)
class Manifest:
    """A source of any kind, as its user thinks of it."""

    name: str = "web"
    kind: str = VIRTUAL_NODE
    namespace: str = "shop"
    app: str = "web"
    """The label that it selects."""
    service: str | None = WEB
    """NAMESPACE/SERVICE, with the namespace's name or its ARN."""
    color: str | None = None
    copies_version: bool = False
    ttl: int | None = None
    retain: bool = False
    custom_health: bool = False
    create_service: bool = True
    protect: bool | None = None
    mistake: str | None = None
    """`selector` or `attribute` in a VirtualNode; `value` or `key` in a Service's annotations."""

    @property
    def key(self):
        return f"{names.SOURCE_KINDS[self.kind]}/{self.namespace}/{self.name}"

    def __str__(self):
        usual = asdict(Manifest()) | {"service": "", "app": ""}
        options = [f"{k}={v}" for k, v in list(asdict(self).items())[3:] if v != usual[k]]
        return " ".join([self.key, *options])

    def annotations(self):
        protect = {} if self.protect is None else {names.PROTECT: str(self.protect).lower()}
        if self.kind != SERVICE:
            return protect
        if self.service is None:
            return {}  # as when a whole block of annotations is lost
        options = {
            "cloud-mpa" if self.mistake == "key" else "cloud-map": self.service,
            "cloud-map-attributes": self.color and f"color={self.color}",
            "cloud-map-pod-labels": self.copies_version and "version",
            "cloud-map-ttl": "5s" if self.mistake == "value" else self.ttl and str(self.ttl),
            "cloud-map-deletion-policy": self.retain and "Retain",
            "cloud-map-health-check": self.custom_health and "Custom",
            "cloud-map-create-service": not self.create_service and "false",
        }
        return {f"rollcall.dev/{key}": value for key, value in options.items() if value} | protect

    def spec(self):
        if self.kind == SERVICE:
            return {"selector": {"app": self.app}, "ports": [{"port": 80, "targetPort": PORT}]}
        selector = {"matchLabels": {"app": self.app}}
        if self.mistake == "selector":
            selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": []}]}
        spec = {"podSelector": selector, "listeners": [{"portMapping": {"port": PORT}}]}
        if self.service:
            spec["serviceDiscovery"] = {"awsCloudMap": self._cloud_map()}
        return spec

    def _cloud_map(self):
        namespace, _, service = self.service.rpartition("/")
        key = "AWS_COLOR" if self.mistake == "attribute" else "color"
        has_attribute = self.color or self.mistake == "attribute"
        block = {
            "namespaceName": namespace,
            "serviceName": service,
            "attributes": [{"key": key, "value": self.color or ""}] if has_attribute else [],
        }
        if self.kind == MESH_NODE:
            return block
        options = {
            "podLabels": self.copies_version and ["version"],
            "dns": self.ttl and {"ttl": self.ttl},
            "deletionPolicy": self.retain and "Retain",
            "healthCheck": self.custom_health and "Custom",
        }
        given = {key: value for key, value in options.items() if value}
        return block | given | {"createService": self.create_service}


class Cluster:
    """Pods are in the namespace `shop` unless a name is given as NAMESPACE/NAME."""

    def __init__(self, api, loop, trace, delay):
        self._api = api
        self._loop = loop
        self._trace = trace
        self._delay = delay
        self._requests = itertools.count(1)
        api.watchers.append(self._on_event)
        for name in (names.OUR_CRD, names.MESH_CRD):
            api.create(names.CRD, {"metadata": {"name": name}})

    def apply(self, manifest):
        self._trace.say("user", f"apply {manifest}")
        kind = manifest.kind
        if body := self.source(manifest):
            stale = {k: None for k in body["metadata"]["annotations"] if "rollcall.dev/" in k}
            body = merged(body, {"metadata": {"annotations": stale | manifest.annotations()}})
            self._api.update(kind, body | {"spec": manifest.spec()})
            return
        metadata = {"name": manifest.name, "namespace": manifest.namespace}
        metadata["annotations"] = manifest.annotations()
        if kind == MESH_NODE:
            metadata["finalizers"] = list(names.MESH_FINALIZERS)
        self._api.create(kind, {"metadata": metadata, "spec": manifest.spec()})

    def delete(self, manifest, *, force=False):
        self._trace.say("user", f"{'force-' * force}delete {manifest}")
        (self._api.remove if force else self._api.delete)(manifest.kind, self.source(manifest))

    def delete_crd(self):
        """Of our VirtualNodes, which go with it."""
        self._trace.say("user", f"delete {names.OUR_CRD}")
        crd = merged(self._crd(), {"metadata": {"finalizers": ["customresourcecleanup"]}})
        self._api.delete(names.CRD, self._api.update(names.CRD, crd))
        for each in self._api.list(VIRTUAL_NODE):
            self._api.delete(VIRTUAL_NODE, each)

    def restore_crd(self):
        self._trace.say("user", f"install {names.OUR_CRD} again")
        self._api.remove(names.CRD, self._crd())
        self._api.create(names.CRD, {"metadata": {"name": names.OUR_CRD}})

    def crd_is_going(self):
        return "deletionTimestamp" in self._crd()["metadata"]

    def _crd(self):
        return self._api.get(names.CRD, None, names.OUR_CRD)

    def ask(self, verb, manifest):
        """As `rollcall release` and `rollcall resync` do. Returns whether that could be done."""
        self._trace.say("user", f"{verb} {manifest.key}")
        request = {"verb": verb, "source": manifest.key, "madeAt": time.time()}
        patch = {"data": {f"request-{next(self._requests)}": json.dumps(request)}}
        place = names.CONFIG_MAP, names.STATE_NAMESPACE, names.REQUESTS
        return self._api.patch(*place, patch, of_status=False) is not None

    def source(self, manifest):
        return self._api.get(manifest.kind, manifest.namespace, manifest.name)

    def reason(self, manifest):
        return conditions_of(self.source(manifest)).get("CloudMapSynced", {}).get("reason")

    def add_mesh(self, namespaces):
        self._api.create(
            names.MESH, {"metadata": {"name": names.MESH_NAME}, "spec": {"namespaceSelector": {}}}
        )
        for name in namespaces:
            self._api.create(names.NAMESPACE, {"metadata": {"name": name}})

    def start_mesh_controller(self):
        self._trace.say("user", "the App Mesh controller takes its Lease")
        metadata = {"name": names.CONTROLLER_LEASE, "namespace": "appmesh-system"}
        spec = {"holderIdentity": "controller", "leaseDurationSeconds": 86400}
        spec["renewTime"] = self._loop.timestamp()
        self._api.create(names.LEASE, {"metadata": metadata, "spec": spec})

    def stop_mesh_controller(self):
        for lease in self._api.list(names.LEASE):
            self._trace.say("user", "the App Mesh controller is removed, with its Lease")
            self._api.remove(names.LEASE, lease)

    def add_node(self, name):
        labels = {
            "topology.kubernetes.io/region": names.REGION,
            "topology.kubernetes.io/zone": f"zone-of-{name}",
        }
        node = {"metadata": {"name": name, "labels": labels}}
        self._api.create(NODE, self._with_condition(node, "Ready", True))

    def is_node_ready(self, name):
        return _is_true(self._api.get(NODE, None, name), "Ready")

    def set_node_ready(self, name, ready):
        self._trace.say("node", f"{name} is {'back' if ready else 'lost'}")
        node = self._api.get(NODE, None, name)
        self._api.update(NODE, self._with_condition(node, "Ready", ready))
        for pod in self._api.list(POD):
            if pod["spec"]["nodeName"] != name:
                continue
            if ready:
                self._loop.call_later(self._delay(), self._report, _name_of(pod))
            elif _is_true(pod, "Ready"):  # the node controller clears this, and nothing else
                self._api.update(POD, self._with_condition(pod, "Ready", False))

    def pod(self, name):
        return self._api.get(POD, *_place(name))

    def pods(self):
        return [_name_of(pod) for pod in self._api.list(POD)]

    def gate(self, name, gate=names.GATE):
        """A pod's condition for one of its readiness gates, or an empty one."""
        return conditions_of(self.pod(name)).get(gate, {})

    def add_pod(self, name, ip, *, app="web", node="node-1", ready=True, gates=()):
        state = "ready" if ready else "unready"
        self._trace.say("pod", f"{name} starts: {ip} app={app} {node} {state} {' '.join(gates)}")
        namespace, name = _place(name)
        pod = {
            "metadata": {"name": name, "namespace": namespace, "labels": {"app": app}},
            "spec": {"nodeName": node, "readinessGates": [{"conditionType": g} for g in gates]},
            "status": {"phase": "Running", "podIPs": [{"ip": ip}] if ip else []},
        }
        pod = self._with_condition(pod, "ContainersReady", ready)
        self._api.create(POD, self._with_readiness(pod))

    def set_condition(self, name, kind, value):
        """Of `ContainersReady`, or of someone else's gate."""
        self._trace.say("pod", f"{name} has {kind}={value}")
        pod = self._with_condition(self.pod(name), kind, value)
        self._api.update(POD, self._with_readiness(pod))

    def label(self, name, **labels):
        self._trace.say("pod", f"{name} is labelled {labels}")
        self._api.update(POD, merged(self.pod(name), {"metadata": {"labels": labels}}))

    def finish_pod(self, name):
        self._trace.say("pod", f"{name} has failed")
        pod = merged(self.pod(name), {"status": {"phase": "Failed"}})
        pod = self._with_condition(pod, "ContainersReady", False)
        self._api.update(POD, self._with_readiness(pod))

    def terminate_pod(self, name):
        self._trace.say("pod", f"{name} is being deleted")
        self._api.delete(POD, self.pod(name))

    def remove_pod(self, name):
        self._trace.say("pod", f"{name} has gone")
        self._api.remove(POD, self.pod(name))

    def _on_event(self, kind, body, gone):
        if kind == POD and not gone and self._with_readiness(body) != body:
            self._loop.call_later(self._delay(), self._report, _name_of(body))

    def _report(self, name):
        """As a kubelet does, once it notices that a gate has opened or its Node is back."""
        if pod := self.pod(name):
            self._api.update(POD, self._with_readiness(pod))

    def _with_readiness(self, pod):
        if not self.is_node_ready(pod["spec"]["nodeName"]):
            return pod
        if not _is_true(pod, "ContainersReady"):
            return self._with_condition(pod, "Ready", False, "ContainersNotReady")
        if not all(_is_true(pod, gate["conditionType"]) for gate in pod["spec"]["readinessGates"]):
            return self._with_condition(pod, "Ready", False, "ReadinessGatesNotReady")
        return self._with_condition(pod, "Ready", True)

    def _with_condition(self, body, kind, value, reason=None):
        condition = {"type": kind, "status": str(value), "reason": reason}
        if conditions_of(body).get(kind, {}).get("status") != str(value):
            condition["lastTransitionTime"] = self._loop.timestamp()
        return with_conditions(body, [condition])


def _is_true(body, kind):
    return conditions_of(body).get(kind, {}).get("status") == "True"


def _place(name):
    namespace, _, name = name.rpartition("/")
    return namespace or "shop", name


def _name_of(pod):
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
