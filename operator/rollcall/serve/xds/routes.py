"""The routes of one name and port, which Envoy and gRPC read alike. No I/O."""

from envoy.config.route.v3.route_components_pb2 import Route, RouteAction
from envoy.extensions.retry.host.previous_hosts.v3 import previous_hosts_pb2  # noqa: F401
from google.protobuf.json_format import ParseDict

from rollcall.model.contracts import ContractPort
from rollcall.serve.xds.defaults import DEFAULT_ACTION
from rollcall.serve.xds.hosts import Host

_DEFAULT_ACTION = ParseDict(dict(DEFAULT_ACTION), RouteAction())


def routes_of(host: Host, port: ContractPort) -> list[Route]:
    route = Route(match={"prefix": ""}, route=_DEFAULT_ACTION)
    route.route.cluster = host.name_of(port)
    return [route]
