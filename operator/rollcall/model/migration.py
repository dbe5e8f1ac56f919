"""Turning App Mesh VirtualNodes into Rollcall's. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollcall.model.appmesh import cloud_map_of, find_mesh, parse_mesh
from rollcall.model.bodies import APP_MESH_NODE, MESH, NAMESPACE, VIRTUAL_NODE, Body, Kind
from rollcall.model.cloudmap import MESH_KEY, CloudMapSpec, is_reserved
from rollcall.model.problems import RollcallError
from rollcall.model.selectors import parse_selector

_CARRIED = {"awsName", "meshRef", "podSelector", "listeners", "serviceDiscovery"}
_PROTOCOLS = ("http", "http2", "grpc", "tcp")


@dataclass
class Migration:
    objects: Sequence[Body]
    default_namespace: str
    mesh_name: str | None = None
    """Stands in for a Mesh that is not among the objects."""
    notes: list[str] = field(default_factory=list)
    """What has no equivalent, and what had to be assumed."""

    def convert(self) -> list[Body]:
        converted: dict[str, Body] = {}
        for body in self.objects:
            if not str(body["apiVersion"]).startswith("appmesh.k8s.aws/") or _is(body, MESH):
                continue
            name = self._describe(body)
            if body["kind"] != APP_MESH_NODE.name:
                self.notes.append(f"{name}: no equivalent; Rollcall does no routing.")
            elif converted.setdefault(name, new := self._checked(body, name)) != new:
                raise RollcallError("BadManifest", f"{name} is given twice, differently.")
        return list(converted.values())

    def _describe(self, body: Body) -> str:
        metadata = body.get("metadata")
        if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
            raise RollcallError("BadManifest", f"A {body['kind']} has no metadata.name.")
        namespace = metadata.get("namespace") or self.default_namespace
        return f"{body['kind']} {namespace}/{metadata['name']}"

    def _checked(self, body: Body, name: str) -> Body:
        try:
            if not _is(body, APP_MESH_NODE):
                raise ValueError(f"only {APP_MESH_NODE.api_version} can be converted")
            return self._virtual_node(body, name)
        except KeyError as error:
            raise RollcallError("BadManifest", f"{name}: the field {error} is missing.") from error
        except (TypeError, AttributeError) as error:
            cause = f"a field has the wrong type ({error}); a value like 1 or true may need quotes"
            raise RollcallError("BadManifest", f"{name}: {cause}.") from error
        except (ValueError, RollcallError) as error:
            raise RollcallError("BadManifest", f"{name}: {error}") from error

    def _virtual_node(self, body: Body, name: str) -> Body:
        old, spec = body["metadata"], body.get("spec") or {}
        metadata = {
            "name": old["name"],
            "namespace": old.get("namespace") or self.default_namespace,
        }
        new: dict[str, Any] = {}
        if (selector := spec.get("podSelector")) is not None:
            parse_selector(selector)
            new["podSelector"] = selector
        if listeners := spec.get("listeners"):
            new["listeners"] = [_listener(each["portMapping"]) for each in listeners]
        if cloud_map := cloud_map_of(spec, metadata["namespace"], metadata["name"]):
            mesh = self._mesh(spec, metadata["namespace"], name)
            new["serviceDiscovery"] = {"awsCloudMap": _cloud_map(cloud_map, mesh)}
            if not (old.get("namespace") or spec.get("awsName")):
                self.notes.append(
                    f"{name}: its namespace is assumed, and is part of an attribute; see -n."
                )
        self.notes += [f"{name}: no equivalent for {lost}." for lost in _losses(spec)]
        return VIRTUAL_NODE.body(
            metadata | ({"labels": old["labels"]} if old.get("labels") else {}), spec=new
        )

    def _mesh(self, spec: Body, namespace: str, name: str) -> str | None:
        meshes = list(
            {m.name: m for m in (parse_mesh(b) for b in self.objects if _is(b, MESH))}.values()
        )
        labels = {"kubernetes.io/metadata.name": namespace}
        for body in self.objects:
            if _is(body, NAMESPACE) and body["metadata"]["name"] == namespace:
                labels |= body["metadata"].get("labels") or {}
        reference = (spec.get("meshRef") or {}).get("name")
        try:
            return find_mesh(reference, labels, meshes).aws_name
        except RollcallError:
            if self.mesh_name:
                return self.mesh_name
        guess: str | None = reference or (meshes[0].aws_name if len(meshes) == 1 else None)
        outcome = (
            f"is assumed to be {guess}" if guess else "is LEFT OUT, and callers may filter on it"
        )
        self.notes.append(
            f"{name}: its Mesh was not found, so {MESH_KEY} {outcome}. Give it with --mesh."
        )
        return guess


def _is(body: Body, kind: Kind) -> bool:
    return bool(body["apiVersion"] == kind.api_version and body["kind"] == kind.name)


def _listener(mapping: Body) -> Body:
    port, protocol = mapping["port"], mapping["protocol"]
    if type(port) is not int or not 0 < port < 65536 or protocol not in _PROTOCOLS:
        raise ValueError(
            f"{dict(mapping)} is not a port from 1 to 65535 with one of {', '.join(_PROTOCOLS)}"
        )
    return {"portMapping": {"port": port, "protocol": protocol}}


def _cloud_map(spec: CloudMapSpec, mesh: str | None) -> Body:
    assert spec.app_mesh
    attributes = dict(spec.attributes) | spec.app_mesh._replace(mesh=mesh).attributes
    CloudMapSpec(target=spec.target, attributes=tuple(attributes.items()))  # which checks they fit
    return {
        "namespaceName": spec.target.namespace,
        "serviceName": spec.target.service,
        "attributes": [{"key": key, "value": value} for key, value in attributes.items()],
        "podLabels": list(spec.pod_labels),
    }


def _losses(spec: Body) -> Iterator[str]:
    yield from (f"spec.{key}" for key in spec if key not in _CARRIED)
    for number, listener in enumerate(spec.get("listeners") or ()):
        yield from (f"spec.listeners[{number}].{key}" for key in listener if key != "portMapping")
    discovery = spec.get("serviceDiscovery") or {}
    if "dns" in discovery:
        yield "spec.serviceDiscovery.dns, which is a name that App Mesh looked up, not one to serve"
    for each in (discovery.get("awsCloudMap") or {}).get("attributes") or ():
        if is_reserved(each["key"]):
            yield f"the reserved attribute {each['key']}"
