"""The files that point Envoy and gRPC at an xDS server. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.names import NAMESPACES_KEY, NameRules
from rollcall.runtime.values import Address
from rollcall.serve.xds.by_name import SERVER_CLUSTER, by_name
from rollcall.serve.xds.defaults import FROM_ADS, NO_LIMIT, OUTBOUND

_EXTENSION = "type.googleapis.com/envoy.extensions."
_HTTP_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"


class Client(NamedTuple):
    server: Address
    node: str
    authority: str | None
    """The path of what the server's certificate is checked against. None means plaintext."""
    certificate: str | None
    key: str | None


def grpc_bootstrap(client: Client) -> Body:
    files = {
        "ca_certificate_file": client.authority,
        "certificate_file": client.certificate,
        "private_key_file": client.key,
    }
    tls = {"type": "tls", "config": {name: path for name, path in files.items() if path}}
    server = {
        "server_uri": str(client.server),
        "channel_creds": [tls if client.authority else {"type": "insecure"}],
        "server_features": ["xds_v3"],
    }
    return {"xds_servers": [server], "node": {"id": client.node}}


def envoy_bootstrap(
    client: Client,
    listen: Address,
    admin: Address | None,
    namespaces: Sequence[str],
    rules: NameRules | None,
    *,
    delta: bool,
    rds: bool,
) -> Body:
    """`rules` are the server's, if they are known."""
    routing: Body = {"route_config": {"virtual_hosts": [by_name(rules)]}}
    if rds:
        routing = {"rds": {"route_config_name": OUTBOUND, "config_source": FROM_ADS}}
    metadata = {"metadata": {NAMESPACES_KEY: list(namespaces)}} if namespaces else {}
    ads = {
        "api_type": "DELTA_GRPC" if delta else "GRPC",
        "transport_api_version": "V3",
        "set_node_on_first_message_only": True,
        "grpc_services": [{"envoy_grpc": {"cluster_name": SERVER_CLUSTER}}],
    }
    return {
        "node": {"id": client.node, "cluster": client.node, **metadata},
        **({"admin": {"address": _socket(admin)}} if admin else {}),
        "dynamic_resources": {"ads_config": ads, "cds_config": FROM_ADS},
        "static_resources": {
            "listeners": [_listener(listen, routing)],
            "clusters": [_server(client)],
        },
    }


def _filter(name: str, message: str) -> Body:
    config = {"@type": f"{_EXTENSION}filters.http.{name}.v3.{message}"}
    return {"name": f"envoy.filters.http.{name}", "typed_config": config}


def _listener(address: Address, routing: Body) -> Body:
    manager = {
        "@type": _EXTENSION + "filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "outbound",
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "stream_idle_timeout": "0s",  # or a quiet stream is reset after five minutes
        "http2_protocol_options": {"max_concurrent_streams": NO_LIMIT},
        "http_filters": [_filter("lua", "Lua"), _filter("router", "Router")],
        **routing,
    }
    chain = [{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}]
    return {"name": "outbound", "address": _socket(address), "filter_chains": [{"filters": chain}]}


def _server(client: Client) -> Body:
    keepalive = {"connection_keepalive": {"interval": "30s", "timeout": "10s"}}
    http2 = {
        "@type": f"type.googleapis.com/{_HTTP_OPTIONS}",
        "explicit_http_config": {"http2_protocol_options": keepalive},
    }
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": _socket(client.server)}}]}]
    return {
        "name": SERVER_CLUSTER,
        "type": "STATIC" if client.server.ip else "STRICT_DNS",
        "connect_timeout": "5s",
        "typed_extension_protocol_options": {_HTTP_OPTIONS: http2},
        "load_assignment": {"cluster_name": SERVER_CLUSTER, "endpoints": endpoints},
        **({"transport_socket": _tls(client)} if client.authority else {}),
    }


def _tls(client: Client) -> Body:
    host, kind = client.server.host, "IP_ADDRESS" if client.server.ip else "DNS"
    own = {
        "certificate_chain": {"filename": client.certificate},
        "private_key": {"filename": client.key},
    }
    common = {
        "alpn_protocols": ["h2"],
        "validation_context": {
            "trusted_ca": {"filename": client.authority},
            "match_typed_subject_alt_names": [{"san_type": kind, "matcher": {"exact": host}}],
        },
        **({"tls_certificates": [own]} if client.certificate else {}),
    }
    context = {
        "@type": _EXTENSION + "transport_sockets.tls.v3.UpstreamTlsContext",
        **({} if client.server.ip else {"sni": host}),
        "common_tls_context": common,
    }
    return {"name": "envoy.transport_sockets.tls", "typed_config": context}


def _socket(address: Address) -> Body:
    return {"socket_address": {"address": address.host or "0.0.0.0", "port_value": address.port}}
