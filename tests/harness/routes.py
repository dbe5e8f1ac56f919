"""Routes as a user would write them, and a reader of what they are compiled to."""

import re
from typing import NamedTuple

from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from rollcall.model.bodies import GRPC_ROUTE, HTTP_ROUTE
from tests.harness.xds import RDS, unpacked


def parent(name="web", kind="Service", **more):
    return {
        "group": "" if kind == "Service" else "rollcall.dev",
        "kind": kind,
        "name": name,
        **more,
    }


def backend(name, port=80, weight=1, kind="Service"):
    return parent(name, kind, weight=weight, **({"port": port} if port else {}))


def rule(to, *matches, port=80, **more):
    matched = {"matches": list(matches)} if matches else {}
    return {**matched, "backendRefs": [backend(to, port)], **more}


def path(value, kind="PathPrefix", **more):
    return {"path": {"type": kind, "value": value}, **more}


def filtered(kind, **settings):
    field = "urlRewrite" if kind == "URLRewrite" else kind[0].lower() + kind[1:]
    return {"type": kind, field: settings}


def http_route(rules, *parents, name="web", api=HTTP_ROUTE):
    return api.body(
        {"name": name}, spec={"parentRefs": list(parents or [parent()]), "rules": rules}
    )


def grpc_route(rules, *parents, name="web-grpc"):
    return http_route(rules, *parents, name=name, api=GRPC_ROUTE)


class Request(NamedTuple):
    path: str = "/"
    method: str = "GET"
    headers: dict = {}  # noqa: RUF012
    query: dict = {}  # noqa: RUF012


def compiled(world, name="web.shop.svc.cluster.local:80"):
    world.settle()
    resource = world.cache.of_type(RDS).resources[name]
    message = DiscoveryResponse.FromString(resource.sotw + resource.tail).resources[0]
    return unpacked(message).virtual_hosts[0].routes


def outcome(routes, request):
    """As a client decides: the first label of the cluster that a request goes to, or a status."""

    def holds(condition, given):
        value, matcher = given.get(condition.name), condition.string_match
        if value is None or matcher.HasField("exact"):
            return value == matcher.exact
        return re.fullmatch(matcher.safe_regex.regex, value)

    def takes(match):
        headers = {**request.headers, ":method": request.method}
        by_path = {
            "prefix": request.path.startswith(match.prefix),
            "path": request.path == match.path,
            "safe_regex": re.fullmatch(match.safe_regex.regex, request.path),
        }
        return (
            by_path[match.WhichOneof("path_specifier")]
            and all(holds(each, headers) for each in match.headers)
            and all(holds(each, request.query) for each in match.query_parameters)
        )

    route = next(each for each in routes if takes(each.match))
    if route.HasField("direct_response"):
        return route.direct_response.status
    cluster = route.route.cluster or route.route.weighted_clusters.clusters[0].name
    return cluster.partition(".")[0]
