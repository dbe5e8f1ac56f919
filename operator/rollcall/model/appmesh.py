"""The App Mesh VirtualNode source kind, read as App Mesh's controller and webhook read it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollcall.model import outputs
from rollcall.model.bodies import APP_MESH_NODE, MESH, NAMESPACE, Body, Labels
from rollcall.model.cloudmap import (
    INSTANCE_PORT,
    AppMeshName,
    CloudMapSpec,
    Target,
    is_reserved,
    parse_port,
)
from rollcall.model.pods import PortRef
from rollcall.model.problems import RollcallError, some_of
from rollcall.model.selectors import Selector, parse_selector
from rollcall.model.source_kind import (
    Dependency,
    DependencyRecords,
    Predecessor,
    SourceKind,
    StatusShape,
)
from rollcall.model.sources import APP_MESH, Source, identify, specified, with_protection


class Mesh(NamedTuple):
    name: str
    aws_name: str
    selector: Selector | None
    deleting: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class AppMeshNode(Source):
    mesh_ref: str | None


def parse_mesh(body: Body) -> Mesh:
    metadata, spec = body["metadata"], body.get("spec") or {}
    try:
        raw = spec.get("namespaceSelector")
        selector = None if raw is None else parse_selector(raw)
    except RollcallError:
        selector = None
    name, deleting = metadata["name"], bool(metadata.get("deletionTimestamp"))
    return Mesh(name, spec.get("awsName") or name, selector, deleting)


def _namespace_labels(body: Body) -> Labels:
    return body["metadata"].get("labels") or {}


def parse_app_mesh_node(body: Body) -> AppMeshNode:
    spec = body.get("spec") or {}
    # By name alone: after a restore from a backup, the Mesh has another UID.
    node = AppMeshNode(**identify(APP_MESH, body), mesh_ref=(spec.get("meshRef") or {}).get("name"))
    node = with_protection(node, body)
    return specified(node, spec, lambda: cloud_map_of(spec, node.key.namespace, node.key.name))


def cloud_map_of(spec: Body, namespace: str, name: str) -> CloudMapSpec | None:
    if (raw := (spec.get("serviceDiscovery") or {}).get("awsCloudMap")) is None:
        return None
    attributes = {each["key"]: each["value"] for each in raw.get("attributes") or ()}
    return CloudMapSpec(
        target=Target(raw["namespaceName"], raw["serviceName"]),
        port=_port(spec.get("listeners"), attributes.get(INSTANCE_PORT)),
        attributes=tuple(pair for pair in attributes.items() if not is_reserved(pair[0])),
        pod_labels=("*",),
        app_mesh=AppMeshName(None, spec.get("awsName") or f"{name}_{namespace}"),
    )


def _port(listeners: Sequence[Body] | None, by_hand: str | None) -> PortRef | None:
    """With no listener, the controller passed a hand-written attribute through."""
    if listeners:
        return PortRef(listeners[0]["portMapping"]["port"])
    if by_hand is None:
        return None
    if (number := parse_port(by_hand)) is None:
        cause = f"The attribute {INSTANCE_PORT} is {by_hand[:20]!r}"
        raise RollcallError("InvalidSpec", f"{cause}. Make it a port from 1 to 65535.")
    return PortRef(number)


def find_mesh(reference: str | None, namespace: Labels, meshes: Collection[Mesh]) -> Mesh:
    """Return the Mesh that is referred to, or else the one that selects these namespace labels."""
    if reference:
        found = [mesh for mesh in meshes if mesh.name == reference]
    else:
        found = [mesh for mesh in meshes if mesh.selector and mesh.selector.matches(namespace)]
        found = [mesh for mesh in found if not mesh.deleting] or found
    if len(found) == 1:
        return found[0]
    cause = f"The Mesh {reference} does not exist" if reference else "No Mesh selects its namespace"
    if found:
        cause = (
            f"The Meshes {some_of(sorted(mesh.name for mesh in found))} all select its namespace"
        )
    raise RollcallError(
        "MeshNotFound",
        f"{cause}, so the attribute appmesh.k8s.aws/mesh is unknown. Put the Mesh right, or "
        "convert this VirtualNode with `rollcall migrate`.",
    )


def _in_mesh(node: AppMeshNode, records: DependencyRecords) -> AppMeshNode:
    """Add the name of the node's Mesh, or the problem that it has none."""
    if not (node.cloud_map and node.cloud_map.app_mesh):
        return node
    labels = records[NAMESPACE].get(node.key.namespace, {})
    try:
        mesh = find_mesh(node.mesh_ref, labels, records[MESH].values())
    except RollcallError as error:
        return replace(node, problem=node.problem or error.problem)
    name = node.cloud_map.app_mesh._replace(mesh=mesh.aws_name)
    return replace(node, cloud_map=replace(node.cloud_map, app_mesh=name))


CONTROLLER = Predecessor(
    product="App Mesh",
    lease="appmesh-controller-leader-election",
    other_finalizers=frozenset({"finalizers.appmesh.k8s.aws/aws-appmesh-resources"}),
)
APP_MESH_NODES = SourceKind(
    name=APP_MESH,
    api=APP_MESH_NODE,
    parse=parse_app_mesh_node,
    outputs=(outputs.CLOUD_MAP, outputs.NAMES),
    status=StatusShape(shared=True),  # AWS's schema would prune any field of ours
    finalizer="finalizers.appmesh.k8s.aws/aws-cloudmap-resources",
    setting="app_mesh",
    metric_label="AppMeshVirtualNode",
    honours_other_gates=False,  # as its controller did not
    takes_trigger_time=False,  # its owner has not asked for one, and a webhook may refuse it
    is_backend=True,
    depends_on=(Dependency(MESH, parse_mesh), Dependency(NAMESPACE, _namespace_labels)),
    resolve=_in_mesh,
    predecessor=CONTROLLER,
)
