"""Every type of resource that is served, in the order in which a client must hear of them."""

from rollcall.serve.xds import envoy, istio, proxyless
from rollcall.serve.xds.resources import ResourceType

_ENVOY = "type.googleapis.com/envoy.config."

CLUSTERS = ResourceType(
    _ENVOY + "cluster.v3.Cluster", "CDS", envoy.clusters, wildcard=True, complete=True
)
ENDPOINTS = ResourceType(
    _ENVOY + "endpoint.v3.ClusterLoadAssignment",
    "EDS",
    build_port=envoy.assignment,
    reads_backends=True,
    emptied=envoy.no_endpoints,
    follows=CLUSTERS.url,
)
# No wildcard, because Envoy refuses an API listener.
LISTENERS = ResourceType(
    _ENVOY + "listener.v3.Listener", "LDS", build_port=proxyless.listener, complete=True
)
ROUTES = ResourceType(_ENVOY + "route.v3.RouteConfiguration", "RDS", build_port=proxyless.route)
SERVICE_ENTRIES = [
    ResourceType(
        f"networking.istio.io/{version}/ServiceEntry",
        "ServiceEntry",
        istio.service_entries,
        reads_backends=True,
        wildcard=True,
        complete=True,
    )
    for version in ("v1", "v1alpha3")  # Istio 1.24 and later, and those before
]

TYPES = [CLUSTERS, ENDPOINTS, LISTENERS, ROUTES, *SERVICE_ENTRIES]
