"""What the operator has said of each ServiceExport and ServiceImport."""

from collections.abc import Collection

from rollcall.diagnose.survey import UNREPORTED, Survey
from rollcall.model.bodies import Body, conditions_in, is_true
from rollcall.model.conditions import CONFLICT, METADATA_EXPORTED, READY, VALID
from rollcall.model.multicluster.objects import NOT_OURS, ServiceExport, ServiceImport
from rollcall.model.sources import SourceKey


def describe_multicluster(survey: Survey, names: Collection[SourceKey] | None = None) -> list[Body]:
    """Describe the exports and imports that have these names, or all of them."""
    objects = (*survey.multicluster.exports, *survey.multicluster.imports)
    chosen = [each for each in objects if names is None or each.key in names]
    # A user who cannot see the installation cannot tell whether these are Rollcall's affair.
    if survey.operator.hidden and not any(each.is_ours for each in survey.multicluster.imports):
        return []
    return [_describe(each) for each in sorted(chosen, key=lambda each: each.key)]


def _describe(found: ServiceExport | ServiceImport) -> Body:
    conditions = conditions_in(found.stored.status)
    faults = [conditions.get(kind) for kind in (VALID, READY, METADATA_EXPORTED)]
    problems = [each for each in faults if each and not is_true(each)]
    problems += [conditions[CONFLICT]] if is_true(conditions.get(CONFLICT)) else []
    if conditions.get(READY, {}).get("observedGeneration") != found.generation:
        problems = [UNREPORTED._asdict()]
    kind, details = "serviceexport", {"summary": ""}
    if isinstance(found, ServiceImport):
        kind, details = "serviceimport", dict(_details(found))
        problems = problems if found.is_ours else [NOT_OURS._asdict()]
    return {
        "namespace": found.key.namespace,
        "object": f"{kind}/{found.key.name}",
        **details,
        "reason": problems[0]["reason"] if problems else "Ready",
        "problem": " ".join(dict.fromkeys(each["message"] for each in problems)) or None,
    }


def _details(found: ServiceImport) -> Body:
    kind = found.spec.get("type", "")
    clusters = [each["cluster"] for each in found.stored.status.get("clusters") or ()]
    summary = f"{' '.join(found.ips) or kind} from {', '.join(clusters) or 'no cluster'}"
    return {"type": kind, "ips": found.ips, "clusters": clusters, "summary": summary}
