"""The one place that says what state a selected pod is in."""

import enum
from typing import NamedTuple

from rollcall.model.nodes import Node
from rollcall.model.pods import Pod


class PodState(enum.Enum):
    IGNORED = "has no IP, or has finished"
    TERMINATING = "is being deleted"
    UNREADY = "has a container or a readiness gate that is not ready"
    NODE_LOST = "was fine when last heard of, but its Node has been lost"
    REGISTRABLE = "is ready"

    @property
    def label(self) -> str:
        """The state's public name, which `rollcall explain` prints."""
        return "stranded" if self is PodState.NODE_LOST else self.name.lower()


class Member(NamedTuple):
    """A selected pod, with its Node and its state."""

    pod: Pod
    node: Node | None
    state: PodState

    @property
    def registrable(self) -> bool:
        return self.state is PodState.REGISTRABLE

    @property
    def ready(self) -> bool:
        """Whether Kubernetes counts the pod as ready, which takes every gate."""
        return self.state is not PodState.IGNORED and self.pod.ready and not self.pod.terminating

    @property
    def registrable_changed(self) -> float | None:
        """The time of the condition that decides `registrable`. A deletion has none."""
        pod = self.pod
        if pod.terminating:
            return None
        if not pod.containers_ready:
            return pod.containers_ready_changed
        if not pod.awaits_gates:
            return pod.ready_changed
        node_changed = self.node.ready_changed if self.node else None
        times = pod.containers_ready_changed, pod.other_gates_changed, node_changed
        return max(filter(None, times), default=None)


def resolve(pod: Pod, node: Node | None) -> Member:
    return Member(pod, node, _state(pod, node))


def ignoring_other_gates(member: Member) -> Member:
    """Return the member as it would be if every readiness gate but ours were open."""
    if member.pod.other_gates_open:
        return member
    return resolve(member.pod._replace(other_gates_open=True), member.node)


def _state(pod: Pod, node: Node | None) -> PodState:
    if pod.finished or not pod.ips:
        return PodState.IGNORED
    if pod.terminating:
        return PodState.TERMINATING
    if not pod.containers_ready:
        return PodState.UNREADY
    if pod.ready:
        return PodState.REGISTRABLE
    if not pod.awaits_gates:
        # A kubelet never writes this. The node controller does: it clears Ready and nothing else.
        return PodState.NODE_LOST
    if not pod.other_gates_open:
        return PodState.UNREADY
    # Only our own gate is closed, and it waits on Cloud Map. Losing the Node would leave this pod
    # exactly as it is, so the Node has to be asked.
    return PodState.REGISTRABLE if node and node.ready else PodState.NODE_LOST
