"""Turning App Mesh's objects into Rollcall's VirtualNodes and Gateway API's routes. No I/O."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rollcall.model.appmesh import cloud_map_of, find_mesh, parse_mesh
from rollcall.model.bodies import (
    APP_MESH_NODE,
    CLOUD_MAP_IMPORT,
    MESH,
    NAMESPACE,
    TRIGGER_TIME,
    VIRTUAL_NODE,
    VIRTUAL_ROUTER,
    VIRTUAL_SERVICE,
    Body,
    Kind,
)
from rollcall.model.cloudmap import INSTANCE_PORT, MESH_KEY, CloudMapSpec, is_reserved
from rollcall.model.placeholders import find_placeholders, ref_of, repointing_commands
from rollcall.model.problems import RollcallError
from rollcall.model.selectors import parse_selector
from rollcall.model.virtual_services import Converted, VirtualServices
from rollcall.model.virtualnodes import VIRTUAL_NODES

_CARRIED = {"awsName", "meshRef", "podSelector", "listeners", "serviceDiscovery"}
# By which Argo CD, Flux, Helm, kapp, kpt and `kubectl apply --prune` know their objects.
_TRACKING = re.compile(
    r"app\.kubernetes\.io/(instance=|managed-by=Helm$)|argocd\.argoproj\.io/(instance|tracking-id|"
    r"installation-id)=|(kustomize|helm)\.toolkit\.fluxcd\.io/name(space)?=|meta\.helm\.sh/|"
    r"kapp\.k14s\.io/(app|association|identity|original.*)=|config\.k8s\.io/owning-inventory=|"
    r"applyset\.kubernetes\.io/part-of="
)
_WRITTEN_BY_PROGRAMS = {"kubectl.kubernetes.io/last-applied-configuration", TRIGGER_TIME}
_WHEN_TO_REPOINT = "Once the converted nodes are applied, and before App Mesh's are deleted"
_RETRY_NOTE = (
    "Only Gateway API's experimental HTTPRoute CRD has `retry`. With the standard one, give "
    "kubectl --validate=warn, and only failed connections are retried."
)
_PROTOCOLS = ("http", "http2", "grpc", "tcp")


@dataclass
class Migration:
    objects: Sequence[Body]
    namespace: str | None
    """For the objects that name none. With None, nor will their converted forms."""
    mesh_name: str | None = None
    """Stands in for a Mesh that is not among the objects."""
    from_cluster: bool = False
    """Then a Service that is not among the objects does not exist. Files may only lack it."""
    with_routes: bool = True
    notes: list[str] = field(default_factory=list)
    """What has no equivalent, and what had to be assumed."""

    @property
    def default_namespace(self) -> str:
        return self.namespace or "default"

    def convert(self) -> list[Body]:
        """Return the VirtualNodes, and after them the routes and whatever else those need."""
        converted: dict[str, Body] = {}
        for name, new in (*self._nodes(), *self._routes()):
            if converted.setdefault(self._describe(new), new) != new:
                raise RollcallError("BadManifest", f"{name} is given twice, differently.")
        self._note_placeholders()
        if any(
            "retry" in rule for new in converted.values() for rule in new["spec"].get("rules", ())
        ):
            self.notes.append(_RETRY_NOTE)
        return list(converted.values())

    def _of_kind(self, kind: Kind) -> Iterator[tuple[str, Body]]:
        return ((self._describe(body), body) for body in self.objects if kind.describes(body))

    def _nodes(self) -> Iterator[tuple[str, Body]]:
        for body in self.objects:
            if not body["apiVersion"].startswith("appmesh.k8s.aws/") or MESH.describes(body):
                continue
            name = self._describe(body)
            if body["kind"] == APP_MESH_NODE.name:
                with _reading(name):
                    yield name, self._virtual_node(body, name)
            elif body["kind"] not in (VIRTUAL_SERVICE.name, VIRTUAL_ROUTER.name):
                self.notes.append(f"{name}: Rollcall has no equivalent for this kind.")
            elif body["apiVersion"] != VIRTUAL_SERVICE.api_version:
                self.notes.append(f"{name}: only {VIRTUAL_SERVICE.api_version} is converted.")
            elif not self.with_routes:
                self.notes.append(f"{name}: not converted, since routes are off; see --routes.")

    def _routes(self) -> Iterator[tuple[str, Body]]:
        if not self.with_routes:
            return
        with _reading("A Service"):
            services = VirtualServices(self.objects, self.default_namespace)
        for name, body in self._of_kind(VIRTUAL_SERVICE):
            with _reading(f"{name}, or its router"):
                ref = ref_of(body["metadata"], self.default_namespace)
                note = partial(self._note, name)
                for each in services.convert(ref, body.get("spec") or {}, note):
                    yield name, self._inheriting(each, body["metadata"], name)
        for name, body in self._of_kind(VIRTUAL_ROUTER):
            if ref_of(body["metadata"], self.default_namespace) not in services.used_routers:
                self._note(name, "it gets no route, since no VirtualService here has it.")

    def _note(self, name: str, text: str) -> None:
        self.notes.append(f"{name}: {text}")

    def _inheriting(self, new: Converted, old: Body, name: str) -> Body:
        """Give an object its VirtualService's metadata, unless it may serve several."""
        inherited = {} if new.api == CLOUD_MAP_IMPORT else old
        is_assumed = not old.get("namespace") and new.ref.namespace == self.default_namespace
        own = {"name": new.ref.name, "namespace": None if is_assumed else new.ref.namespace}
        return new.api.body(self._metadata({**inherited, **own}, name), spec=new.spec)

    def _note_placeholders(self) -> None:
        try:
            found = find_placeholders(self.objects, self.default_namespace)
            commands = repointing_commands(self.objects, self.default_namespace)
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"A VirtualService, a VirtualRouter or a Service is malformed ({error!r})."
            raise RollcallError("BadManifest", cause) from error
        for each in found:
            if self.from_cluster and not each.exists:
                continue
            self.notes.append(str(each))
            if each.nodes:
                self.notes.append(f"  {_WHEN_TO_REPOINT}: {each.command(VIRTUAL_NODES.name)}")
        for service, command in commands.items():
            self.notes.append(f"Service {'/'.join(service)} has App Mesh nodes as backends.")
            self.notes.append(f"  {_WHEN_TO_REPOINT}: {command}")

    def _describe(self, body: Body) -> str:
        metadata = body.get("metadata")
        if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
            raise RollcallError("BadManifest", f"A {body['kind']} has no metadata.name.")
        namespace = metadata.get("namespace") or self.default_namespace
        return f"{body['kind']} {namespace}/{metadata['name']}"

    def _virtual_node(self, body: Body, name: str) -> Body:
        if not APP_MESH_NODE.describes(body):
            raise ValueError(f"only {APP_MESH_NODE.api_version} can be converted")
        old, spec = body["metadata"], body.get("spec") or {}
        namespace = old.get("namespace") or self.default_namespace
        new: dict[str, Any] = {}
        if (selector := spec.get("podSelector")) is not None:
            parse_selector(selector)
            new["podSelector"] = selector
        if listeners := spec.get("listeners"):
            new["listeners"] = [_listener(each["portMapping"]) for each in listeners]
        if cloud_map := cloud_map_of(spec, namespace, old["name"]):
            mesh = self._mesh(spec, namespace, name)
            if cloud_map.port and not listeners:  # from a hand-written attribute
                new["listeners"] = [_listener({"port": cloud_map.port.port, "protocol": "tcp"})]
            new["serviceDiscovery"] = {"awsCloudMap": _cloud_map(cloud_map, mesh)}
            if not (old.get("namespace") or spec.get("awsName")):
                self.notes.append(
                    f"{name}: its namespace is assumed, and is part of an attribute; see -n."
                )
        self.notes += [f"{name}: no equivalent for {lost}." for lost in _losses(spec)]
        return VIRTUAL_NODE.body(self._metadata(old, name), spec=new)

    def _metadata(self, old: Body, name: str) -> Body:
        new = {"name": old["name"], "namespace": old.get("namespace") or self.namespace}
        dropped = []
        for part in ("labels", "annotations"):
            given = {k: "" if v is None else v for k, v in (old.get(part) or {}).items()}
            if untyped := [key for key, value in given.items() if not isinstance(value, str)]:
                raise TypeError(f"{untyped[0]} must be text")
            tracking = {key for key, value in given.items() if _TRACKING.match(f"{key}={value}")}
            new[part] = {k: v for k, v in given.items() if k not in tracking | _WRITTEN_BY_PROGRAMS}
            dropped += sorted(tracking)
        if dropped:
            self.notes.append(
                f"{name}: dropped {', '.join(dropped)}. Your deployment tool would take the new "
                "object for its own, and prune it. It adds them again once the object is in Git."
            )
        return {key: value for key, value in new.items() if value}

    def _mesh(self, spec: Body, namespace: str, name: str) -> str | None:
        meshes = list(
            {m.name: m for m in (parse_mesh(b) for b in self.objects if MESH.describes(b))}.values()
        )
        labels = {"kubernetes.io/metadata.name": namespace}
        for body in self.objects:
            if NAMESPACE.describes(body) and body["metadata"]["name"] == namespace:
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


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn whatever a malformed object makes the block raise into an error that names it."""
    try:
        yield
    except KeyError as error:
        raise RollcallError("BadManifest", f"{name}: the field {error} is missing.") from error
    except (TypeError, AttributeError) as error:
        cause = f"a field has the wrong type ({error}); a value like 1 or true may need quotes"
        raise RollcallError("BadManifest", f"{name}: {cause}.") from error
    except (ValueError, RollcallError) as error:
        raise RollcallError("BadManifest", f"{name}: {error}") from error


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
        is_kept = each["key"] == INSTANCE_PORT and not spec.get("listeners")
        if is_reserved(each["key"]) and not is_kept:
            yield f"the reserved attribute {each['key']}"
