"""What the audit trail says of one write: who it was for, what became of it, and why."""

from typing import Literal, NamedTuple

from rollcall.model.members import Member, PodState
from rollcall.model.sources import SourceKey

DRIFT_REPAIRED = "drift repaired"
POD_NOT_SELECTED = "pod not selected"
POD_READY = "pod ready"
SOURCE_DELETED = "source deleted"

Effect = Literal["published", "withdrawn", "updated", "created", "deleted"]
Outcome = Literal["succeeded", "failed", "unknown"]


class Why(NamedTuple):
    cause: str = ""
    source: SourceKey | None = None
    pod: str = ""
    """NAMESPACE/NAME."""


class AuditEntry(NamedTuple):
    output: Literal["cloud-map", "endpoint-slices"]
    operation: str
    """A Cloud Map operation, or what became of an endpoint in a slice."""
    effect: Effect
    service: str
    address: str
    why: Why
    outcome: Outcome = "succeeded"
    error: str = ""
    endpoints: int = 1
    """How many it is about, which is none for a write to a service itself."""


def cause_in_pod(member: Member | None) -> str | None:
    """Say why a pod gets no traffic, or None if that is not its own doing."""
    if member is None or member.state is PodState.TERMINATING:
        return "pod deleted"
    if member.state is PodState.IGNORED:
        return "pod finished" if member.pod.finished else "pod has no IP"
    return {PodState.UNREADY: "pod unready", PodState.NODE_LOST: "Node lost"}.get(member.state)
