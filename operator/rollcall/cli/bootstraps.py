"""The files that point Envoy and gRPC at an xDS server. No I/O."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.kinds import subdomains
from rollcall.model.names import NAMESPACES_KEY, NameRules
from rollcall.runtime.values import Address
from rollcall.serve.xds.defaults import DEFAULT_ACTION, DEFAULT_PORT, FROM_ADS, NO_LIMIT, OUTBOUND

_EXTENSION = "type.googleapis.com/envoy.extensions."
_HTTP_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
_CLUSTER_HEADER = "x-rollcall-cluster"

# Turns a Host header into a cluster's name. It undoes `NameRules.short_forms`.
_NAMING = """\
local domain, subdomains, zones = %(domain)s, %(subdomains)s, %(zones)s

local function under(name, ancestors)
  for _, each in ipairs(ancestors) do
    if name:sub(-#each - 1) == "." .. each then return true end
  end
end

local function whole(name)
  if name:sub(-1) == "." then return name:sub(1, -2) end
  if domain == "" or under(name, zones) then return name end
  if name:find("^[^.]+%%.[^.]+$") then return name .. ".svc." .. domain end
  return under(name, subdomains) and name .. "." .. domain or name
end

function envoy_on_request(request)
  local name, port = request:headers():get(":authority"):lower():match("^([^:]*):?(.*)$")
  request:headers():replace("%(header)s", whole(name) .. ":" .. (port == "" and %(port)d or port))
end
"""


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
    routing = _routed_by_server() if rds else _routed_by_name(rules)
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
        "dynamic_resources": {"ads_config": ads, "cds_config": FROM_ADS},
        "static_resources": {
            "listeners": [_listener(listen, routing)],
            "clusters": [_server(client)],
        },
    }


def _routed_by_server() -> Body:
    rds = {"route_config_name": OUTBOUND, "config_source": FROM_ADS}
    return {"rds": rds, "http_filters": [_filter("router", "Router")]}


def _routed_by_name(rules: NameRules | None) -> Body:
    """Return the settings that send each request to the cluster that its Host header names."""
    route = {
        "match": {"prefix": "/"},
        "route": {"cluster_header": _CLUSTER_HEADER, **DEFAULT_ACTION},
        "request_headers_to_remove": [_CLUSTER_HEADER],
    }
    # A caller must never reach the xDS server under Envoy's own certificate.
    not_ours = {
        "match": {
            "prefix": "/",
            "headers": [{"name": ":authority", "string_match": {"exact": "rollcall"}}],
        },
        "direct_response": {"status": 404},
    }
    script = _NAMING % {
        "domain": json.dumps(rules.cluster_domain if rules else ""),
        "subdomains": _lua_list(subdomains()),
        "zones": _lua_list(rules.all_zones if rules else ()),
        "header": _CLUSTER_HEADER,
        "port": DEFAULT_PORT,
    }
    naming = _filter("lua", "Lua", default_source_code={"inline_string": script})
    return {
        "route_config": {
            "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [not_ours, route]}]
        },
        "http_filters": [naming, _filter("router", "Router")],
    }


def _lua_list(names: Sequence[str]) -> str:
    return "{" + ", ".join(map(json.dumps, names)) + "}"


def _filter(name: str, message: str, **settings: object) -> Body:
    config = {"@type": f"{_EXTENSION}filters.http.{name}.v3.{message}", **settings}
    return {"name": f"envoy.filters.http.{name}", "typed_config": config}


def _listener(address: Address, routing: Body) -> Body:
    manager = {
        "@type": _EXTENSION + "filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "outbound",
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "stream_idle_timeout": "0s",  # or a quiet stream is reset after five minutes
        "http2_protocol_options": {"max_concurrent_streams": NO_LIMIT},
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
