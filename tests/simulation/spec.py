"""What the docs say that pods and sources mean. It shares no code with the operator."""

import enum
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from tests.simulation import names
from tests.simulation.kube import conditions_of
from tests.simulation.names import MESH_NODE, SERVICE

_PREFIX = "rollcall.dev/cloud-map"


class State(enum.Enum):
    GONE = "has no IP, has finished or is being deleted"
    UNREADY = "is not ready"
    NODE_LOST = "was ready until its Node was lost"
    REGISTRABLE = "is registrable"


@dataclass(frozen=True)
class Node:
    name: str
    ready: bool
    location: dict


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    created: str
    labels: dict
    node: str
    ip: str | None
    running: bool
    containers_ready: bool
    ready: bool
    awaits_gates: bool
    other_gates_open: bool
    closed_gates: tuple

    def __str__(self):
        return f"the pod {self.namespace}/{self.name} ({self.ip})"

    def is_named_in(self, attributes):
        named = attributes.get(names.POD_NAMESPACE_KEY), attributes.get(names.POD_KEY)
        return named == (self.namespace, self.name)


@dataclass(frozen=True)
class Source:
    kind: str
    uid: str
    namespace: str
    name: str
    created: str
    deleted: str | None
    selector: dict | None = None
    """None if it is invalid."""
    service: str | None = None
    port: int | None = None
    attributes: dict = field(default_factory=dict)
    pod_labels: tuple = ()
    ttl: int | None = None
    retain: bool = False
    create_service: bool = True
    protect: bool | None = None
    error: str | None = None
    """The reason for which it is invalid or forbidden, and so frozen."""
    typo: str | None = None
    """The reason for which a Service's last valid annotations apply."""

    def __str__(self):
        return f"{names.SOURCE_KINDS[self.kind]}/{self.namespace}/{self.name}"

    @property
    def active(self):
        return bool(self.service and not self.error and not self.deleted)

    @property
    def frozen(self):
        return bool(self.error and not self.deleted)

    @property
    def mesh_attributes(self):
        if self.kind != MESH_NODE:
            return {}
        node = f"{self.name}_{self.namespace}"
        return {names.MESH_KEY: names.MESH_NAME, names.MESH_NODE_KEY: node}

    def selects(self, pod):
        if self.selector is None or pod.namespace != self.namespace:
            return False
        return self.selector.items() <= pod.labels.items()

    def may_select(self, pod):
        return self.selects(pod) if self.selector is not None else pod.namespace == self.namespace


class View:
    """The cluster at one moment: as it is, or as the operator has been told of it."""

    def __init__(self, records):
        records = list(records)
        self.pods = [each for each in records if isinstance(each, Pod)]
        self.nodes = {each.name: each for each in records if isinstance(each, Node)}
        self.mesh_controller_leads = names.LEASE in records
        sources = [each for each in records if isinstance(each, Source)]
        self.paused = [s for s in sources if s.kind == MESH_NODE and self.mesh_controller_leads]
        self.sources = [each for each in sources if each not in self.paused]
        lost = sum(not node.ready for node in self.nodes.values())
        self.most_nodes_lost = lost >= 3 and lost > 0.55 * len(self.nodes)

    def source(self, key):
        return next((each for each in self.sources if str(each) == key), None)

    def naming(self, service):
        return [each for each in self.sources if each.active and each.service == service]

    def pods_at(self, ip):
        return [pod for pod in self.pods if pod.ip == ip]

    def state(self, pod, source=None, *, honours_gates=True):
        if not pod.running:
            return State.GONE
        if not pod.containers_ready:
            return State.UNREADY
        if pod.ready:
            return State.REGISTRABLE
        if not pod.awaits_gates:
            return State.NODE_LOST
        if honours_gates and not pod.other_gates_open and not (source and source.kind == MESH_NODE):
            return State.UNREADY
        return State.REGISTRABLE if self.nodes[pod.node].ready else State.NODE_LOST

    def members(self, source, state=State.REGISTRABLE):
        return [p for p in self.pods if source.selects(p) and self.state(p, source) is state]

    def attributes(self, source, pod):
        """The table in docs/cloud-map.md, without the initial health."""
        every = source.pod_labels == ("*",)
        return {
            **{k: v for k, v in pod.labels.items() if every or k in source.pod_labels},
            **source.attributes,
            "AWS_INSTANCE_IPV6" if ":" in pod.ip else "AWS_INSTANCE_IPV4": pod.ip,
            "AWS_INSTANCE_PORT": str(source.port),
            names.POD_KEY: pod.name,
            names.POD_NAMESPACE_KEY: pod.namespace,
            **source.mesh_attributes,
            **self.nodes[pod.node].location,
            names.CLUSTER_KEY: names.CLUSTER_UID,
            names.OWNER_KEY: f"{names.CLUSTER_NAME}/{source}",
        }


class Reader:
    """Reads each version of each object, in the order in which they were written."""

    def __init__(self, allow_rules, by_name):
        self._allow_rules = allow_rules
        self._by_name = by_name
        self._last_valid = {}

    def read(self, kind, body):
        if kind in names.SOURCE_KINDS:
            return self._source(kind, body)
        if kind == names.POD:
            return _pod(body)
        if kind == names.NODE:
            return _node(body)
        return kind if kind == names.LEASE else None

    def _source(self, kind, body):
        metadata = body["metadata"]
        identity = (metadata[key] for key in ("uid", "namespace", "name", "creationTimestamp"))
        source = Source(kind, *identity, metadata.get("deletionTimestamp"))
        protect = {"true": True, "false": False}.get(metadata["annotations"].get(names.PROTECT))
        source = replace(source, protect=protect)
        source = (self._service if kind == SERVICE else _virtual_node)(source, body)
        if source.service is None:
            return source
        asked = f"{source.namespace}={source.service}"
        allowed = not self._allow_rules or any(fnmatchcase(asked, r) for r in self._allow_rules)
        error = source.error or (None if allowed else "Forbidden")
        return replace(source, service=self._by_name(source.service), error=error)

    def _service(self, source, body):
        given, spec, typo = body["metadata"]["annotations"], body["spec"], None
        known = _PREFIX, names.PROTECT
        if any(key.startswith("rollcall.dev/") and not key.startswith(known) for key in given):
            typo = "UnknownAnnotation"
        elif not given.get(f"{_PREFIX}-ttl", "0").isdecimal():
            typo = "InvalidAnnotation"
        else:
            self._last_valid[source.uid] = given
        given = self._last_valid.get(source.uid, {})
        source = replace(source, selector=spec["selector"], typo=typo)
        if _PREFIX not in given:
            return replace(source, error=typo)
        attribute, ttl = given.get(f"{_PREFIX}-attributes"), given.get(f"{_PREFIX}-ttl")
        return replace(
            source,
            service=given[_PREFIX],
            port=spec["ports"][0]["targetPort"],
            attributes=dict([attribute.split("=")] if attribute else ()),
            pod_labels=tuple(given.get(f"{_PREFIX}-pod-labels", "").split()),
            ttl=ttl and int(ttl),
            retain=given.get(f"{_PREFIX}-deletion-policy") == "Retain",
            create_service=given.get(f"{_PREFIX}-create-service") != "false",
        )


def _virtual_node(source, body):
    spec = body["spec"]
    selector = spec["podSelector"].get("matchLabels")
    source = replace(source, selector=selector, error=None if selector else "InvalidSelector")
    if not (block := spec.get("serviceDiscovery", {}).get("awsCloudMap")):
        return source
    attributes = {each["key"]: each["value"] for each in block["attributes"]}
    reserved = any(key.startswith("AWS_") for key in attributes)
    return replace(
        source,
        service=f"{block['namespaceName']}/{block['serviceName']}",
        port=spec["listeners"][0]["portMapping"]["port"],
        attributes=attributes,
        pod_labels=("*",) if source.kind == MESH_NODE else tuple(block.get("podLabels", ())),
        ttl=block.get("dns", {}).get("ttl"),
        retain=block.get("deletionPolicy") == "Retain",
        create_service=block.get("createService", True),
        error=source.error or ("InvalidSpec" if reserved else None),
    )


def _pod(body):
    metadata, status, conditions = body["metadata"], body["status"], conditions_of(body)
    true = {kind for kind, each in conditions.items() if each.get("status") == "True"}
    closed = {gate["conditionType"] for gate in body["spec"]["readinessGates"]} - true
    ours = {names.GATE, names.MESH_GATE}
    ip = next((each["ip"] for each in status["podIPs"]), None)
    return Pod(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        created=metadata["creationTimestamp"],
        labels=metadata["labels"],
        node=body["spec"]["nodeName"],
        ip=ip,
        running=bool(ip) and status["phase"] == "Running" and "deletionTimestamp" not in metadata,
        containers_ready="ContainersReady" in true,
        ready="Ready" in true,
        awaits_gates=conditions.get("Ready", {}).get("reason") == "ReadinessGatesNotReady",
        other_gates_open=closed <= ours,
        closed_gates=tuple(sorted(closed & ours)),
    )


def _node(body):
    labels = body["metadata"]["labels"]
    location = {
        "REGION": labels["topology.kubernetes.io/region"],
        "AVAILABILITY_ZONE": labels["topology.kubernetes.io/zone"],
    }
    ready = conditions_of(body)["Ready"]["status"] == "True"
    return Node(body["metadata"]["name"], ready, location)
