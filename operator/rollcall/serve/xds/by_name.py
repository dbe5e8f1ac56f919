"""The virtual host that sends each request to the cluster that its Host header names.

It is plain JSON, since a printed bootstrap has it too. A script does the naming, because a virtual
host for each name would have every Envoy sent all of them again whenever one came or went.
"""

import json
from collections.abc import Iterable

from rollcall.model.bodies import Body
from rollcall.model.kinds import subdomains
from rollcall.model.names import NameRules
from rollcall.serve.xds.defaults import DEFAULT_ACTION, DEFAULT_PORT

SERVER_CLUSTER = "rollcall"
"""The name that a bootstrap gives the xDS server."""

_HEADER = "x-rollcall-cluster"
_LUA_PER_ROUTE = "type.googleapis.com/envoy.extensions.filters.http.lua.v3.LuaPerRoute"

# `whole` undoes `NameRules.short_forms`.
_SCRIPT = """\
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


def by_name(rules: NameRules | None) -> Body:
    """Without the server's `rules`, no name is taken for a short form."""
    script = _SCRIPT % {
        "domain": json.dumps(rules.cluster_domain if rules else ""),
        "subdomains": _table(subdomains()),
        "zones": _table(rules.all_zones if rules else ()),
        "header": _HEADER,
        "port": DEFAULT_PORT,
    }
    naming = {"@type": _LUA_PER_ROUTE, "source_code": {"inline_string": script}}
    # On a listener with no Lua filter, a caller could reach the server under Envoy's certificate.
    to_server = {"name": _HEADER, "string_match": {"exact": SERVER_CLUSTER}}
    return {
        "name": "all",
        "domains": ["*"],
        "typed_per_filter_config": {"envoy.filters.http.lua": naming},
        "request_headers_to_remove": [_HEADER],
        "routes": [
            {"match": {"prefix": "/", "headers": [to_server]}, "direct_response": {"status": 404}},
            {"match": {"prefix": "/"}, "route": {"cluster_header": _HEADER, **DEFAULT_ACTION}},
        ],
    }


def _table(names: Iterable[str]) -> str:
    return "{" + ", ".join(map(json.dumps, names)) + "}"
