"""Turning App Mesh's VirtualServices, with their VirtualRouters, into routes. No I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollcall.model.bodies import (
    APP_MESH_NODE,
    CLOUD_MAP_IMPORT,
    GRPC_ROUTE,
    HTTP_ROUTE,
    SERVICE,
    VIRTUAL_NODE,
    VIRTUAL_ROUTER,
    Body,
    Kind,
)
from rollcall.model.names import is_label
from rollcall.model.placeholders import Ref, by_ref, hostname_of, ref_of, service_named
from rollcall.model.routes.app_mesh import MeshRoute, Note, convert_routes

# The CRDs' limits for one route.
_MAX_RULES, _MAX_MATCHES = 16, 128
_LONGEST_STEM = 63 - len("-virtualservice")  # a longer name would have none in xDS


class Converted(NamedTuple):
    """An object to create, without the metadata that it inherits."""

    api: Kind
    ref: Ref
    spec: Body


class _Listener(NamedTuple):
    port: int | None
    protocol: str
    routes: Sequence[Body]
    """As a VirtualRouter has them."""

    def part_of(self, route: Body) -> Body | None:
        """Return what a route says for this listener, if it is for its protocol and its port."""
        spec: Body = route.get(f"{self.protocol}Route") or {}
        return spec if (spec.get("match") or {}).get("port") in (None, 0, self.port) else None


class VirtualServices:
    """Converts the VirtualServices among some objects, by what the others say."""

    def __init__(self, objects: Sequence[Body], default_namespace: str) -> None:
        self.used_routers: set[Ref] = set()
        self._routed: dict[tuple[Ref, int | None], Ref] = {}  # the VirtualService of each port
        self._nodes = by_ref(objects, APP_MESH_NODE, default_namespace)
        self._routers = by_ref(objects, VIRTUAL_ROUTER, default_namespace)
        self._services = by_ref(objects, SERVICE, default_namespace)

    def convert(self, ref: Ref, spec: Body, note: Note) -> Iterator[Converted]:
        """Yield the routes for a VirtualService, and any parent or backend that they need."""
        home, listeners = self._listeners(ref, spec.get("provider") or {}, note)
        for each in (each for each in listeners if each.protocol == "tcp"):
            note(f"no equivalent for routing TCP, on the port {each.port}.")
        if not (listeners := [each for each in listeners if each.protocol != "tcp"]):
            return
        hostname = hostname_of(ref, spec)
        if (parent := self._parent(ref, hostname, listeners, note)) is None:
            return
        if parent.spec:
            yield parent
        # A route is in its parent's namespace, where another VirtualService may have this name.
        name = ref.name if parent.ref.namespace == ref.namespace else ".".join(reversed(ref))
        for listener in listeners:
            if (first := self._routed.setdefault((parent.ref, listener.port), ref)) != ref:
                note(
                    f"its requests WOULD CHANGE to follow {'/'.join(first)}, which has its Service."
                )
                continue
            own = name if len(listeners) == 1 else f"{name}.{listener.port}"
            yield from self._for_listener(own, parent, listener, home, note)

    def _for_listener(
        self, name: str, parent: Converted, listener: _Listener, home: str, note: Note
    ) -> Iterator[Converted]:
        namespace, is_grpc = parent.ref.namespace, listener.protocol == "grpc"
        imports: list[Converted] = []
        routes = list(self._routes(listener, home, namespace, imports, note))
        yield from imports
        parents = [_reference(parent.api, parent.ref, namespace, listener.port)]
        # Of two routes that are created together, ties go to the first by name.
        for number, rules in enumerate(_in_parts(convert_routes(routes, note, is_grpc=is_grpc))):
            own = Ref(namespace, f"{name}.part{number:02}" if number else name)
            spec = {"parentRefs": parents, "rules": rules}
            yield Converted(GRPC_ROUTE if is_grpc else HTTP_ROUTE, own, spec)

    def _listeners(self, ref: Ref, provider: Body, note: Note) -> tuple[str, list[_Listener]]:
        """Return the provider's listeners, and the namespace in which its routes name nodes."""
        if node := (provider.get("virtualNode") or {}).get("virtualNodeRef"):
            own = self._spec(ref_of(node, ref.namespace)).get("listeners")
            unknown = [{"portMapping": {"port": None, "protocol": "http"}}]
            return ref.namespace, [_straight_to(node, each) for each in own or unknown]
        if not (named := (provider.get("virtualRouter") or {}).get("virtualRouterRef")):
            note("it gets no route, since it has no provider, or names one by its ARN.")
            return ref.namespace, []
        if (router := ref_of(named, ref.namespace)) not in self._routers:
            note(f"it gets no route, since its VirtualRouter {'/'.join(router)} was not found.")
            return ref.namespace, []
        self.used_routers.add(router)
        spec = self._routers[router].get("spec") or {}
        mappings = (each["portMapping"] for each in spec.get("listeners") or ())
        routes = spec.get("routes") or ()
        listeners = [_Listener(each["port"], each["protocol"], routes) for each in mappings]
        for route in (r for r in routes if not any(each.part_of(r) for each in listeners)):
            note(f"the route {route['name']} is LEFT OUT, since it suits no listener.")
        return router.namespace, listeners

    def _parent(
        self, ref: Ref, hostname: str, listeners: list[_Listener], note: Note
    ) -> Converted | None:
        """Return the Service that has the name, or else a VirtualNode that is made to have it."""
        name, is_certain = service_named(hostname, ref.namespace) or (None, False)
        if name and (is_certain or name in self._services or name.namespace == ref.namespace):
            if "." not in hostname:
                note(f"callers must now write {name.name}.{name.namespace}, with the namespace.")
            self._check_ports(name, listeners, note)
            return Converted(SERVICE, name, {})
        hostname = hostname.lower().removesuffix(".")
        if not all(map(is_label, hostname.split("."))):
            note(f"it gets no route, since a VirtualNode cannot have the hostname {hostname}.")
            return None
        if not all(each.port for each in listeners):
            note("it gets no route, since its node's listeners were not found.")
            return None
        note(f"{hostname} is served only inside a zone that --dns-zone names.")
        mappings = [{"portMapping": {"port": e.port, "protocol": e.protocol}} for e in listeners]
        own = ref._replace(name=f"{ref.name[:_LONGEST_STEM].rstrip('.')}-virtualservice")
        return Converted(VIRTUAL_NODE, own, {"hostnames": [hostname], "listeners": mappings})

    def _check_ports(self, name: Ref, listeners: list[_Listener], note: Note) -> None:
        spec = self._services.get(name, {}).get("spec") or {}
        present = {each["port"] for each in spec.get("ports") or ()}
        for each in listeners:
            if each.port and each.port not in present:
                note(f"its route needs a Service {'/'.join(name)} that has the port {each.port}.")

    def _routes(
        self, listener: _Listener, home: str, namespace: str, imports: list[Converted], note: Note
    ) -> Iterator[MeshRoute]:
        for route in listener.routes:
            if not (spec := listener.part_of(route)):
                continue
            backends: list[Body] = []
            for target in spec["action"]["weightedTargets"]:
                weight = _whole("weight", target["weight"])
                if "virtualNodeRef" not in target:
                    note(f"{route['name']}: a target that is named by its ARN is LEFT OUT.")
                    continue
                node = ref_of(target["virtualNodeRef"], home)
                backend = self._backend(node, note)
                if backend.spec:
                    imports.append(backend)
                port = target.get("port") or self._only_port(node)
                if backend.api == SERVICE:  # which cannot do without one
                    port = port or listener.port or 80
                reference = _reference(backend.api, backend.ref, namespace, port)
                backends.append({**reference, "weight": weight})
            yield MeshRoute(
                route["name"], _whole("priority", route.get("priority")), spec, backends
            )

    def _backend(self, node: Ref, note: Note) -> Converted:
        """Return what stands for a node. One with no pods was found through DNS or Cloud Map."""
        spec = self._spec(node)
        if node not in self._nodes or spec.get("podSelector") is not None:
            return Converted(VIRTUAL_NODE, node, {})
        discovery = spec.get("serviceDiscovery") or {}
        if cloud_map := discovery.get("awsCloudMap"):
            fields = "namespaceName", "serviceName", "attributes"
            query = {field: cloud_map[field] for field in fields if field in cloud_map}
            mappings = [
                {"portMapping": each["portMapping"]} for each in spec.get("listeners") or ()
            ]
            return Converted(CLOUD_MAP_IMPORT, node, {**query, "listeners": mappings})
        hostname = (discovery.get("dns") or {}).get("hostname", "")
        name, is_certain = service_named(hostname, node.namespace) or (None, False)
        if name and (is_certain or name in self._services):
            return Converted(SERVICE, name, {})
        note(f"{'/'.join(node)} has no pods and is no Service, so its share of requests WILL FAIL.")
        return Converted(VIRTUAL_NODE, node, {})

    def _spec(self, node: Ref) -> Body:
        return self._nodes.get(node, {}).get("spec") or {}

    def _only_port(self, node: Ref) -> int | None:
        ports = [each["portMapping"]["port"] for each in self._spec(node).get("listeners") or ()]
        return ports[0] if len(ports) == 1 else None


def _straight_to(node: Body, listener: Body) -> _Listener:
    """A node as the provider is a router with one route, which has its listener's timeouts."""
    port, protocol = listener["portMapping"]["port"], listener["portMapping"]["protocol"]
    action = {"weightedTargets": [{"virtualNodeRef": node, "port": port, "weight": 1}]}
    spec = {"action": action, "timeout": (listener.get("timeout") or {}).get(protocol)}
    return _Listener(port, protocol, [{"name": node["name"], f"{protocol}Route": spec}])


def _reference(api: Kind, ref: Ref, namespace: str, port: int | None) -> Body:
    """Refer to an object from a route in the given namespace."""
    return {
        "group": api.group,
        "kind": api.name,
        "name": ref.name,
        **({"namespace": ref.namespace} if ref.namespace != namespace else {}),
        **({"port": _whole("port", port)} if port else {}),
    }


def _whole(field: str, number: int | None) -> int | None:
    if number is not None and (type(number) is not int or number < 0):
        raise ValueError(f"the {field} {number!r} is not a whole number.")
    return number


def _in_parts(rules: Sequence[Body]) -> list[list[Body]]:
    """Split rules, in order, among as many routes as the CRDs' limits call for."""
    parts: list[list[Body]] = []
    for rule in rules:
        longer = [*parts[-1], rule] if parts else []
        matches = sum(len(each.get("matches", [{}])) for each in longer)
        if longer and len(longer) <= _MAX_RULES and matches <= _MAX_MATCHES:
            parts[-1] = longer
        else:
            parts.append([rule])
    return parts
