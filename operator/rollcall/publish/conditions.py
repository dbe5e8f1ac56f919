"""Standard conditions, from what the outputs report. No I/O."""

from collections.abc import Sequence

from rollcall.catalog.board import Report
from rollcall.model.bodies import Body, format_time
from rollcall.model.problems import Problem

_STATUS = {True: "True", False: "False", None: "Unknown"}
_LONGEST_MESSAGE = 2000


def overall(problem: Problem | None, reports: Sequence[Report]) -> Report:
    """Ready: every output in use matches the desired state, be that zero pods."""
    if problem:
        return Report("Ready", False, *problem)
    for wanted in (False, None):
        for report in reports:
            if report.synced is wanted:
                return Report("Ready", wanted, report.reason, report.message)
    return Report("Ready", True, "Synced", " ".join(r.message for r in reports) or "Resolved.")


def condition(report: Report, before: Body | None, generation: int, now: float) -> Body:
    status = _STATUS[report.synced]
    unchanged = before is not None and before.get("status") == status
    return {
        "type": report.condition,
        "status": status,
        "reason": report.reason,
        "message": report.message[:_LONGEST_MESSAGE],
        "lastTransitionTime": before["lastTransitionTime"]
        if before and unchanged
        else format_time(now),
        **({"observedGeneration": generation} if generation else {}),
    }


def is_transition(before: Body | None, after: Body) -> bool:
    return before is None or any(before.get(key) != after[key] for key in ("status", "reason"))
