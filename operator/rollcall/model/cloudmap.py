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

MESH_KEY = "appmesh.k8s.aws/mesh"
VIRTUAL_NODE_KEY = "appmesh.k8s.aws/virtualNode"

RECORD_TYPES = ({"A"}, {"AAAA"}, {"A", "AAAA"}, {"SRV"})

_LABEL = r"(\w[\w-]{0,61}\w|[A-Za-z0-9])"
_SERVICE_NAME = re.compile(rf"(?=.{{1,127}}$){_LABEL}(\.{_LABEL})*", re.ASCII)
_NAMESPACE_NAME = re.compile(r"[!-~]{1,1024}")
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


@dataclass(frozen=True, slots=True, kw_only=True)
class CloudMapSpec:
    """What one source asks of Cloud Map. Creating an invalid one raises RollcallError.

    An option that is None or empty takes the operator's default.
    """

    target: Target
    port: PortRef | None = None
    attributes: tuple[tuple[str, str], ...] = ()
    pod_labels: tuple[str, ...] = ()
    health_check: HealthCheck | None = None
    ttl: int | None = None
    record_types: frozenset[str] = frozenset()
    create_service: bool = True
    retain: bool = False
    app_mesh: AppMeshName | None = None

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


def is_reserved(key: str) -> bool:
    """Whether users are barred from setting an attribute.

    Cloud Map reads these keys as addresses, and Rollcall reads them as ownership.
    """
    return key.startswith("AWS_") or key in ("rollcall.dev/cluster-uid", "rollcall.dev/owner")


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
