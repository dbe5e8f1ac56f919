"""The Service source kind. What its annotations mean is in `annotations`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.model import outputs
from rollcall.model.annotation_values import PREFIX
from rollcall.model.bodies import SERVICE, Body, Labels, controller_of
from rollcall.model.pods import Family, PortRef, canonical_ip
from rollcall.model.selectors import Requirement, Selector
from rollcall.model.slices import IMPORT_NAME, MADE_BY, MANAGER
from rollcall.model.source_kind import SourceKind, StatusShape
from rollcall.model.sources import Source, identify

_DEFAULT_AFFINITY = 10_800
_TOPOLOGY_MODES = (
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
)


class ServicePort(NamedTuple):
    name: str
    port: int
    target: PortRef
    app_protocol: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Service(Source):
    labels: Labels
    ports: tuple[ServicePort, ...]
    families: tuple[Family, ...]
    headless: bool
    cluster_ips: tuple[str, ...]
    external_name: str | None
    ingress: tuple[str, ...] | None
    """The IPs or hostnames of its load balancer. None unless it is of that type."""
    publish_not_ready: bool
    traffic_distribution: str | None
    affinity_timeout: int
    """In seconds. 0 means that there is no session affinity."""
    internal_traffic_policy: str
    owner: str | None
    """The UID of the object that controls it."""
    annotations: Mapping[str, str]
    """Ours, without their prefix, as they are written."""
    accepted: Mapping[str, str] = field(default_factory=dict)
    """Those in force, which are the last valid ones, in their shortest form."""

    @property
    def is_served(self) -> bool:
        """Always: a deleted Service keeps its address, and its name, until it has gone."""
        return True

    @property
    def is_marked_as_derived(self) -> bool:
        """Whether it has the labels of a Service that Rollcall derives from a ServiceImport."""
        return IMPORT_NAME in self.labels and self.labels.get(MADE_BY) == MANAGER

    @property
    def uses_rollcall(self) -> bool:
        return bool(self.annotations)


def parse_service(body: Body) -> Service:
    metadata, spec = body["metadata"], body["spec"]
    annotations: Mapping[str, str] = metadata.get("annotations") or {}
    external = spec.get("type") == "ExternalName"
    # Kubernetes lets the older Auto mode outrank trafficDistribution.
    auto = any(annotations.get(key, "").lower() == "auto" for key in _TOPOLOGY_MODES)
    return Service(
        **identify(SERVICES.name, body),
        selector=None if external else _selector(spec),
        labels=metadata.get("labels") or {},
        ports=tuple(map(_port, spec.get("ports") or ())),
        families=tuple(spec.get("ipFamilies") or ()),
        headless=spec.get("clusterIP") == "None",
        cluster_ips=tuple(canonical_ip(ip) for ip in spec.get("clusterIPs") or () if ip != "None"),
        external_name=spec.get("externalName", "").rstrip(".") if external else None,
        ingress=_ingress(body) if spec.get("type") == "LoadBalancer" else None,
        publish_not_ready=bool(spec.get("publishNotReadyAddresses")),
        traffic_distribution=None if auto else spec.get("trafficDistribution"),
        affinity_timeout=_affinity_timeout(spec),
        internal_traffic_policy=spec.get("internalTrafficPolicy", "Cluster"),
        owner=controller_of(body).get("uid"),
        annotations={
            k[len(PREFIX) :]: v for k, v in annotations.items() if k.lower().startswith(PREFIX)
        },
    )


def _selector(spec: Body) -> Selector | None:
    # The API drops an empty selector, so unlike a VirtualNode's it cannot mean "every pod".
    pairs = sorted((spec.get("selector") or {}).items())
    return Selector(tuple(Requirement(k, frozenset({v})) for k, v in pairs)) if pairs else None


def _affinity_timeout(spec: Body) -> int:
    if spec.get("sessionAffinity") != "ClientIP":
        return 0
    by_client = (spec.get("sessionAffinityConfig") or {}).get("clientIP") or {}
    return int(by_client.get("timeoutSeconds", _DEFAULT_AFFINITY))


def _ingress(body: Body) -> tuple[str, ...]:
    points = ((body.get("status") or {}).get("loadBalancer") or {}).get("ingress") or ()
    found = (canonical_ip(p["ip"]) if p.get("ip") else p.get("hostname") for p in points)
    return tuple(sorted(set(filter(None, found))))


def _port(raw: Body) -> ServicePort:
    target = PortRef(raw.get("targetPort") or raw["port"], raw.get("protocol", "TCP"))
    return ServicePort(raw.get("name", ""), raw["port"], target, raw.get("appProtocol"))


# It has no finalizer, because a Service is not ours to hold up.
SERVICES = SourceKind(
    name="service",
    api=SERVICE,
    parse=parse_service,
    outputs=(
        outputs.CLOUD_MAP,
        outputs.SLICES,
        outputs.NAMES,
        outputs.ISTIO,
        outputs.EXPORT,
        outputs.MERGED_EXPORT,
    ),
    status=StatusShape(
        summary="RollcallReady",  # tools read a plain Ready as the Service's health
        shared=True,
        observed_generation=False,
        mistake_fails_outputs=True,
    ),
    takes_trigger_time=True,
    is_route_parent=True,
    subdomain="svc",
    identity_field="services",
)
