"""Why a pod is, or is not, getting traffic."""

import difflib
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from rollcall.catalog.store import Entry
from rollcall.diagnose.cloudmap import Inspection, cloud_map_of, compare, differences_of
from rollcall.diagnose.survey import Survey
from rollcall.model.bodies import ENDPOINT_SLICE, LOCAL_INSTANCES, Body
from rollcall.model.kinds import kind_of
from rollcall.model.members import Member, PodState
from rollcall.model.outputs import CLOUD_MAP, IDENTITY, OUTPUTS, SLICES, Output
from rollcall.model.pods import Pod
from rollcall.model.problems import RollcallError
from rollcall.model.slices import parse_slice
from rollcall.model.tables import instances_of
from rollcall.publish.cloudmap.attributes import stands_for
from rollcall.publish.cloudmap.config import ControllerConfig


class _Place(NamedTuple):
    """One place in an output where a pod could be."""

    where: str
    published: bool | None
    """None if that cannot be told."""
    detail: str


async def explain(survey: Survey, namespace: str, name: str) -> Body:
    """Return a pod's state, what selects it or nearly does, and where it is published."""
    pods = {pod.name: pod for pod in survey.catalog.pods_in(namespace)}
    if name not in pods:
        guess = "".join(
            f" Did you mean {each}?" for each in difflib.get_close_matches(name, pods, 1)
        )
        raise RollcallError("NotFound", f"There is no pod {name} in {namespace}.{guess}")
    pod = pods[name]
    member = survey.catalog.resolve(pod)
    entries = [survey.catalog.entries[key] for key in sorted(survey.catalog.selected_by(pod))]
    return {
        "pod": name,
        "namespace": namespace,
        "ips": pod.ips,
        "node": pod.node,
        "state": member.state.label,
        "why": _why(member),
        "closedGates": {gate: message or "" for gate, message in pod.closed_gates},
        "selectedBy": [
            {"source": _short(e), "state": e.members[pod.uid].state.label} for e in entries
        ],
        "nearMisses": _near_misses(survey, pod),
        "published": [
            {"output": output.written_to, **place._asdict()}
            for output in OUTPUTS
            if output.written_to
            for place in await _LOOKUPS[output](survey, pod, entries)
        ],
    }


def _why(member: Member) -> str:
    pod = member.pod
    match member.state:
        case PodState.IGNORED:
            return "it has finished" if pod.finished else "it has no IP yet"
        case PodState.UNREADY if pod.containers_ready:
            return "a readiness gate that is not Rollcall's is closed"
        case PodState.UNREADY:
            return "its containers are not ready; see `kubectl describe pod`"
    return f"it {member.state.value}"


def _short(entry: Entry) -> str:
    return f"{entry.source.key.kind}/{entry.source.key.name}"


def _near_misses(survey: Survey, pod: Pod) -> list[Body]:
    """Return the selectors that one more label would satisfy, the nearest first."""
    ranked = []
    for key, entry in survey.catalog.entries.items():
        requirements = entry.source.selector.requirements if entry.source.selector else ()
        unmet = [each for each in requirements if not each.matches(pod.labels)]
        if key.namespace == pod.namespace and len(unmet) == 1:
            [wanted] = unmet
            has = f"{wanted.key}={pod.labels[wanted.key]}" if wanted.key in pod.labels else None
            likeness = difflib.SequenceMatcher(None, str(wanted), has or "").ratio()
            miss = {"source": _short(entry), "wants": str(wanted), "has": has}
            ranked.append((-len(requirements), -likeness, key, miss))
    return [miss for *_, miss in sorted(ranked)]


async def _in_cloud_map(survey: Survey, pod: Pod, entries: list[Entry]) -> list[_Place]:
    operator, catalog = survey.operator, survey.catalog
    config = ControllerConfig(operator.settings, operator.installation, catalog.scope)
    asking = [e.source for e in entries if e.source.cloud_map or e.source.cloud_map_invalid]
    # A source that is invalid or forbidden keeps its instances, whatever it selects now.
    frozen = [
        entry.source
        for key, entry in catalog.entries.items()
        if key.namespace == pod.namespace and config.error_of(entry.source)
    ]
    unasked = [_Place("", False, "nothing that selects it asks for that")]
    if not (operator.settings.cloud_map and pod.ips):
        why = "it has no IP" if operator.settings.cloud_map else "Rollcall runs with --no-cloud-map"
        return [_Place("", False, why)] if asking else unasked
    if not (asking or frozen):
        return unasked
    try:
        with cloud_map_of(operator.region) as cloud_map:
            compared = await compare(survey, cloud_map, {each.key for each in (*asking, *frozen)})
    except RollcallError as error:
        return [_Place("", None, str(error))]
    bound = {key for each in compared for key in each.desired.sources}
    places = [
        _Place(str(source.key), False, problem.message)
        for source in asking
        if (problem := config.error_of(source)) and source.key not in bound
    ]
    for each in compared:
        place = _in_service(pod, each, config)
        selects = any(source.key in each.desired.sources for source in asking)
        if selects or place.published is None or _is_registered(pod, each):
            places.append(place)
    return places or unasked


def _is_registered(pod: Pod, found: Inspection) -> bool:
    return stands_for(found.instances.get(pod.ips[0], {}), pod)


def _in_service(pod: Pod, found: Inspection, config: ControllerConfig) -> _Place:
    ip, where = pod.ips[0], str(found.target)
    if problem := found.problem:
        return _Place(
            where, False if problem.reason == "NamespaceNotFound" else None, problem.message
        )
    about_it = (d for d in differences_of(found) if d.instance in (ip, "") and d.kind != "ttl")
    remarks = [f"{each.kind}: {each.detail}" for each in about_it]
    sources = (each.source for each in found.desired.sources.values() if each.source)
    errors = [error.message for error in map(config.error_of, sources) if error]
    if not _is_registered(pod, found):
        return _Place(where, False, "; ".join(remarks or errors) or "as it should be")
    service = found.state.service
    if service and service.custom_health and not found.state.instances[ip].health:
        return _Place(where, False, "; ".join(["registered, but not healthy", *remarks]))
    return _Place(where, True, "; ".join(remarks or [f"as {ip}", *errors]))


async def _in_slices(survey: Survey, pod: Pod, entries: list[Entry]) -> list[_Place]:
    """Find the pod in its Services' slices, whoever manages them.

    The question is whether kube-proxy sends the pod traffic.
    """
    slices = [
        parse_slice(body) for body in (await survey.kube.list(ENDPOINT_SLICE, pod.namespace))[0]
    ]

    def places() -> Iterator[_Place]:
        for entry in (each for each in entries if SLICES in kind_of(each.source.key).outputs):
            endpoints = (
                e for s in slices if s.service == entry.source.key for e in s.content.endpoints
            )
            listed = [endpoint for endpoint in endpoints if endpoint.uid == pod.uid]
            ready = any(endpoint.ready is not False for endpoint in listed)
            detail = "ready" if ready else "listed, but not ready"
            if not listed:
                detail = "not listed"
            yield _Place(_short(entry), ready, detail)

    return list(places())


async def _in_identity(survey: Survey, pod: Pod, _: list[Entry]) -> list[_Place]:
    if not (survey.operator.settings.identity and pod.node):
        return []
    table = instances_of(await survey.kube.get(LOCAL_INSTANCES.path(name=pod.node)) or {})
    listed = any(entry["instanceID"] == pod.uid for entry in (table or {}).values())
    absent = "host-network pods are left out" if pod.host_network else "not listed"
    return [_Place(pod.node, listed, "listed" if listed else absent)]


_LOOKUPS: dict[Output, Callable[[Survey, Pod, list[Entry]], Awaitable[list[_Place]]]] = {
    CLOUD_MAP: _in_cloud_map,
    SLICES: _in_slices,
    IDENTITY: _in_identity,
}
"""How to find a pod in each output that the leader writes."""
