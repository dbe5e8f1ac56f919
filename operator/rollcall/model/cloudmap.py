"""What a source asks of Cloud Map, and the limits that Cloud Map sets."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rollcall.model.pods import PortRef
from rollcall.model.problems import RollcallError
from rollcall.model.selectors import is_label_key

HealthCheck = Literal["None", "Custom"]

MAX_ATTRIBUTES = 30
MAX_ATTRIBUTE_CHARACTERS = 5000
MAX_TTL = 2**31 - 1
# What is left once Rollcall's own attributes have their room, at their longest.
MAX_USER_ATTRIBUTES = 24
MAX_USER_CHARACTERS = 3800

CLUSTER_UID = "rollcall.dev/cluster-uid"
OWNER = "rollcall.dev/owner"
POD_NAME = "k8s.io/pod"
POD_NAMESPACE = "k8s.io/namespace"
INSTANCE_PORT = "AWS_INSTANCE_PORT"
MESH_KEY = "appmesh.k8s.aws/mesh"
VIRTUAL_NODE_KEY = "appmesh.k8s.aws/virtualNode"

RECORD_TYPES = ({"A"}, {"AAAA"}, {"A", "AAAA"}, {"SRV"})

_LABEL = r"(\w[\w-]{0,61}\w|[A-Za-z0-9])"
_SERVICE_NAME = re.compile(rf"(?=.{{1,127}}$){_LABEL}(\.{_LABEL})*", re.ASCII)
_NAMESPACE_NAME = re.compile(r"[!-~]{1,1024}")
_ELASTIC_LOAD_BALANCER = re.compile(r"\.elb\.([a-z0-9-]+\.)?amazonaws\.com(\.cn)?$")
_KEY = re.compile(r"[!-~]{1,255}")
_VALUE = re.compile(r"([!-~][ \t!-~]{0,1023})?")


class Target(NamedTuple):
    """A Cloud Map service, as a source names it."""

    namespace: str
    service: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.service}"


class AppMeshName(NamedTuple):
    """The two names by which the App Mesh controller knew an instance for its own."""

    mesh: str | None
    virtual_node: str

    @property
    def attributes(self) -> dict[str, str]:
        return {**({MESH_KEY: self.mesh} if self.mesh else {}), VIRTUAL_NODE_KEY: self.virtual_node}


class FixedAddress(NamedTuple):
    """Something that is registered and is no pod: a machine, or a load balancer."""

    address: str
    """An IP in canonical form, or a load balancer's hostname."""
    port: int | None
    zone: str | None = None

    @property
    def is_hostname(self) -> bool:
        return ":" not in self.address and not self.address.replace(".", "").isdecimal()

    @property
    def is_elastic_load_balancer(self) -> bool:
        """Only these can have an alias record."""
        return _ELASTIC_LOAD_BALANCER.search(self.address) is not None


@dataclass(frozen=True, slots=True, kw_only=True)
class CloudMapSpec:
    """What one source asks of Cloud Map. Creating an invalid one raises RollcallError.

    An option that is None or empty takes the operator's default.
    """

    target: Target
    port: PortRef | None = None
    port_name: str | None = None
    """That of the Service port whose target `port` is."""
    load_balancer: bool = False
    """The Service's load balancer is registered, and not its pods."""
    attributes: tuple[tuple[str, str], ...] = ()
    pod_labels: tuple[str, ...] = ()
    health_check: HealthCheck | None = None
    ttl: int | None = None
    record_types: frozenset[str] = frozenset()
    create_service: bool = True
    retain: bool = False
    adopt: bool = False
    """Take over the unowned instances that have a selected pod's address as their ID."""
    app_mesh: AppMeshName | None = None

    @property
    def app_mesh_name(self) -> AppMeshName | None:
        """Its own, or the one that `rollcall migrate` has carried over in its attributes."""
        given = dict(self.attributes)
        if self.app_mesh or VIRTUAL_NODE_KEY not in given:
            return self.app_mesh
        return AppMeshName(given.get(MESH_KEY), given[VIRTUAL_NODE_KEY])

    def __post_init__(self) -> None:
        _check_target(self.target)
        _check_attributes(dict(self.attributes))
        for label in self.pod_labels:
            if label != "*" and not is_label_key(label):
                raise _invalid(f"{label!r} is not a pod label's key, nor '*' for all of them")
        if self.record_types and self.record_types not in RECORD_TYPES:
            raise _invalid("the record types must be A, AAAA, both of those, or SRV")
        if "SRV" in self.record_types and self.port is None:
            raise _invalid("SRV records need a port; add one")
        if self.ttl is not None and not 0 <= self.ttl <= MAX_TTL:
            raise _invalid(f"the TTL must be between 0 and {MAX_TTL} seconds")


def parse_port(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 6 and 0 < int(text) < 65536 else None


def is_reserved(key: str) -> bool:
    """Whether users are barred from setting an attribute.

    Cloud Map reads these keys as addresses, and Rollcall reads them as ownership.
    """
    return key.startswith("AWS_") or key in (CLUSTER_UID, OWNER)


def _check_target(target: Target) -> None:
    if not _NAMESPACE_NAME.fullmatch(target.namespace):
        raise _invalid(f"the namespace {target.namespace!r} must be printable ASCII with no space")
    if not _SERVICE_NAME.fullmatch(target.service):
        raise _invalid(
            f"the service name {target.service!r} must be at most 127 characters, in "
            "dot-separated labels of letters, digits, '_' and '-'"
        )


def _check_attributes(attributes: dict[str, str]) -> None:
    for key, value in attributes.items():
        if is_reserved(key):
            raise _invalid(f"the attribute {key!r} is reserved; choose another key")
        if not _KEY.fullmatch(key):
            raise _invalid(f"the key {key!r} must be 1-255 printable ASCII characters, no space")
        if not _VALUE.fullmatch(value):
            raise _invalid(
                f"the value of {key!r} must be at most 1024 printable ASCII characters, "
                "and not start with a space"
            )
    size = sum(len(key) + len(value) for key, value in attributes.items())
    if len(attributes) > MAX_USER_ATTRIBUTES or size > MAX_USER_CHARACTERS:
        raise _invalid(
            f"there is room for {MAX_USER_ATTRIBUTES} attributes of {MAX_USER_CHARACTERS} "
            f"characters in all, not {len(attributes)} of {size}"
        )


def _invalid(cause: str) -> RollcallError:
    return RollcallError("InvalidSpec", f"The Cloud Map settings are invalid: {cause}.")
