"""The attributes of an instance, and the marks among them that say whose it is."""

from collections.abc import Sequence
from typing import NamedTuple

from rollcall.clients.installation import Installation
from rollcall.model.aws import Attributes, Service, health_status
from rollcall.model.bodies import Labels
from rollcall.model.cloudmap import (
    CLUSTER_UID,
    INSTANCE_PORT,
    MAX_ATTRIBUTE_CHARACTERS,
    MAX_ATTRIBUTES,
    MESH_KEY,
    OWNER,
    POD_NAME,
    POD_NAMESPACE,
    VIRTUAL_NODE_KEY,
    CloudMapSpec,
    FixedAddress,
    is_reserved,
)
from rollcall.model.members import Member
from rollcall.model.pods import Family, Pod, family_of
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.selectors import is_label_key
from rollcall.model.sources import Source, SourceKey

INITIAL_HEALTH = "AWS_INIT_HEALTH_STATUS"

RECORD_TYPE: dict[Family, str] = {"IPv4": "A", "IPv6": "AAAA"}
ALIASES_ONLY = Problem(
    "UnsupportedService",
    "The service has a CNAME record, which cannot point at an address. Use another service.",
)
_LONGEST_KEY = 255


class Description(NamedTuple):
    attributes: Attributes
    dropped: Labels
    """The labels that were asked for and are not among the attributes."""


def describe(
    member: Member, spec: CloudMapSpec, marks: Attributes, service: Service
) -> Description:
    """The attributes for a pod. Raises RollcallError if it lacks what the service needs."""
    pod = member.pod
    fixed = {
        **dict(spec.attributes),
        **_addresses(pod, spec, service),
        **_port(pod, spec, service),
        POD_NAME: pod.name,
        POD_NAMESPACE: pod.namespace,
        **(spec.app_mesh.attributes if spec.app_mesh else {}),
        **_location(member),
        **marks,
        INITIAL_HEALTH: "HEALTHY",
    }
    return _with_labels(fixed, pod, spec)


def describe_address(
    fixed: FixedAddress, source: Source, marks: Attributes, service: Service
) -> Description:
    """The attributes for a machine or a load balancer. Raises RollcallError as `describe` does."""
    assert source.cloud_map
    attributes = {
        **dict(source.cloud_map.attributes),
        **(_hostname(fixed, service) if fixed.is_hostname else _machine(fixed, service)),
        POD_NAMESPACE: source.key.namespace,
        **({"AVAILABILITY_ZONE": fixed.zone} if fixed.zone and is_label_key(fixed.zone) else {}),
        **marks,
        INITIAL_HEALTH: "HEALTHY",
    }
    attributes.pop(POD_NAME, None)
    return Description(attributes, {})


def recordable(addresses: Sequence[FixedAddress], service: Service) -> Sequence[FixedAddress]:
    """Leave out a dual-stack source's other family. If none fits, that is a mistake to report."""
    needed = service.record_types & set(RECORD_TYPE.values())
    fitting = [
        each
        for each in addresses
        if each.is_hostname or needed <= {RECORD_TYPE[family_of(each.address)]}
    ]
    return fitting or addresses


def marks_of(key: SourceKey, installation: Installation) -> Attributes:
    return {CLUSTER_UID: installation.cluster_uid, OWNER: f"{installation.cluster_name}/{key}"}


def with_initial_health(attributes: Attributes, healthy: bool) -> Attributes:
    status = health_status(healthy)
    if attributes.get(INITIAL_HEALTH) == status:
        return attributes
    return {**attributes, INITIAL_HEALTH: status}


def full_name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"


def pod_of(attributes: Attributes) -> str:
    """The full name of the pod that an instance was registered for."""
    return f"{attributes.get(POD_NAMESPACE, '')}/{attributes.get(POD_NAME, '')}"


def stands_for(attributes: Attributes, pod: Pod) -> bool:
    return pod_of(attributes) == full_name(pod)


def equivalent(one: Attributes, other: Attributes) -> bool:
    # The initial health is an instruction, not a fact about the instance.
    return one == other or {**one, INITIAL_HEALTH: ""} == {**other, INITIAL_HEALTH: ""}


def _families(service: Service) -> list[Family]:
    """Those of which an instance needs an address."""
    if "CNAME" in service.record_types:
        raise RollcallError(*ALIASES_ONLY)
    return [family for family, record in RECORD_TYPE.items() if record in service.record_types]


def _machine(fixed: FixedAddress, service: Service) -> Attributes:
    family = family_of(fixed.address)
    if lacking := [RECORD_TYPE[each] for each in _families(service) if each != family]:
        raise RollcallError(
            "MissingAddress",
            f"The service has {lacking[0]} records, which {fixed.address} cannot be in. Record "
            "types cannot be changed: use another service.",
        )
    port = {INSTANCE_PORT: str(fixed.port)} if fixed.port else _without_port(service)
    return {f"AWS_INSTANCE_{family.upper()}": fixed.address, **port}


def _hostname(fixed: FixedAddress, service: Service) -> Attributes:
    records = service.record_types
    if records <= {"CNAME"}:
        return {
            "AWS_INSTANCE_CNAME": fixed.address,
            **({INSTANCE_PORT: str(fixed.port)} if fixed.port else {}),
        }
    if fixed.is_elastic_load_balancer and service.weighted and "SRV" not in records:
        return {"AWS_ALIAS_DNS_NAME": fixed.address}  # which excludes every AWS_INSTANCE_ key
    alias = " or A records," if fixed.is_elastic_load_balancer else ""
    raise RollcallError(
        "UnsupportedService",
        f"The load balancer is known by the name {fixed.address}, which needs a service with a "
        f"CNAME record{alias} and the WEIGHTED routing policy. Name a new service, and Rollcall "
        "will create it so.",
    )


def _addresses(pod: Pod, spec: CloudMapSpec, service: Service) -> Attributes:
    needed, addresses = _families(service), {}
    # The App Mesh controller knew only a pod's primary address.
    for family in needed or map(family_of, pod.ips[:1] if spec.app_mesh else pod.ips):
        if not (ip := pod.ip(family)):
            raise RollcallError(
                "MissingAddress",
                f"The service has {RECORD_TYPE[family]} records, but the pod {pod.name} has no "
                f"{family} address. Record types cannot be changed: use another service.",
            )
        addresses[f"AWS_INSTANCE_{family.upper()}"] = ip
    return addresses


def _port(pod: Pod, spec: CloudMapSpec, service: Service) -> Attributes:
    if spec.port is None:
        return _without_port(service)
    if (number := pod.port(spec.port)) is None:
        raise RollcallError(
            "MissingPort",
            f"The pod {pod.name} has no {spec.port.protocol} container port named "
            f"{spec.port.port!r}. Name one so, or give the port's number.",
        )
    return {INSTANCE_PORT: str(number)}


def _without_port(service: Service) -> Attributes:
    if "SRV" in service.record_types:
        raise RollcallError("MissingPort", "The service has SRV records; add a port for them.")
    if service.route53_health:
        raise RollcallError(
            "MissingPort", "The service has a Route 53 health check; add a port for it to probe."
        )
    return {}


def _location(member: Member) -> Attributes:
    if (node := member.node) is None:
        return {}
    location = {"REGION": node.region, "AVAILABILITY_ZONE": node.zone or node.legacy_zone}
    return {key: value for key, value in location.items() if value}


def _with_labels(fixed: dict[str, str], pod: Pod, spec: CloudMapSpec) -> Description:
    """Fill the room that is left: with the named labels in their order, then the rest by key."""
    wanted = [key for key in spec.pod_labels if key in pod.labels]
    if "*" in spec.pod_labels:
        wanted += sorted(pod.labels)
    room = MAX_ATTRIBUTE_CHARACTERS - sum(len(key) + len(value) for key, value in fixed.items())
    dropped = {}
    for key in dict.fromkeys(wanted):
        if key in fixed:
            continue
        size = len(key) + len(pod.labels[key])
        # AWS may not count its own keys against the limit. Counting them is right either way.
        fits = len(fixed) < MAX_ATTRIBUTES and size <= room and len(key) <= _LONGEST_KEY
        if fits and not is_reserved(key) and key not in (MESH_KEY, VIRTUAL_NODE_KEY):
            fixed[key] = pod.labels[key]
            room -= size
        else:
            dropped[key] = pod.labels[key]
    return Description(fixed, dropped)
