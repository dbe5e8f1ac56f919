"""Every type of resource that is served, in the order in which a client must hear of them."""

from functools import partial

from rollcall.runtime.settings import Settings
from rollcall.serve.xds import envoy, istio, proxyless
from rollcall.serve.xds.outbound import Outbound
from rollcall.serve.xds.resources import ResourceType

_ENVOY = "type.googleapis.com/envoy.config."

CLUSTERS = _ENVOY + "cluster.v3.Cluster"
ENDPOINTS = _ENVOY + "endpoint.v3.ClusterLoadAssignment"
LISTENERS = _ENVOY + "listener.v3.Listener"
ROUTES = _ENVOY + "route.v3.RouteConfiguration"
# Istio 1.24 and later, and those before.
SERVICE_ENTRIES = [f"networking.istio.io/{each}/ServiceEntry" for each in ("v1", "v1alpha3")]


def served_types(settings: Settings) -> list[ResourceType]:
    rules = settings.name_rules
    entries = partial(istio.service_entries, settings.istio_trust_domain)
    return [
        ResourceType(CLUSTERS, "CDS", envoy.clusters, wildcard=True, complete=True),
        ResourceType(
            ENDPOINTS,
            "EDS",
            build_port=envoy.assignment,
            reads_backends=True,
            emptied=envoy.no_endpoints,
            follows=CLUSTERS,
        ),
        # No wildcard, because Envoy refuses an API listener.
        ResourceType(
            LISTENERS,
            "LDS",
            build_port=proxyless.listener,
            names=lambda host, port: host.authorities(rules, port),
            complete=True,
        ),
        ResourceType(
            ROUTES,
            "RDS",
            build_port=proxyless.route,
            aggregate=partial(Outbound, rules),
            refers_to=CLUSTERS,
        ),
        *(
            ResourceType(
                url, "ServiceEntry", entries, reads_backends=True, wildcard=True, complete=True
            )
            for url in SERVICE_ENTRIES
        ),
    ]
