"""EndpointSlices, as records and as bodies."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from sys import intern
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.bodies import Body, Labels, controller_of
from rollcall.model.sources import SourceKey, name_of

MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
MANAGER = "rollcall.dev"
OUR_SLICES = f"{MANAGED_BY}={MANAGER}"  # a label selector
IMPORT_MANAGER = "multicluster.rollcall.dev"
"""Of a ServiceImport's slices. Under MANAGER, an older release would delete them."""
KUBERNETES_MANAGER = "endpointslice-controller.k8s.io"
MIRRORING_MANAGER = "endpointslicemirroring-controller.k8s.io"
SERVICE_NAME = "kubernetes.io/service-name"
HEADLESS = "service.kubernetes.io/headless"
IMPORT_NAME = "multicluster.kubernetes.io/service-name"
SOURCE_CLUSTER = "multicluster.kubernetes.io/source-cluster"
MADE_BY = "app.kubernetes.io/managed-by"
"""With MANAGER, it marks a ServiceImport or a derived Service as ours."""
ORIGINS = "rollcall.dev/origins"

NO_TARGET = "", "", ""

_CARRIED = ("generateName", "annotations", "finalizers")
_LONGEST_ORIGINS = 64 * 1024  # an object's annotations may total 256 KiB


class SlicePort(NamedTuple):
    name: str
    port: int
    protocol: str
    app_protocol: str

    def to_body(self) -> Body:
        body = {"name": self.name, "port": self.port, "protocol": self.protocol}
        return body | ({"appProtocol": self.app_protocol} if self.app_protocol else {})


class Endpoint(NamedTuple):
    addresses: tuple[str, ...]
    hostname: str | None
    pod: tuple[str, str, str]
    """The kind, namespace and name of the target."""
    uid: str
    ready: bool | None
    serving: bool | None
    terminating: bool | None
    node: str | None
    zone: str | None
    for_zones: tuple[str, ...] = ()
    for_nodes: tuple[str, ...] = ()
    origins: frozenset[str] = frozenset()
    """The imports and exports that an endpoint with no pod is from, as far as that is known."""

    @property
    def is_ready(self) -> bool:
        return self.ready is not False  # the API reads a missing one as true

    @property
    def identity(self) -> object:
        """The fields that cannot change without making it another endpoint.

        They include the UID, since a recreated pod can be heard of before its predecessor's
        deletion is.
        """
        return self[:4]

    def to_body(self) -> Body:
        kind, namespace, name = self.pod
        target = {"kind": kind, "namespace": namespace, "name": name, "uid": self.uid}
        hints = {"forZones": self.for_zones, "forNodes": self.for_nodes}
        body = {
            "addresses": self.addresses,
            "conditions": {
                "ready": self.ready,
                "serving": self.serving,
                "terminating": self.terminating,
            },
            "targetRef": target if name else None,
            "hostname": self.hostname,
            "nodeName": self.node,
            "zone": self.zone,
            "hints": {key: [{"name": n} for n in names] for key, names in hints.items() if names},
        }
        return {key: value for key, value in body.items() if value}


class Group(NamedTuple):
    """What the endpoints of one slice have in common."""

    family: str
    ports: frozenset[SlicePort]


class Content(NamedTuple):
    labels: Labels
    owner: str | None
    """The UID of the Service that controls the slice."""
    group: Group
    endpoints: tuple[Endpoint, ...]


class Slice(NamedTuple):
    uid: str
    name: str
    version: int
    service: SourceKey
    deleting: bool
    content: Content
    carried: Body = MappingProxyType({})
    """Metadata that is not ours to decide, and that an update must carry over."""

    @property
    def manager(self) -> str | None:
        return self.content.labels.get(MANAGED_BY)

    @property
    def is_ours(self) -> bool:
        """Whether it is one that Rollcall keeps for a Service's backends."""
        return self.manager == MANAGER

    @property
    def is_from_a_selector(self) -> bool:
        """Whether Kubernetes listed pods in it, or in the Endpoints that it mirrors.

        Endpoints that are written by hand, to add addresses on purpose, name no pod.
        """
        managed = self.manager in (KUBERNETES_MANAGER, MIRRORING_MANAGER)
        return managed and any(each.pod[0] == "Pod" for each in self.content.endpoints)


def origin_of(backend: SourceKey, cluster: str = "") -> str:
    """Name an import, or one cluster's share of a name in the cluster set."""
    return name_of(backend) + (f"@{cluster}" if cluster else "")


def origins_annotation(endpoints: Iterable[Endpoint]) -> dict[str, str]:
    """Return the annotation that lists each origin's addresses, if there are any and it fits."""
    addresses = defaultdict(list)
    for endpoint in endpoints:
        for origin in endpoint.origins:
            addresses[origin].append(endpoint.addresses[0])
    text = json.dumps(addresses, sort_keys=True, separators=(",", ":"))
    return {ORIGINS: text} if addresses and len(text) <= _LONGEST_ORIGINS else {}


def parse_slice(body: Body) -> Slice:
    metadata = body["metadata"]
    labels = metadata.get("labels") or {}
    owner = controller_of(body)
    service = labels.get(SERVICE_NAME) or owner.get("name", "")
    ports = frozenset(
        SlicePort(p.get("name", ""), p.get("port", 0), p["protocol"], p.get("appProtocol", ""))
        for p in body.get("ports") or ()
    )
    endpoints = tuple(map(_parse_endpoint, body.get("endpoints") or ()))
    if recorded := (metadata.get("annotations") or {}).get(ORIGINS):
        origins = _parse_origins(recorded)
        endpoints = tuple(
            each._replace(origins=frozenset(origins.get(each.addresses[0], ())))
            for each in endpoints
        )
    return Slice(
        uid=metadata["uid"],
        name=metadata["name"],
        version=int(metadata["resourceVersion"]),
        service=SourceKey("service", metadata["namespace"], service),
        deleting=bool(metadata.get("deletionTimestamp")),
        content=Content(labels, owner.get("uid"), Group(body["addressType"], ports), endpoints),
        carried={key: metadata[key] for key in _CARRIED if key in metadata},
    )


def _parse_origins(text: str) -> Mapping[str, set[str]]:
    """Return the origins of each address. An annotation that cannot be read records none."""
    origins = defaultdict(set)
    try:
        for origin, addresses in json.loads(text).items():
            for address in addresses:
                origins[address].add(origin)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return origins


def _parse_endpoint(raw: Body) -> Endpoint:
    conditions, target = raw.get("conditions") or {}, raw.get("targetRef") or {}
    node, zone, hints = raw.get("nodeName"), raw.get("zone"), raw.get("hints")
    return Endpoint(
        addresses=tuple(raw["addresses"]),
        hostname=raw.get("hostname"),
        pod=(
            intern(target.get("kind", "")),
            intern(target.get("namespace", "")),
            target.get("name", ""),
        ),
        uid=target.get("uid", ""),
        ready=conditions.get("ready"),
        serving=conditions.get("serving"),
        terminating=conditions.get("terminating"),
        node=node and intern(node),
        zone=zone and intern(zone),
        for_zones=tuple(each["name"] for each in hints.get("forZones") or ()) if hints else (),
        for_nodes=tuple(each["name"] for each in hints.get("forNodes") or ()) if hints else (),
    )
