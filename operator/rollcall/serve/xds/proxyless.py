"""The listener and the route that lead a gRPC channel from its target to a cluster. No I/O."""

from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.http.router.v3.router_pb2 import Router
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2

from rollcall.model.contracts import ContractPort
from rollcall.serve.xds.defaults import FROM_ADS
from rollcall.serve.xds.hosts import Host
from rollcall.serve.xds.resources import packed
from rollcall.serve.xds.routes import routes_of


def listener(name: str, host: Host, port: ContractPort) -> Listener:
    manager = http_connection_manager_pb2.HttpConnectionManager(
        rds={"config_source": FROM_ADS, "route_config_name": host.name_of(port)},
        http_filters=[{"name": "envoy.filters.http.router", "typed_config": packed(Router())}],
    )
    return Listener(name=name, api_listener={"api_listener": packed(manager)})


def route(name: str, host: Host, port: ContractPort) -> RouteConfiguration:
    virtual_host = {"name": name, "domains": ["*"], "routes": routes_of(host, port)}
    return RouteConfiguration(name=name, virtual_hosts=[virtual_host])
