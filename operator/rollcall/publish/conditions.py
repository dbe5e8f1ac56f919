"""What a source's status should be, given what the outputs report. No I/O."""

from collections.abc import Sequence

from rollcall.catalog.status import Condition
from rollcall.catalog.store import Entry
from rollcall.model.bodies import Body, conditions_in, format_time
from rollcall.model.conditions import AVAILABLE, EXPORTED
from rollcall.model.kinds import kind_of
from rollcall.model.members import PodState
from rollcall.model.outputs import OUTPUTS
from rollcall.model.problems import Problem
from rollcall.model.sources import Source

_STATUS = {True: "True", False: "False", None: "Unknown"}
_LONGEST_MESSAGE = 2000

PASSING_REASONS = {"Synced", "Syncing", "Pending"}
"""Those that call for no action."""


def status_of(entry: Entry, reports: Sequence[Condition], before: Body, now: float) -> Body:
    """Return the status that a source should have, given its outputs' reports and its last one."""
    shape = kind_of(entry.source.key).status
    if shape.shared:
        return _shared_status(entry.source, reports, before, now)
    counts = _pod_counts(entry) if shape.pod_counts else {}
    return _own_status(entry.source, counts, reports, before, now)


def with_availability(
    source: Source, status: Body, available: Condition | None, before: Body, now: float
) -> Body:
    """Return a status with this as its `Available` condition, or with none."""
    if available is None:
        # Others use this name too, so it is ours to remove only where our summary was.
        return beside_others([], {AVAILABLE}, status) if summary_of(source, before) else status
    old = conditions_in(before).get(AVAILABLE)
    if old and available.synced is None:  # a new leader has no reason to contradict the last
        return beside_others([old], {AVAILABLE}, status)
    generation = 0 if kind_of(source.key).status.shared else source.generation
    return beside_others(as_written([available], generation, before, now), {AVAILABLE}, status)


def summary_of(source: Source, status: Body) -> Body | None:
    return conditions_in(status).get(kind_of(source.key).status.summary)


def transition(source: Source, before: Body, after: Body) -> Body | None:
    """Return the summary condition, if its reason has just changed to a known one."""
    old, new = summary_of(source, before), summary_of(source, after)
    changed = new and new["status"] != "Unknown" and new["reason"] != (old or {}).get("reason")
    return new if changed else None


def loss_of_availability(before: Body, after: Body) -> Body | None:
    """Return the `Available` condition, if it has just turned from True to False."""
    old, new = (conditions_in(each).get(AVAILABLE, {}) for each in (before, after))
    return new if (old.get("status"), new.get("status")) == ("True", "False") else None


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
    """Return the whole of a status that only Rollcall writes."""
    status = {"observedGeneration": source.generation, **counts}
    # A new leader that has not looked yet has no reason to contradict its predecessor.
    if any(report.synced is None for report in reports):
        if status.items() <= before.items():
            return before
        status = {**before, **status}
    summary = _summary(
        kind_of(source.key).status.summary, source.problem or source.spec_warning, reports
    )
    return {
        **status,
        **{name: value for report in reports for name, value in report.fields.items()},
        "conditions": as_written([*reports, summary], source.generation, before, now),
    }


def _shared_status(source: Source, reports: Sequence[Condition], before: Body, now: float) -> Body:
    """Return a status that others write too, with only our part of it changed."""
    kind = kind_of(source.key)
    problem = source.spec_warning or source.problem
    if problem and kind.status.mistake_fails_outputs:
        # What is published may be in order, but it is not what the spec now says.
        # An export keeps its condition, which holds its age.
        reports = [r if r.type == EXPORTED else Condition(r.type, False, *problem) for r in reports]
    if any(report.synced is None for report in reports):
        return before
    if reports or problem:
        reports = [*reports, _summary(kind.status.summary, problem, reports)]
    status = beside_others(as_written(reports, 0, before, now), kind.condition_types, before)
    if reports and kind.status.observed_generation:
        return {**status, "observedGeneration": source.generation}
    return status


def beside_others(conditions: list[Body], our_types: set[str], before: Body) -> Body:
    """Return a status with these conditions in place of those of our types."""
    ours = {each["type"]: each for each in conditions}
    merged = conditions_in(before) | ours
    kept = [each for kind, each in merged.items() if kind in ours or kind not in our_types]
    rest = {name: value for name, value in before.items() if name != "conditions"}
    return rest | ({"conditions": kept} if kept else {})


def _summary(kind: str, problem: Problem | None, reports: Sequence[Condition]) -> Condition:
    """Sum the outputs up: True when each matches the desired state, be that zero pods."""
    if problem:
        return Condition(kind, False, *problem)
    advisory = {output.condition for output in OUTPUTS if output.advisory}
    reports = [report for report in reports if report.type not in advisory]
    if unsynced := [report for report in reports if not report.synced]:
        worst = min(unsynced, key=lambda report: report.reason in PASSING_REASONS)
        return Condition(kind, worst.synced, worst.reason, worst.message)
    reason = next((report.reason for report in reports if report.reason != "Synced"), "Synced")
    return Condition(kind, True, reason, " ".join(r.message for r in reports) or "Resolved.")


def as_written(
    reports: Sequence[Condition], generation: int, before: Body, now: float
) -> list[Body]:
    """Return conditions as a status holds them, with the transition times of the last one."""
    old = conditions_in(before)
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
