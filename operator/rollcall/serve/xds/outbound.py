"""The route configuration of an Envoy that takes calls to every name on one listener. No I/O."""

from functools import lru_cache

from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.http.lua.v3 import lua_pb2  # noqa: F401
from google.protobuf.json_format import ParseDict

from rollcall.model.names import NameRules
from rollcall.runtime.multimap import MultiMap
from rollcall.serve.xds.by_name import by_name
from rollcall.serve.xds.defaults import OUTBOUND
from rollcall.serve.xds.hosts import Host
from rollcall.serve.xds.pieces import Encoded, Pieces
from rollcall.serve.xds.resources import Payload, Resource
from rollcall.serve.xds.routes import routes_of


class Outbound:
    """Has a virtual host for each name and port that has routes, and one for all the rest.

    Each name's are kept as bytes, so that a change serialises only its own.
    """

    def __init__(self, rules: NameRules) -> None:
        self._rules = rules
        head = {"name": OUTBOUND, "virtual_hosts": [by_name(rules)]}
        self._head = ParseDict(head, RouteConfiguration())
        self._pieces = Pieces()
        self._routed: dict[str, tuple[frozenset[str], bytes]] = {}
        self._names: MultiMap[str, str] = MultiMap()  # by namespace
        self._narrowed = lru_cache(maxsize=64)(self._narrow)  # a workload's pods all ask alike

    def put(self, name: str, host: Host | None) -> None:
        piece = self._virtual_hosts(host) if host and host.routing.by_port else b""
        if not (piece or name in self._routed):
            return
        for namespace in self._routed.pop(name, ((), b""))[0]:
            self._names.discard(namespace, name)
        self._pieces.put(name, piece)
        self._narrowed.cache_clear()
        if host and piece:
            self._routed[name] = host.audience, piece
            for namespace in host.audience:
                self._names.add(namespace, name)

    def whole(self) -> Resource:
        return self._resource(self._pieces)

    def narrowed(self, namespaces: frozenset[str]) -> Resource:
        return self._narrowed(namespaces)

    def _narrow(self, namespaces: frozenset[str]) -> Resource:
        names = {name for namespace in namespaces for name in self._names[namespace]}
        return self._resource(*(self._routed[name][1] for name in sorted(names)))

    def _resource(self, *virtual_hosts: bytes | Pieces) -> Resource:
        return Resource.of(OUTBOUND, Payload.of(self._head, Encoded.joined(*virtual_hosts)))

    def _virtual_hosts(self, host: Host) -> bytes:
        part = RouteConfiguration()
        for port in (each for each in host.ports if each.port in host.routing.by_port):
            part.virtual_hosts.add(
                name=host.name_of(port),
                domains=host.authorities(self._rules, port),
                routes=routes_of(host, port),
            )
        return bytes(part.SerializeToString(deterministic=True))
