"""The readiness gates that wait on Cloud Map."""

from rollcall.model.bodies import POD, Body, format_time
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem


def is_waiting(pod: Pod) -> bool:
    return bool(pod.closed_gates) and not (pod.terminating or pod.finished)


def path(pod: Pod) -> str:
    return f"{POD.path(pod.namespace, pod.name)}/status"


def opening(pod: Pod, why: Problem, now: float) -> Body:
    """Return the strategic merge patch that opens a pod's closed gates."""
    opened = {"status": "True", "lastTransitionTime": format_time(now), **why._asdict()}
    return _patch(pod, [{"type": gate, **opened} for gate, _ in pod.closed_gates])


def explaining(pod: Pod, why: Problem, now: float) -> Body | None:
    """Return the patch that says what a pod's gates wait for, or None if they say so already."""
    closed = {"status": "False", "lastTransitionTime": format_time(now)}
    # A condition that exists keeps its status, so that this can never shut a gate just opened.
    conditions = [
        {"type": gate, **why._asdict(), **(closed if message is None else {})}
        for gate, message in pod.closed_gates
        if message != why.message
    ]
    return _patch(pod, conditions) if conditions else None


def _patch(pod: Pod, conditions: list[dict[str, str]]) -> Body:
    return {"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}}
