"""The route configuration of an Envoy that takes calls to every name on one listener. No I/O."""

from functools import lru_cache

from envoy.config.route.v3.route_pb2 import RouteConfiguration

from rollcall.model.names import NameRules
from rollcall.runtime.multimap import MultiMap
from rollcall.serve.xds.defaults import OUTBOUND
from rollcall.serve.xds.hosts import Host
from rollcall.serve.xds.pieces import Encoded, Pieces
from rollcall.serve.xds.resources import Payload, Resource
from rollcall.serve.xds.routes import routes_of

# Envoy's own 404 would pass for the application's answer.
_UNKNOWN_NAME = {
    "match": {"prefix": ""},
    "direct_response": {"status": 503, "body": {"inline_string": "no such name and port\n"}},
}
_HEAD = RouteConfiguration(
    name=OUTBOUND, virtual_hosts=[{"name": "unknown", "domains": ["*"], "routes": [_UNKNOWN_NAME]}]
)


class Outbound:
    """Keeps each host's virtual hosts as bytes, so that a change serialises only its own."""

    def __init__(self, rules: NameRules) -> None:
        self._rules = rules
        self._pieces = Pieces()
        self._hosts: dict[str, tuple[frozenset[str], bytes]] = {}
        self._names: MultiMap[str, str] = MultiMap()  # by namespace
        self._narrowed = lru_cache(maxsize=64)(self._narrow)  # a workload's pods all ask alike

    def put(self, name: str, host: Host | None) -> None:
        piece = self._virtual_hosts(host) if host else b""
        for namespace in self._hosts.pop(name, ((), b""))[0]:
            self._names.discard(namespace, name)
        self._pieces.put(name, piece)
        self._narrowed.cache_clear()
        if host:
            self._hosts[name] = host.namespaces, piece
            for namespace in host.namespaces:
                self._names.add(namespace, name)

    def whole(self) -> Resource:
        return _resource(self._pieces)

    def narrowed(self, namespaces: frozenset[str]) -> Resource:
        return self._narrowed(namespaces)

    def _narrow(self, namespaces: frozenset[str]) -> Resource:
        names = {name for namespace in namespaces for name in self._names[namespace]}
        return _resource(*(self._hosts[name][1] for name in sorted(names)))

    def _virtual_hosts(self, host: Host) -> bytes:
        part = RouteConfiguration()
        for port in host.ports:
            part.virtual_hosts.add(
                name=host.name_of(port),
                domains=host.authorities(self._rules, port),
                routes=routes_of(host, port),
            )
        return bytes(part.SerializeToString(deterministic=True))


def _resource(*virtual_hosts: bytes | Pieces) -> Resource:
    return Resource.of(OUTBOUND, Payload.of(_HEAD, Encoded.joined(*virtual_hosts)))
