"""What a source's status should be, given what the outputs report. No I/O."""

from collections.abc import Sequence

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Entry
from rollcall.model.appmesh import AppMeshNode
from rollcall.model.bodies import Body, conditions_of, format_time
from rollcall.model.conditions import (
    CLOUD_MAP_SYNCED,
    EXPORT_MERGED,
    EXPORTED,
    NAMES_GRANTED,
    SLICES_SYNCED,
)
from rollcall.model.members import PodState
from rollcall.model.problems import Problem
from rollcall.model.services import Service
from rollcall.model.sources import IMPORT, Source

# A Service's conditions are shared with other controllers, and tools read a plain Ready as health.
_SERVICE_SUMMARY = "RollcallReady"
_SERVICE_CONDITIONS = {
    CLOUD_MAP_SYNCED,
    SLICES_SYNCED,
    NAMES_GRANTED,
    EXPORTED,
    EXPORT_MERGED,
    _SERVICE_SUMMARY,
}
_APP_MESH_CONDITIONS = {CLOUD_MAP_SYNCED, NAMES_GRANTED, "Ready"}
_STATUS = {True: "True", False: "False", None: "Unknown"}
_LONGEST_MESSAGE = 2000

PASSING_REASONS = {"Synced", "Syncing", "Pending"}
"""Those that call for no action."""


def status_of(entry: Entry, reports: Sequence[Condition], before: Body, now: float) -> Body:
    if isinstance(entry.source, Service):
        return _service_status(entry.source, reports, before, now)
    if isinstance(entry.source, AppMeshNode):
        return _app_mesh_status(entry.source, reports, before, now)
    counts = {} if entry.source.key.kind == IMPORT else _pod_counts(entry)
    return _own_status(entry.source, counts, reports, before, now)


def without_our_conditions(service_status: Body) -> Body:
    return _beside_others([], _SERVICE_CONDITIONS, service_status)


def summary_of(source: Source, status: Body) -> Body | None:
    kind = _SERVICE_SUMMARY if isinstance(source, Service) else "Ready"
    return conditions_of({"status": status}).get(kind)


def transition(source: Source, before: Body, after: Body) -> Body | None:
    """The condition that sums up the others, if it has just come to something new."""
    old, new = summary_of(source, before), summary_of(source, after)
    changed = new and new["status"] != "Unknown" and new["reason"] != (old or {}).get("reason")
    return new if changed else None


def _pod_counts(entry: Entry) -> Body:
    states = entry.counts
    return {
        "readyPods": states[PodState.REGISTRABLE],
        "notReadyPods": states[PodState.UNREADY] + states[PodState.NODE_LOST],
        "ignoredPods": states[PodState.IGNORED] + states[PodState.TERMINATING],
    }


def _own_status(
    source: Source, counts: Body, reports: Sequence[Condition], before: Body, now: float
) -> Body:
    """Of the kinds that are Rollcall's own."""
    status = {"observedGeneration": source.generation, **counts}
    # A new leader that has not looked yet has no reason to contradict its predecessor.
    if any(report.synced is None for report in reports):
        if status.items() <= before.items():
            return before
        status = {**before, **status}
    summary = _summary("Ready", source.problem or source.spec_warning, reports)
    return {
        **status,
        **{name: value for report in reports for name, value in report.fields.items()},
        "conditions": _conditions([*reports, summary], source.generation, before, now),
    }


def _service_status(
    service: Service, reports: Sequence[Condition], before: Body, now: float
) -> Body:
    if problem := service.spec_warning or service.problem:
        # What is published may be in order, but it is not what the annotations now say.
        # An export keeps its condition, which holds its age.
        reports = [r if r.type == EXPORTED else Condition(r.type, False, *problem) for r in reports]
    if any(report.synced is None for report in reports):
        return before
    if reports or problem:
        reports = [*reports, _summary(_SERVICE_SUMMARY, problem, reports)]
    return _beside_others(_conditions(reports, 0, before, now), _SERVICE_CONDITIONS, before)


def _app_mesh_status(node: Source, reports: Sequence[Condition], before: Body, now: float) -> Body:
    """Only the fields that AWS's schema keeps."""
    if any(report.synced is None for report in reports):
        return before
    if reports or node.problem:
        reports = [*reports, _summary("Ready", node.problem, reports)]
    status = _beside_others(_conditions(reports, 0, before, now), _APP_MESH_CONDITIONS, before)
    return {**status, "observedGeneration": node.generation} if reports else status


def _beside_others(conditions: list[Body], our_types: set[str], before: Body) -> Body:
    ours = {each["type"]: each for each in conditions}
    merged = conditions_of({"status": before}) | ours
    kept = [each for kind, each in merged.items() if kind in ours or kind not in our_types]
    rest = {name: value for name, value in before.items() if name != "conditions"}
    return rest | ({"conditions": kept} if kept else {})


def _summary(kind: str, problem: Problem | None, reports: Sequence[Condition]) -> Condition:
    """True when every output in use matches the desired state, be that zero pods."""
    if problem:
        return Condition(kind, False, *problem)
    reports = [report for report in reports if not report.advisory]
    if unsynced := [report for report in reports if not report.synced]:
        worst = min(unsynced, key=lambda report: report.reason in PASSING_REASONS)
        return Condition(kind, worst.synced, worst.reason, worst.message)
    reason = next((report.reason for report in reports if report.reason != "Synced"), "Synced")
    return Condition(kind, True, reason, " ".join(r.message for r in reports) or "Resolved.")


def _conditions(
    reports: Sequence[Condition], generation: int, before: Body, now: float
) -> list[Body]:
    old = conditions_of({"status": before})
    return [_condition(each, old.get(each.type, {}), generation, now) for each in reports]


def _condition(report: Condition, before: Body, generation: int, now: float) -> Body:
    status = _STATUS[report.synced]
    since = before["lastTransitionTime"] if before.get("status") == status else format_time(now)
    return {
        "type": report.type,
        "status": status,
        "reason": report.reason,
        "message": report.message[:_LONGEST_MESSAGE],
        "lastTransitionTime": since,
        **({"observedGeneration": generation} if generation else {}),
    }
