"""The status that a kubelet would write for a pod. No I/O."""

from collections.abc import Sequence
from typing import Any

from rollcall.model.bodies import Body, conditions_of, is_true

PREFIX = "sandbox.rollcall.dev/"


def instruction(body: Body, name: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(PREFIX + name, "")).strip()


def start_delay(pod: Body) -> float:
    probes = (container.get("readinessProbe") or {} for container in pod["spec"]["containers"])
    return float(max(probe.get("initialDelaySeconds", 0) for probe in probes))


def stop_delay(pod: Body) -> float:
    hooks = (c.get("lifecycle", {}).get("preStop", {}) for c in pod["spec"]["containers"])
    sleep = max(hook.get("sleep", {}).get("seconds", 0) for hook in hooks)
    return float(min(sleep, pod["metadata"].get("deletionGracePeriodSeconds", 0)))


def pod_status(
    pod: Body, ips: Sequence[str], host_ip: str, now: str, *, started: bool, stopped: bool
) -> Body:
    before = pod["status"]
    phase = _phase(pod, stopped=stopped)
    ready = phase == "Running" and started and instruction(pod, "unready").lower() != "true"
    start = before.get("startTime", now)
    status = {
        **before,
        "phase": phase,
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": ips[0],
        "podIPs": [{"ip": ip} for ip in ips],
        "startTime": start,
        "conditions": _conditions(pod, phase, now, containers_ready=ready),
        "containerStatuses": [
            _container(c, phase, start, ready) for c in pod["spec"]["containers"]
        ],
    }
    return status | ({"reason": "Evicted"} if instruction(pod, "phase") == "Evicted" else {})


def _phase(pod: Body, *, stopped: bool) -> str:
    if (phase := pod["status"].get("phase")) in ("Succeeded", "Failed"):
        return str(phase)
    told = {"Succeeded": "Succeeded", "Failed": "Failed", "Evicted": "Failed"}
    return told.get(instruction(pod, "phase"), "Succeeded" if stopped else "Running")


def _conditions(pod: Body, phase: str, now: str, *, containers_ready: bool) -> list[Body]:
    before = conditions_of(pod)
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates") or ()]
    finished = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase)
    containers = finished or (None if containers_ready else "ContainersNotReady")
    gated = None if all(is_true(before.get(gate)) for gate in gates) else "ReadinessGatesNotReady"
    unmet = {
        "PodScheduled": None,
        "Initialized": None,
        "ContainersReady": containers,
        "Ready": containers or gated,
    }
    ours = {kind: _condition(kind, why, before.get(kind), now) for kind, why in unmet.items()}
    return list((before | ours).values())


def _condition(kind: str, reason: str | None, before: Body | None, now: str) -> Body:
    status = "False" if reason else "True"
    same = before is not None and before["status"] == status
    moment = before.get("lastTransitionTime") if before and same else now
    condition = {
        "type": kind,
        "status": status,
        "lastProbeTime": None,
        "lastTransitionTime": moment,
    }
    return condition | ({"reason": reason} if reason else {})


def _container(spec: Body, phase: str, start: str, ready: bool) -> Body:
    state: dict[str, Any] = {"running": {"startedAt": start}}
    if phase != "Running":
        ending = {"exitCode": int(phase == "Failed"), "startedAt": start, "finishedAt": start}
        state = {"terminated": ending}
    return {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "",
        "ready": ready,
        "started": phase == "Running",
        "restartCount": 0,
        "state": state,
        "lastState": {},
    }
