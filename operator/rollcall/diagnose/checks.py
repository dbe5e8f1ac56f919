"""The doctor's checks. Each that does not pass says how to put it right."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable
from typing import Literal, NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.clients.crds import is_served
from rollcall.clients.kube import Kube
from rollcall.diagnose import leftovers
from rollcall.diagnose.cloudmap import Inspection, cloud_map_for, compare, with_own_credentials
from rollcall.diagnose.multicluster import describe_multicluster
from rollcall.diagnose.overview import output_states
from rollcall.diagnose.permissions import missing_permissions
from rollcall.diagnose.pods import gate_message, gated_members
from rollcall.diagnose.routes import describe_routes
from rollcall.diagnose.survey import (
    Operator,
    Survey,
    in_brief,
    missing_kind,
    surveying,
    visible_operator,
)
from rollcall.model.bodies import (
    APP_MESH_NODE,
    MESH,
    NAMESPACE,
    SERVICE_EXPORT,
    SERVICE_IMPORT,
    Body,
    conditions_in,
)
from rollcall.model.cloudmap import CLUSTER_UID
from rollcall.model.conditions import AVAILABLE
from rollcall.model.members import Member
from rollcall.model.outputs import CLOUD_MAP, ROUTES
from rollcall.model.pods import APP_MESH_GATE, GATE, INJECT, Pod
from rollcall.model.problems import RollcallError, count_of, some_of
from rollcall.model.sources import Source
from rollcall.publish.cloudmap.attributes import full_name
from rollcall.publish.cloudmap.status import UNCLAIMED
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
        "App Mesh Services": _placeholders(kube, namespace),
    }
    findings = [Finding("Operator", *_operator(operator))]
    findings += [await _attempt(name, check) for name, check in checks.items()]
    if any(each.check == "CRDs" and each.result != "ok" for each in findings):
        return findings
    async with surveying(kube, namespace) as survey:
        findings += [
            Finding("Sources", *_sources(survey)),
            await _attempt("Readiness gates", _gates(survey)),
            Finding("Waiting pods", *waiting_pods(survey.catalog, time.time())),
        ]
        if operator.settings.routes:
            findings.append(Finding("Routes", *_routes(survey)))
        if operator.settings.multicluster:
            findings.append(Finding("Multicluster", *_multicluster(survey)))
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
        apis += [each.api for output in operator.settings.outputs for each in output.owns]
    for kind in (api for api in apis if api.is_ours):
        if not await is_served(kube, kind):
            return "failed", str(kind.not_installed())
    for output in operator.settings.outputs:
        if missing := await missing_kind(kube, output):
            return "failed", str(missing.not_installed())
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
        "For the others, before you delete their CRDs: kubectl patch KIND NAME -n NAMESPACE "
        """--type=merge -p '{"metadata":{"finalizers":null}}'"""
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
    states = ((s.key, output_states(survey, s).get(CLOUD_MAP.name, {})) for s in sources)
    if strays := [f"{k}: {s['message']}" for k, s in states if s.get("reason") == UNCLAIMED]:
        return "warning", "\n".join(strays)
    if empty := [str(source.key) for source in sources if _is_empty(survey, source)]:
        advice = "Unless that is meant, run `rollcall explain KIND/NAME`."
        return "warning", f"In sync, but with no ready endpoint: {some_of(empty)}. {advice}"
    return "ok", f"{count_of(len(sources), 'source')}, none in trouble."


def _is_empty(survey: Survey, source: Source) -> bool:
    conditions = conditions_in(survey.catalog.stored(source).status)
    return bool(conditions.get(AVAILABLE, {}).get("status") == "False")


def _fault_of(survey: Survey, source: Source) -> str | None:
    """Return what is wrong with a source's spec or its outputs, unless it will pass by itself."""
    if problem := survey.problem_of(source):
        return problem.message
    for state in output_states(survey, source).values():
        if state["status"] == "False" and state["reason"] not in PASSING_REASONS:
            return str(state["message"])
    return None


def _routes(survey: Survey) -> CheckResult:
    if why := survey.refusal_of(*ROUTES.watches):
        return _unknown(why)
    return _troubles(describe_routes(survey, survey.routes), "route", "route")


def _multicluster(survey: Survey) -> CheckResult:
    if why := survey.refusal_of(SERVICE_EXPORT, SERVICE_IMPORT):
        return _unknown(why)
    return _troubles(describe_multicluster(survey), "object", "export or import")


def _troubles(rows: list[Body], name: str, noun: str) -> CheckResult:
    """Sum up rows of `status`, in each of which the field `name` says what it is about."""
    if not (troubled := [each for each in rows if each["problem"]]):
        return "ok", f"No {noun} is in trouble."
    first = min(troubled, key=lambda each: each["reason"] in PASSING_REASONS)
    return "warning" if first["reason"] in PASSING_REASONS else "failed", (
        f"{len(troubled)} in trouble; see `rollcall status`. "
        f"{first[name]} in {first['namespace']}: {first['problem']}"
    )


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


async def _placeholders(kube: Kube, namespace: str | None) -> CheckResult:
    if found := await leftovers.placeholder_services(kube, namespace):
        return "warning", "\n".join(map(str, found))
    return "ok", "No VirtualService has a Service that leads nowhere."


async def _gates(survey: Survey) -> CheckResult:
    """Report the pods that have no gate, or one that nothing will open."""
    uninjected = await _uninjected_pods(survey)
    advice = []
    if names := sorted(map(full_name, uninjected.values())):
        advice.append(
            f"{some_of(names, 20)} should have one by the label {INJECT}, but may predate it. "
            "Restart them. If new pods lack it too, set injection.enabled in the chart."
        )
    ungated: dict[bool, list[str]] = {False: [], True: []}
    for entry in (each for each in survey.sources() if each.source.cloud_map):
        pods = (member.pod for member in entry.members.values() if entry.source.addresses is None)
        if not all(pod.gated or pod.uid in uninjected for pod in pods):
            ungated[entry.source.paused].append(str(entry.source.key))
    if sources := some_of(ungated[False]):
        advice.append(
            f"Pods of {sources} have none, so a rollout can outrun Cloud Map. Add the readiness "
            f"gate {GATE} to their template, or have it injected."
        )
    if sources := some_of(ungated[True]):
        advice.append(
            f"Pods of {sources} have none. While App Mesh's controller is in charge, nothing opens "
            f"Rollcall's own gate, so add {APP_MESH_GATE}, which both open."
        )
    if advice:
        return "warning", " ".join(advice)
    return "ok", "Every pod that goes to Cloud Map has one."


async def _uninjected_pods(survey: Survey) -> dict[str, Pod]:
    """Return, by UID, the running pods that would be given the gate if they were new."""
    if scope := survey.catalog.scope.namespaces:
        namespaces = [await survey.kube.get(NAMESPACE.path(name=name)) for name in scope]
    else:
        namespaces = [*(await survey.kube.list(NAMESPACE, labelSelector=INJECT))[0]]
    metadata = (body["metadata"] for body in namespaces if body)
    defaults = {each["name"]: (each.get("labels") or {}).get(INJECT) for each in metadata}

    def is_asked_for(pod: Pod) -> bool:
        own = pod.labels.get(INJECT)
        return own == "enabled" or (own != "disabled" and defaults.get(pod.namespace) == "enabled")

    running = (pod for pod in survey.catalog.pods.values() if not (pod.finished or pod.terminating))
    return {pod.uid: pod for pod in running if is_asked_for(pod) and not pod.gated}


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
        f"{gate_message(longest.pod, catalog)} To open the gates anyway: rollcall release-gates"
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
