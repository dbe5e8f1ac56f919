"""The files that point Envoy and gRPC at an xDS server. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.names import NAMESPACES_KEY
from rollcall.runtime.values import Address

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
    *,
    delta: bool,
) -> Body:
    metadata = {"metadata": {NAMESPACES_KEY: list(namespaces)}} if namespaces else {}
    ads = {
        "api_type": "DELTA_GRPC" if delta else "GRPC",
        "transport_api_version": "V3",
        "set_node_on_first_message_only": True,
        "grpc_services": [{"envoy_grpc": {"cluster_name": "rollcall"}}],
    }
    return {
        "node": {"id": client.node, "cluster": client.node, **metadata},
        **({"admin": {"address": _socket(admin)}} if admin else {}),
        "dynamic_resources": {
            "ads_config": ads,
            "cds_config": {"ads": {}, "resource_api_version": "V3"},
        },
        "static_resources": {"listeners": [_listener(listen)], "clusters": [_server(client)]},
    }


def _listener(address: Address) -> Body:
    """Return a listener that routes each request to the cluster that its Host header names."""
    route = {"match": {"prefix": "/"}, "route": {"cluster_header": ":authority"}}
    # Without this, a caller could reach the xDS server under Envoy's own certificate.
    not_ours = {
        "match": {
            "prefix": "/",
            "headers": [{"name": ":authority", "string_match": {"exact": "rollcall"}}],
        },
        "direct_response": {"status": 404},
    }
    router = {"@type": _EXTENSION + "filters.http.router.v3.Router"}
    manager = {
        "@type": _EXTENSION + "filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "outbound",
        "route_config": {
            "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [not_ours, route]}]
        },
        "http_filters": [{"name": "envoy.filters.http.router", "typed_config": router}],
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
        "name": "rollcall",
        "type": "STATIC" if client.server.ip else "STRICT_DNS",
        "connect_timeout": "5s",
        "typed_extension_protocol_options": {_HTTP_OPTIONS: http2},
        "load_assignment": {"cluster_name": "rollcall", "endpoints": endpoints},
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
