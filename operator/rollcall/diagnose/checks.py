"""The doctor's checks. Each that does not pass says how to put it right."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable
from typing import Literal, NamedTuple

from rollcall.clients.kube import Kube
from rollcall.diagnose import leftovers
from rollcall.diagnose.cloudmap import Inspection, cloud_map_of, compare
from rollcall.diagnose.overview import output_states
from rollcall.diagnose.permissions import missing_permissions
from rollcall.diagnose.survey import Operator, Survey, find_operator, surveying
from rollcall.model.pods import GATE
from rollcall.model.problems import RollcallError, count_of, some_of
from rollcall.model.sources import Source
from rollcall.publish.cloudmap.attributes import CLUSTER_UID
from rollcall.publish.conditions import PASSING_REASONS

CheckResult = tuple[Literal["ok", "warning", "failed"], str]


class Finding(NamedTuple):
    check: str
    result: str
    message: str


async def examine(kube: Kube, namespace: str | None) -> list[Finding]:
    """Run every check, or stop after the first few if the CRDs are missing."""
    operator = await find_operator(kube, namespace)
    checks = {
        "CRDs": _crds(kube, operator),
        "RBAC": _rbac(kube, operator),
        "App Mesh webhooks": _webhooks(kube),
        "App Mesh finalizers": _finalizers(kube, operator),
    }
    findings = [Finding("Operator", *_operator(operator))]
    findings += [await _attempt(name, check) for name, check in checks.items()]
    if any(each.check == "CRDs" and each.result != "ok" for each in findings):
        return findings
    async with surveying(kube, namespace) as survey:
        findings += [
            Finding("Sources", *_sources(survey)),
            Finding("Readiness gates", *_gates(survey)),
        ]
        if operator.settings.cloud_map:
            findings += [finding async for finding in _aws(survey)]
    return findings


async def _attempt(name: str, check: Awaitable[CheckResult]) -> Finding:
    try:
        return Finding(name, *await check)
    except RollcallError as error:
        return Finding(name, "warning", f"Could not be checked. {error}")


def _operator(operator: Operator) -> CheckResult:
    home = operator.installation.state_namespace
    if operator.leader:
        return "ok", f"{operator.leader} leads, in {home}."
    if operator.lease:
        return (
            "failed",
            "No replica holds the Lease. See why: "
            f"kubectl -n {home} logs -l app.kubernetes.io/name=rollcall",
        )
    return "failed", "Rollcall has never run here. Install the Helm chart, or read its pods' logs."


async def _crds(kube: Kube, operator: Operator) -> CheckResult:
    apis = [kind.api for kind in operator.settings.source_kinds]
    apis += [output.owns.api for output in operator.settings.outputs if output.owns]
    for kind in (api for api in apis if api.is_ours):
        served = await kube.get(f"/apis/{kind.api_version}") or {}
        if kind.plural not in (each["name"] for each in served.get("resources", ())):
            return "failed", str(kind.not_installed())
    return "ok", "Installed."


async def _rbac(kube: Kube, operator: Operator) -> CheckResult:
    user, missing = await missing_permissions(kube, operator)
    who = user or "No chart is installed; your own account"
    if missing:
        return (
            "failed",
            f"{who} cannot {some_of(missing)}. "
            "Run `helm upgrade` with rbac.create=true, or grant these.",
        )
    return "ok", f"{who} has what it needs."


async def _webhooks(kube: Kube) -> CheckResult:
    if not (found := await leftovers.webhooks(kube)):
        return "ok", "None."
    if await leftovers.controller_is_live(kube):
        return "ok", "The App Mesh controller is answering them."
    return (
        "failed",
        f"Nothing answers them, so they refuse changes. kubectl delete {' '.join(found)}",
    )


async def _finalizers(kube: Kube, operator: Operator) -> CheckResult:
    found = await leftovers.unattended_finalizers(kube, serving=operator.settings.app_mesh)
    if not found or await leftovers.controller_is_live(kube):
        return "ok", "None is unattended."
    return "warning", (
        f"Nothing will release those on {some_of(found)}. For a VirtualNode, turn --app-mesh on. "
        """For a Mesh: kubectl patch mesh NAME --type=merge -p '{"metadata":{"finalizers":null}}'"""
    )


def _sources(survey: Survey) -> CheckResult:
    """Report the sources of any kind that are in trouble.

    These are the operator's own findings, made with its credentials and not ours.
    """
    sources = [entry.source for entry in survey.sources()]
    faults = [(source.key, fault) for source in sources if (fault := _fault_of(survey, source))]
    if not faults:
        return "ok", f"{count_of(len(sources), 'source')}, none in trouble."
    first, message = faults[0]
    return "failed", f"{len(faults)} in trouble; see `rollcall status`. {first}: {message}"


def _fault_of(survey: Survey, source: Source) -> str | None:
    """Return what is wrong with a source's spec or its outputs, unless it will pass by itself."""
    if problem := source.spec_warning or source.problem:
        return problem.message
    for state in output_states(survey, source).values():
        if state["status"] == "False" and state["reason"] not in PASSING_REASONS:
            return str(state["message"])
    return None


def _gates(survey: Survey) -> CheckResult:
    ungated = [
        str(entry.source.key)
        for entry in survey.sources()
        if entry.source.cloud_map and not all(member.pod.gated for member in entry.members.values())
    ]
    if not ungated:
        return "ok", "Every pod that goes to Cloud Map has one."
    return "warning", (
        f"Pods of {some_of(ungated)} have none, so a rollout can outrun Cloud Map. Add "
        f"the readiness gate {GATE} to their template."
    )


async def _aws(survey: Survey) -> AsyncIterator[Finding]:
    stage = "AWS region"
    try:
        with cloud_map_of(survey.operator.region) as cloud_map:
            yield Finding(stage, "ok", f"{cloud_map.region}.")
            stage = "AWS credentials"
            namespaces = await cloud_map.namespaces()
            yield Finding(stage, "ok", f"Yours can see {count_of(len(namespaces), 'namespace')}.")
            compared = await compare(survey, cloud_map)
    except RollcallError as error:
        yield Finding(stage, "failed", f"With your own AWS set-up, not the operator's: {error}")
        return
    problems = [each.problem.message for each in compared if each.problem]
    readable = f"{count_of(len(compared), 'service')} checked."
    yield Finding(
        "Cloud Map access", "failed" if problems else "ok", problems[0] if problems else readable
    )
    yield Finding(
        "Other clusters", *_other_clusters(compared, survey.operator.installation.cluster_uid)
    )


def _other_clusters(compared: list[Inspection], ours: str) -> CheckResult:
    """Report the other clusters that have instances in our services."""
    marks = Counter(
        found.get(CLUSTER_UID, ours) for each in compared for found in each.instances.values()
    )
    others = [f"{uid} ({count_of(n, 'instance')})" for uid, n in marks.items() if uid != ours]
    if not others:
        return "ok", "None has instances in these services."
    return (
        "warning",
        f"These share our services: {some_of(others)}. "
        "If one is dead: rollcall cleanup --cluster-uid UID",
    )
