"""The VirtualNode source kind."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from rollcall.model import outputs
from rollcall.model.annotation_values import is_exported
from rollcall.model.bodies import VIRTUAL_NODE, Body
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.pods import PortRef
from rollcall.model.problems import RollcallError
from rollcall.model.source_kind import SourceKind, StatusShape
from rollcall.model.sources import Source, identify, specified, with_protection


class Listener(NamedTuple):
    name: str
    port: PortRef
    protocol: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Listening(Source):
    """A source whose ports are given as listeners."""

    listeners: tuple[Listener, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class VirtualNode(Listening):
    """Rollcall's own VirtualNode."""


def parse_virtual_node(body: Body) -> VirtualNode:
    spec = body.get("spec") or {}
    listeners = tuple(map(_listener, spec.get("listeners") or ()))
    node = VirtualNode(
        **identify(VIRTUAL_NODES.name, body),
        listeners=listeners,
        hostnames=tuple(spec.get("hostnames") or ()),
    )
    try:
        node = replace(node, exported=is_exported(body["metadata"].get("annotations") or {}))
    except RollcallError as error:
        node = replace(node, exported=None, spec_warning=error.problem)
    node = with_protection(node, body)
    return specified(node, spec, lambda: _cloud_map(spec, listeners[0].port if listeners else None))


def _cloud_map(spec: Body, port: PortRef | None) -> CloudMapSpec | None:
    raw = (spec.get("serviceDiscovery") or {}).get("awsCloudMap")
    if raw is None:
        return None
    dns = raw.get("dns") or {}
    return CloudMapSpec(
        target=Target(raw.get("namespaceName", ""), raw.get("serviceName", "")),
        port=port,
        attributes=tuple((each["key"], each["value"]) for each in raw.get("attributes") or ()),
        pod_labels=tuple(raw.get("podLabels") or ()),
        health_check=raw.get("healthCheck"),
        ttl=dns.get("ttl"),
        record_types=frozenset(dns.get("recordTypes") or ()),
        create_service=raw.get("createService", True),
        retain=raw.get("deletionPolicy") == "Retain",
        adopt=raw.get("adopt", False),
    )


def _listener(raw: Body) -> Listener:
    protocol = raw["portMapping"].get("protocol", "tcp")
    port = PortRef(raw["portMapping"]["port"], "UDP" if protocol == "udp" else "TCP")
    return Listener(raw.get("name", ""), port, protocol)


VIRTUAL_NODES = SourceKind(
    name="virtualnode",
    api=VIRTUAL_NODE,
    parse=parse_virtual_node,
    outputs=(
        outputs.CLOUD_MAP,
        outputs.NAMES,
        outputs.ISTIO,
        outputs.EXPORT,
        outputs.MERGED_EXPORT,
    ),
    status=StatusShape(pod_counts=True),
    finalizer="rollcall.dev/cloud-map",
    takes_trigger_time=True,
    is_backend=True,
    is_route_parent=True,
    subdomain="vn",
    identity_field="virtualNodes",
)
