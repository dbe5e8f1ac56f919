"""Reading a VirtualNode."""

from rollcall.model.bodies import Body
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.pods import PortRef
from rollcall.model.sources import Source, identify, specified


def parse_virtual_node(body: Body) -> Source:
    spec = body.get("spec") or {}
    return specified(Source(**identify("virtualnode", body)), spec, lambda: _cloud_map(spec))


def _cloud_map(spec: Body) -> CloudMapSpec | None:
    raw = (spec.get("serviceDiscovery") or {}).get("awsCloudMap")
    if raw is None:
        return None
    dns = raw.get("dns") or {}
    return CloudMapSpec(
        target=Target(raw.get("namespaceName", ""), raw.get("serviceName", "")),
        port=_first_port(spec),
        attributes=tuple((each["key"], each["value"]) for each in raw.get("attributes") or ()),
        pod_labels=tuple(raw.get("podLabels") or ()),
        health_check=raw.get("healthCheck"),
        ttl=dns.get("ttl"),
        record_types=frozenset(dns.get("recordTypes") or ()),
        create_service=raw.get("createService", True),
        retain=raw.get("deletionPolicy") == "Retain",
    )


def _first_port(spec: Body) -> PortRef | None:
    if not spec.get("listeners"):
        return None
    mapping = spec["listeners"][0]["portMapping"]
    return PortRef(mapping["port"], "UDP" if mapping.get("protocol") == "udp" else "TCP")
