"""The doctor's checks. Each that does not pass says how to put it right."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable
from typing import Literal, NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.clients.kube import Kube
from rollcall.diagnose import leftovers
from rollcall.diagnose.cloudmap import Inspection, cloud_map_for, compare, with_own_credentials
from rollcall.diagnose.overview import output_states
from rollcall.diagnose.permissions import missing_permissions
from rollcall.diagnose.pods import gate_message, gated_members
from rollcall.diagnose.survey import (
    Operator,
    Survey,
    in_brief,
    is_served,
    surveying,
    visible_operator,
)
from rollcall.model.bodies import APP_MESH_NODE, MESH, conditions_of
from rollcall.model.conditions import AVAILABLE
from rollcall.model.members import Member
from rollcall.model.pods import GATE
from rollcall.model.problems import RollcallError, count_of, some_of
from rollcall.model.sources import Source
from rollcall.publish.cloudmap.attributes import CLUSTER_UID, full_name
from rollcall.publish.conditions import PASSING_REASONS
from rollcall.publish.slices.leftovers import find_leftovers

CheckResult = tuple[Literal["ok", "warning", "failed", "unknown"], str]

_GATE_STUCK_AFTER = 120.0


class Finding(NamedTuple):
    check: str
    result: str
    message: str


async def examine(kube: Kube, namespace: str | None) -> list[Finding]:
    """Run every check, or stop after the first few if the CRDs are missing."""
    operator = await visible_operator(kube, namespace)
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
            Finding("Waiting pods", *waiting_pods(survey.catalog, time.time())),
        ]
        findings.append(await _attempt("Leftover endpoints", _leftover_endpoints(survey)))
        if limits := survey.unchecked():
            findings.append(Finding("Your access", *_unknown(" ".join(map(str, limits)))))
        if operator.settings.cloud_map:
            findings += [finding async for finding in _aws(survey)]
    return findings


async def _attempt(name: str, check: Awaitable[CheckResult]) -> Finding:
    try:
        return Finding(name, *await check)
    except RollcallError as error:
        return Finding(name, *_unknown(in_brief(error)))


def _unknown(why: str) -> CheckResult:
    return "unknown", f"Could not be checked. {why}"


def _operator(operator: Operator) -> CheckResult:
    if operator.hidden:
        return _unknown(operator.hidden)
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
    if not operator.hidden:
        apis += [output.owns.api for output in operator.settings.outputs if output.owns]
    for kind in (api for api in apis if api.is_ours):
        if not await is_served(kube, kind):
            return "failed", str(kind.not_installed())
    return "ok", "Installed."


async def _rbac(kube: Kube, operator: Operator) -> CheckResult:
    if operator.hidden:
        return _unknown(operator.hidden)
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
    if not await is_served(kube, APP_MESH_NODE) and not await is_served(kube, MESH):
        return "ok", "None is unattended."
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
    if faults:
        first, message = faults[0]
        return "failed", f"{len(faults)} in trouble; see `rollcall status`. {first}: {message}"
    unsettled = [
        f"{source.key} ({state['reason']})"
        for source in sources
        for state in output_states(survey, source).values()
        if state["status"] != "True"
    ]
    unsettled += (f"{key} (gone, but still in the records)" for key in sorted(survey.departed()))
    if unsettled:
        names = some_of(list(dict.fromkeys(unsettled)))
        return "warning", f"Not in sync: {names}. If that lasts, run `rollcall explain KIND/NAME`."
    if empty := [str(source.key) for source in sources if _is_empty(survey, source)]:
        advice = "Unless that is meant, run `rollcall explain KIND/NAME`."
        return "warning", f"In sync, but with no ready endpoint: {some_of(empty)}. {advice}"
    return "ok", f"{count_of(len(sources), 'source')}, none in trouble."


def _is_empty(survey: Survey, source: Source) -> bool:
    conditions = conditions_of({"status": survey.catalog.stored(source).status})
    return bool(conditions.get(AVAILABLE, {}).get("status") == "False")


def _fault_of(survey: Survey, source: Source) -> str | None:
    """Return what is wrong with a source's spec or its outputs, unless it will pass by itself."""
    if problem := survey.problem_of(source):
        return problem.message
    for state in output_states(survey, source).values():
        if state["status"] == "False" and state["reason"] not in PASSING_REASONS:
            return str(state["message"])
    return None


async def _leftover_endpoints(survey: Survey) -> CheckResult:
    names = defaultdict(list)
    for source in (entry.source for entry in survey.sources()):
        if source.backends and not source.selector:
            names[source.key.namespace].append(source.key.name)
    found = [
        f"service/{namespace}/{name}: {problem.message}"
        for namespace, services in sorted(names.items())
        for name, problem in (await find_leftovers(survey.kube, namespace, services)).items()
    ]
    return ("failed", "\n".join(found)) if found else ("ok", "No Service with backends has any.")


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


def waiting_pods(catalog: Catalog, now: float) -> CheckResult:
    """Report the pods that only their gate keeps from being Ready."""
    if not (gated := gated_members(catalog)):
        return "ok", "None is waiting on a readiness gate."

    def waited(member: Member) -> float:
        return now - (member.registrable_changed or member.pod.created)

    longest = max(gated, key=waited)
    names = some_of([full_name(member.pod) for member in gated])
    return "failed" if waited(longest) > _GATE_STUCK_AFTER else "warning", (
        f"The readiness gate has held back {names} for up to {max(waited(longest), 0):.0f} s. "
        f"{gate_message(longest.pod)} To open the gates anyway: rollcall release-gates"
    )


async def _aws(survey: Survey) -> AsyncIterator[Finding]:
    """Look at Cloud Map. The user's own lack of access is no fault of the installation's."""
    unchecked = ["AWS region", "AWS credentials", "Cloud Map access", "Other clusters"]
    try:
        with cloud_map_for(survey) as cloud_map:
            yield Finding(unchecked.pop(0), "ok", f"{cloud_map.region}.")
            seen = count_of(len(await cloud_map.namespaces()), "namespace")
            yield Finding(unchecked.pop(0), "ok", f"Yours can see {seen}.")
            compared = await compare(survey, cloud_map)
    except RollcallError as error:
        for check in unchecked:
            yield Finding(check, *_unknown(with_own_credentials(error)))
        return
    problems = [each.problem for each in compared if each.problem]
    missing = [each.message for each in problems if each.reason == "NamespaceNotFound"]
    unread = [RollcallError(*each) for each in problems if each.reason != "NamespaceNotFound"]
    access: CheckResult = "ok", f"{count_of(len(compared), 'service')} checked."
    others = _other_clusters(compared, survey.operator.installation.cluster_uid)
    if unread:
        access = _unknown(with_own_credentials(unread[0]))
        others = access if others[0] == "ok" else others
    yield Finding("Cloud Map access", *(("failed", missing[0]) if missing else access))
    yield Finding("Other clusters", *others)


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
