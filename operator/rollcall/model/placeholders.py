"""App Mesh's placeholder Services, which had no selector and only made a name resolve. No I/O.

The sidecar sent their traffic on to the nodes behind a VirtualService. Without it, they lead
nowhere until they name those nodes as backends.
"""

import re
import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from rollcall.model.annotation_values import PREFIX, comma_list
from rollcall.model.bodies import (
    APP_MESH_NODE,
    SERVICE,
    VIRTUAL_ROUTER,
    VIRTUAL_SERVICE,
    Body,
    Kind,
)
from rollcall.model.problems import some_of
from rollcall.model.sources import APP_MESH
from rollcall.model.virtualnodes import VIRTUAL_NODES

KINDS = VIRTUAL_SERVICE, VIRTUAL_ROUTER, APP_MESH_NODE, SERVICE
"""Those that `find_placeholders` reads."""

_BACKENDS = f"{PREFIX}backends"
_SERVICE_NAME = re.compile(r"([a-z0-9-]+)(?:\.([a-z0-9-]+)(\.svc(?:\..*)?)?)?\.?")
_ROUTES = "httpRoute", "http2Route", "grpcRoute", "tcpRoute"


class Ref(NamedTuple):
    namespace: str
    name: str


class Placeholder(NamedTuple):
    service: Ref
    exists: bool
    """The Service is among the objects, and is not only implied by a VirtualService's name."""
    nodes: tuple[str, ...]
    """The names of those behind it that can be its backends."""
    caveats: tuple[str, ...]

    def command(self, kind: str = APP_MESH) -> str:
        return _annotate(self.service, [f"{kind}/{name}" for name in self.nodes])

    def __str__(self) -> str:
        fix = f"Run: {self.command()}" if self.nodes else "No node can be its backend."
        start = f"Service {'/'.join(self.service)} leads nowhere without the sidecar."
        return " ".join([start, *self.caveats, fix])


def find_placeholders(objects: Sequence[Body], default_namespace: str) -> list[Placeholder]:
    """Return the Services that need backends."""
    by_kind = {kind: by_ref(objects, kind, default_namespace) for kind in KINDS}
    found = {}
    for ref, spec in _specs(by_kind[VIRTUAL_SERVICE]):
        hostname = hostname_of(ref, spec)
        if (named := service_named(hostname, ref.namespace)) is None:
            continue
        name, is_certain = named
        service = by_kind[SERVICE].get(name)
        if _is_placeholder(service) if service else is_certain:
            targets = _targets(spec.get("provider") or {}, ref, by_kind[VIRTUAL_ROUTER])
            found[name] = _placeholder(name, service, targets, by_kind[APP_MESH_NODE])
    return [found[name] for name in sorted(found)]


def hostname_of(virtual_service: Ref, spec: Body) -> str:
    return spec.get("awsName") or f"{virtual_service.name}.{virtual_service.namespace}"


def service_named(hostname: str, namespace: str) -> tuple[Ref, bool] | None:
    """Return the Service that a hostname may stand for, and whether it can be nothing else."""
    match = _SERVICE_NAME.fullmatch(hostname.lower())
    return (Ref(match[2] or namespace, match[1]), bool(match[3])) if match else None


def repointing_commands(objects: Sequence[Body], default_namespace: str) -> dict[Ref, str]:
    """Return, by Service, the command that swaps its App Mesh backends for the converted ones."""
    nodes = by_ref(objects, APP_MESH_NODE, default_namespace)
    commands = {}
    for ref, service in sorted(by_ref(objects, SERVICE, default_namespace).items()):
        before = comma_list((service["metadata"].get("annotations") or {}).get(_BACKENDS) or "")
        after = [_converted(backend, ref.namespace, nodes) for backend in before]
        if after != before:
            commands[ref] = _annotate(ref, after)
    return commands


def _converted(backend: str, namespace: str, nodes: Container[Ref]) -> str:
    kind, _, name = (part.strip() for part in backend.partition("/"))
    if kind.lower() == APP_MESH and Ref(namespace, name) in nodes:
        return f"{VIRTUAL_NODES.name}/{name}"
    return backend


def _annotate(service: Ref, backends: Sequence[str]) -> str:
    annotation = f"{_BACKENDS}={','.join(backends)}"
    namespace, name = service
    return shlex.join(
        ["kubectl", "-n", namespace, "annotate", "--overwrite", "service", name, annotation]
    )


def by_ref(objects: Sequence[Body], kind: Kind, namespace: str) -> dict[Ref, Body]:
    return {ref_of(each["metadata"], namespace): each for each in objects if kind.describes(each)}


def _specs(bodies: Mapping[Ref, Body]) -> Iterator[tuple[Ref, Body]]:
    return ((ref, body.get("spec") or {}) for ref, body in bodies.items())


def ref_of(raw: Body, namespace: str) -> Ref:
    return Ref(raw.get("namespace") or namespace, raw["name"])


def _is_placeholder(service: Body) -> bool:
    spec, annotations = service.get("spec") or {}, service["metadata"].get("annotations") or {}
    leads_somewhere = spec.get("selector") or spec.get("type") == "ExternalName"
    return not (leads_somewhere or _BACKENDS in annotations)


def _targets(provider: Body, owner: Ref, routers: Mapping[Ref, Body]) -> list[Ref]:
    """Return the nodes that get some of a VirtualService's traffic."""
    if node := (provider.get("virtualNode") or {}).get("virtualNodeRef"):
        return [ref_of(node, owner.namespace)]
    reference = (provider.get("virtualRouter") or {}).get("virtualRouterRef")
    if not reference or (router := ref_of(reference, owner.namespace)) not in routers:
        return []
    routes = (routers[router].get("spec") or {}).get("routes") or ()
    actions = (route[kind]["action"] for route in routes for kind in _ROUTES if route.get(kind))
    targets = (each for action in actions for each in action["weightedTargets"])
    in_use = (each for each in targets if each.get("weight") and each.get("virtualNodeRef"))
    return list(dict.fromkeys(ref_of(each["virtualNodeRef"], router.namespace) for each in in_use))


def _placeholder(
    name: Ref, service: Body | None, targets: Sequence[Ref], nodes: Mapping[Ref, Body]
) -> Placeholder:
    specs = dict(_specs({ref: nodes[ref] for ref in targets if ref in nodes}))
    podless = [ref for ref, spec in specs.items() if spec.get("podSelector") is None]
    elsewhere = [ref for ref in targets if ref.namespace != name.namespace]
    usable = [ref for ref in targets if ref not in podless and ref not in elsewhere]
    caveats = [] if service else ["It is not among these objects; skip this if it has a selector."]
    for left_out, why in ((elsewhere, "is in another namespace"), (podless, "selects no pods")):
        caveats += (f"{'/'.join(ref)} {why}, and is left out." for ref in left_out)
    if len(usable) > 1:
        caveats.append(
            "Only xDS clients follow routes: other callers give every pod an equal share."
        )
    listeners = (each for ref in usable for each in specs.get(ref, {}).get("listeners") or ())
    offered = {each["portMapping"]["port"] for each in listeners}
    ports = (service.get("spec") or {}).get("ports") or () if service else ()
    wanted = {each.get("targetPort") or each["port"] for each in ports}
    if service and offered and not wanted & offered:
        caveats.append(f"Give it the targetPort {some_of(sorted(map(str, offered)))} first.")
    names = tuple(ref.name for ref in usable)
    return Placeholder(name, service is not None, names, tuple(caveats))
