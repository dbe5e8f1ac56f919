"""Reading a Service. What its annotations mean is in `annotations`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.model.bodies import Body, Labels
from rollcall.model.pods import Family, PortRef, canonical_ip
from rollcall.model.selectors import Requirement, Selector
from rollcall.model.sources import Source, identify

PREFIX = "rollcall.dev/"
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
    publish_not_ready: bool
    traffic_distribution: str | None
    annotations: Mapping[str, str]
    """Ours, without their prefix, as they are written."""
    accepted: Mapping[str, str] = field(default_factory=dict)
    """Those in force, which are the last valid ones."""


def parse_service(body: Body) -> Service:
    metadata, spec = body["metadata"], body["spec"]
    annotations: Mapping[str, str] = metadata.get("annotations") or {}
    external = spec.get("type") == "ExternalName"
    # Kubernetes lets the older Auto mode outrank trafficDistribution.
    auto = any(annotations.get(key, "").lower() == "auto" for key in _TOPOLOGY_MODES)
    return Service(
        **identify("service", body),
        selector=None if external else _selector(spec),
        labels=metadata.get("labels") or {},
        ports=tuple(map(_port, spec.get("ports") or ())),
        families=tuple(spec.get("ipFamilies") or ()),
        headless=spec.get("clusterIP") == "None",
        cluster_ips=tuple(canonical_ip(ip) for ip in spec.get("clusterIPs") or () if ip != "None"),
        external_name=spec.get("externalName", "").rstrip(".") if external else None,
        publish_not_ready=bool(spec.get("publishNotReadyAddresses")),
        traffic_distribution=None if auto else spec.get("trafficDistribution"),
        annotations={
            k[len(PREFIX) :]: v for k, v in annotations.items() if k.lower().startswith(PREFIX)
        },
    )


def _selector(spec: Body) -> Selector | None:
    # The API drops an empty selector, so unlike a VirtualNode's it cannot mean "every pod".
    pairs = sorted((spec.get("selector") or {}).items())
    return Selector(tuple(Requirement(k, frozenset({v})) for k, v in pairs)) if pairs else None


def _port(raw: Body) -> ServicePort:
    target = PortRef(raw.get("targetPort") or raw["port"], raw.get("protocol", "TCP"))
    return ServicePort(raw.get("name", ""), raw["port"], target, raw.get("appProtocol"))
