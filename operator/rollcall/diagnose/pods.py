"""How a pod's state, its gates and its labels are put to a person. No I/O."""

import difflib
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model import gates
from rollcall.model.bodies import Labels
from rollcall.model.members import Member, PodState
from rollcall.model.pods import APP_MESH_GATE, GATE, Pod
from rollcall.model.selectors import Requirement, Selector

_UNATTENDED = "Nothing has answered the gate: no replica is leading, or Cloud Map is turned off."
_PAUSED = (
    f"Its source is paused, and App Mesh's controller does not open {GATE}. "
    f"Use {APP_MESH_GATE} instead, which both open."
)
_ALIKE = 0.6


class Miss(NamedTuple):
    """The one requirement of a selector that a pod does not meet."""

    wants: str
    has: str | None
    """The pod's label with that key, or else one with that value and a similar key."""
    likeness: float
    """From 0 to 1, of the parts in which the two differ."""

    @property
    def is_likely_typo(self) -> bool:
        return self.likeness >= _ALIKE


def near_miss(selector: Selector | None, labels: Labels) -> Miss | None:
    """Return how labels miss a selector, if one more label would satisfy it."""
    requirements = selector.requirements if selector else ()
    unmet = [each for each in requirements if not each.matches(labels)]
    return _miss(unmet[0], labels) if len(unmet) == 1 else None


def _miss(wanted: Requirement, labels: Labels) -> Miss:
    if (value := labels.get(wanted.key)) is not None:
        meant = () if wanted.negated else wanted.values or ()
        likeness = max((_likeness(each, value) for each in meant), default=0)
        return Miss(str(wanted), f"{wanted.key}={value}", likeness)
    others = (key for key, each in labels.items() if wanted.values is None or each in wanted.values)
    likeness, key = max(((_likeness(wanted.key, key), key) for key in others), default=(0, ""))
    if likeness >= _ALIKE:
        return Miss(str(wanted), f"{key}={labels[key]}", likeness)
    return Miss(str(wanted), None, 0)


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()


def is_gated(member: Member) -> bool:
    """Whether only a gate that waits on Cloud Map keeps the pod from being Ready."""
    return member.registrable and gates.is_waiting(member.pod)


def gated_members(catalog: Catalog) -> list[Member]:
    """Return every such pod, whether or not anything selects it."""
    waiting = (catalog.resolve(pod) for pod in catalog.pods.values() if pod.closed_gates)
    return sorted(filter(is_gated, waiting), key=lambda m: (m.pod.namespace, m.pod.name))


def gate_message(pod: Pod, catalog: Catalog) -> str:
    """Return what the operator says that a pod's closed gates wait for."""
    sources = [catalog.entries[key].source for key in catalog.selected_by(pod)]
    publishing = [each for each in sources if each.cloud_map]
    if publishing and all(each.paused for each in publishing) and GATE in dict(pod.closed_gates):
        return _PAUSED
    return next((message for _, message in pod.closed_gates if message), _UNATTENDED)


def why(member: Member) -> str:
    """Return the reason for a pod's state, as a clause."""
    pod = member.pod
    match member.state:
        case PodState.IGNORED:
            return "it has finished" if pod.finished else "it has no IP yet"
        case PodState.UNREADY if pod.containers_ready:
            return "a readiness gate that is not Rollcall's is closed"
        case PodState.UNREADY:
            return "its containers are not ready; see `kubectl describe pod`"
        case PodState.REGISTRABLE if is_gated(member):
            return "its containers are ready, but it is not Ready until its gate opens"
    return f"it {member.state.value}"
