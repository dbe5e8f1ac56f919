"""Why a pod is, or is not, getting traffic."""

from collections.abc import Awaitable, Callable
from itertools import chain
from typing import NamedTuple

from rollcall.catalog.store import Entry
from rollcall.clients.kube import KubeError
from rollcall.diagnose.cloudmap import (
    Inspection,
    cloud_map_for,
    compare,
    config_of,
    differences_of,
    with_own_credentials,
)
from rollcall.diagnose.overview import output_states, paused_reason
from rollcall.diagnose.pods import near_miss, why
from rollcall.diagnose.served import slices_of
from rollcall.diagnose.subjects import did_you_mean
from rollcall.diagnose.survey import Survey, refusal
from rollcall.model.bodies import ENDPOINT_SLICE, LOCAL_INSTANCES, Body
from rollcall.model.kinds import kind_of
from rollcall.model.members import Member
from rollcall.model.outputs import CLOUD_MAP, IDENTITY, OUTPUTS, SLICES, Output
from rollcall.model.pods import Pod
from rollcall.model.problems import RollcallError
from rollcall.model.sources import Source, SourceKey, name_of
from rollcall.model.tables import instances_of
from rollcall.publish.cloudmap.attributes import stands_for
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.instance_ids import address_of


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
        namesakes = sorted(name_of(key) for key in survey.catalog.entries if key.name == name)
        guess = (
            f" Did you mean {' or '.join(namesakes)}?" if namesakes else did_you_mean(name, pods)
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
        "why": why(member),
        "closedGates": {gate: message or "" for gate, message in pod.closed_gates},
        "selectedBy": [
            {"source": name_of(e.source.key), "state": e.members[pod.uid].state.label}
            for e in entries
        ],
        "nearMisses": _near_misses(survey, pod),
        "published": [
            {"output": output.written_to, **place._asdict()}
            for output in OUTPUTS
            if output.written_to
            for place in await _LOOKUPS[output](survey, pod, entries)
        ],
        "unchecked": [each._asdict() for each in survey.unchecked()],
    }


def _near_misses(survey: Survey, pod: Pod) -> list[Body]:
    """Return the selectors that one more label would satisfy, the nearest first."""
    ranked = []
    for key, entry in survey.catalog.entries.items():
        selector = entry.source.selector
        if (
            selector
            and key.namespace == pod.namespace
            and (miss := near_miss(selector, pod.labels))
        ):
            found = {"source": name_of(key), "wants": miss.wants, "has": miss.has}
            ranked.append((-len(selector.requirements), -miss.likeness, key, found))
    return [found for *_, found in sorted(ranked)]


async def _in_cloud_map(survey: Survey, pod: Pod, entries: list[Entry]) -> list[_Place]:
    operator = survey.operator
    config = config_of(operator, survey.catalog)
    of_pods = (each.source for each in entries if each.source.addresses is None)
    asking = [source for source in of_pods if source.cloud_map or source.cloud_map_invalid]
    keys = {each.key for each in asking} | _may_hold_others(survey)
    unasked = [_Place("", False, "nothing that selects it asks for that")]
    if not (operator.settings.cloud_map and pod.ips):
        off = "Rollcall runs with --no-cloud-map"
        return (
            [_Place("", False, "it has no IP" if operator.settings.cloud_map else off)]
            if asking
            else unasked
        )
    if not keys:
        return unasked
    try:
        with cloud_map_for(survey) as cloud_map:
            compared = await compare(survey, cloud_map, keys)
    except RollcallError as error:
        return [_Place("", None, with_own_credentials(error) + _reported(survey, asking))]
    member = survey.catalog.resolve(pod)
    places, placed = [], set[SourceKey]()
    for each in compared:
        # A source that is forbidden may be bound to no service, and yet name this one.
        concerned = [source for source in asking if _concerns(source, each)]
        place = _in_service(member, each, concerned, config)
        if place.published is None:
            place = place._replace(detail=place.detail + _reported(survey, concerned))
        if concerned or place.published is None or _is_registered(pod, each):
            places.append(place)
            placed.update(source.key for source in concerned)
    for source in (each for each in asking if each.key not in placed):
        if paused := paused_reason(source):
            places.append(_Place(str(source.key), None, paused))
        elif problem := config.error_of(source):
            places.append(_Place(str(source.key), False, problem.message))
    return places or unasked


def _may_hold_others(survey: Survey) -> set[SourceKey]:
    """Return the sources that may have instances for pods which they do not select.

    That is any which the operator does not vouch for: one that is invalid, forbidden, protected,
    behind or gone.
    """
    unattended = not (survey.operator.leader or survey.operator.hidden)
    keys = survey.departed()
    for source in (entry.source for entry in survey.sources()):
        state = output_states(survey, source).get(CLOUD_MAP.name)
        if state and (unattended or state["status"] != "True"):
            keys.add(source.key)
    return keys


def _reported(survey: Survey, sources: list[Source]) -> str:
    """Return what the operator says of these sources, for when Cloud Map cannot be read."""
    states = ((each.key, output_states(survey, each).get(CLOUD_MAP.name)) for each in sources)
    return "".join(
        f" The operator says that {name_of(key)} is {state['reason']}. {state['message']}".rstrip()
        for key, state in states
        if state
    )


def _concerns(source: Source, found: Inspection) -> bool:
    named = source.cloud_map is not None and source.cloud_map.target in found.state.aliases
    return named or source.key in found.desired.sources


def _instance_id(pod: Pod, found: Inspection) -> str:
    """Return the ID that the pod has, or is to have."""
    wanted = (
        i for i, rivals in found.desired.instances.items() for e in rivals if e.member.pod == pod
    )
    there = (i for i, each in found.instances.items() if stands_for(each, pod))
    return next((i for i in chain(there, wanted) if address_of(i) == pod.ips[0]), pod.ips[0])


def _is_registered(pod: Pod, found: Inspection) -> bool:
    return stands_for(found.instances.get(_instance_id(pod, found), {}), pod)


def _in_service(
    member: Member, found: Inspection, asking: list[Source], config: ControllerConfig
) -> _Place:
    pod, where = member.pod, str(found.target)
    ip = _instance_id(pod, found)
    if (problem := found.problem) and problem.reason == "NamespaceNotFound":
        return _Place(where, False, problem.message)
    if problem:
        return _Place(where, None, with_own_credentials(RollcallError(*problem)))
    about_it = (d for d in differences_of(found) if d.instance in (ip, "") and d.kind != "ttl")
    remarks = [f"{each.kind}: {each.detail}" for each in about_it]
    observed = found.state.instance(ip).observed
    owner = found.desired.sources.get(observed.owner) if observed and observed.owner else None
    sources = [*asking, *([owner.source] if owner and owner.source else [])]
    problems = (error.message for error in map(config.error_of, sources) if error)
    errors = list(dict.fromkeys([*problems, *filter(None, map(paused_reason, sources))]))
    if not _is_registered(pod, found):
        cause = "it is not registered" if member.registrable else why(member)
        return _Place(where, False, "; ".join(remarks or errors) or cause)
    service = found.state.service
    if service and service.custom_health and not found.state.instances[ip].health:
        return _Place(where, False, "; ".join(["registered, but not healthy", *remarks]))
    return _Place(where, True, "; ".join(remarks or [f"as {ip}", *errors]))


async def _in_slices(survey: Survey, pod: Pod, entries: list[Entry]) -> list[_Place]:
    """Find the pod in its Services' slices. The question is whether kube-proxy sends it traffic."""
    places = []
    for key in (e.source.key for e in entries if SLICES in kind_of(e.source.key).outputs):
        if forbidden := survey.forbidden.get(ENDPOINT_SLICE):
            places.append(_Place(name_of(key), None, forbidden))
            continue
        endpoints = (e for each in await slices_of(survey, key) for e in each.content.endpoints)
        listed = [endpoint for endpoint in endpoints if endpoint.uid == pod.uid]
        ready = any(endpoint.is_ready for endpoint in listed)
        detail = "ready" if ready else "listed, but not ready"
        places.append(_Place(name_of(key), ready, detail if listed else "not listed"))
    return places


async def _in_identity(survey: Survey, pod: Pod, _: list[Entry]) -> list[_Place]:
    if not (survey.operator.settings.identity and pod.node):
        return []
    try:
        table = instances_of(await survey.kube.get(LOCAL_INSTANCES.path(name=pod.node)) or {})
    except KubeError as error:
        return [_Place(pod.node, None, refusal(error))]
    listed = any(entry["instanceID"] == pod.uid for entry in (table or {}).values())
    absent = "host-network pods are left out" if pod.host_network else "not listed"
    return [_Place(pod.node, listed, "listed" if listed else absent)]


_LOOKUPS: dict[Output, Callable[[Survey, Pod, list[Entry]], Awaitable[list[_Place]]]] = {
    CLOUD_MAP: _in_cloud_map,
    SLICES: _in_slices,
    IDENTITY: _in_identity,
}
"""How to find a pod in each output that the leader writes."""
