"""What the operator has said of each route, for `status`, `doctor` and `explain`."""

from collections.abc import Iterable

from rollcall.diagnose.survey import UNREPORTED, Survey
from rollcall.model.bodies import Body, conditions_in, is_true
from rollcall.model.routes.route import Parent, Route
from rollcall.model.routes.rules import Rule
from rollcall.model.routes.status import (
    ACCEPTED,
    PARTIALLY_INVALID,
    PROXYLESS,
    RESOLVED_REFS,
    our_entries,
)
from rollcall.model.sources import name_of


def describe_routes(survey: Survey, routes: Iterable[Route]) -> list[Body]:
    """Describe each route once for each of its parents."""
    described: list[Body] = []
    for route in sorted(routes, key=lambda each: (each.key.namespace, each.key)):
        entries = our_entries(survey.routes.stored(route).status)
        # A user who cannot see the installation cannot tell whether it serves routes at all.
        if entries or not survey.operator.hidden:
            described += (_describe(route, parent, entries) for parent in route.parents)
    return described


def _describe(route: Route, parent: Parent, entries: list[Body]) -> Body:
    entry = next((each for each in entries if each["parentRef"] == parent.written), {})
    conditions = conditions_in(entry)
    faults = [conditions.get(kind, UNREPORTED._asdict()) for kind in (ACCEPTED, RESOLVED_REFS)]
    faults = [each for each in faults if not is_true(each)]
    faults += filter(None, [conditions.get(PARTIALLY_INVALID)])
    if conditions.get(ACCEPTED, {}).get("observedGeneration") != route.generation:
        faults = [UNREPORTED._asdict()]
    port = parent.written.get("sectionName") or parent.written.get("port")
    return {
        "namespace": route.key.namespace,
        "route": name_of(route.key),
        "parent": name_of(parent.key) + (f":{port}" if port else ""),
        "backends": [_backends(route, rule) for rule in route.rules],
        "reason": faults[0]["reason"] if faults else "Accepted",
        "problem": " ".join(each["message"] for each in faults) or None,
        "proxylessGrpc": conditions.get(PROXYLESS, {}).get("message"),
    }


def _backends(route: Route, rule: Rule) -> list[Body]:
    total = sum(weight for _, weight in rule.backends) or 1
    return [
        {"name": name_of(key) if key else f"{each.kind}/{each.name}", "share": weight / total}
        for each, weight in rule.backends
        for key in [route.source_of(each)]
    ]
