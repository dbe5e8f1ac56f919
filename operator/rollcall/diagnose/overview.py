"""Each source, its pods and the state of each of its outputs; the imports, routes and peers."""

from rollcall.catalog.store import Entry
from rollcall.diagnose.multicluster import describe_multicluster
from rollcall.diagnose.pods import gate_message, gated_members, is_gated
from rollcall.diagnose.replicas import Answer, ask_replicas
from rollcall.diagnose.routes import describe_routes
from rollcall.diagnose.served import count_endpoints, endpoints_in
from rollcall.diagnose.survey import UNREPORTED, Survey
from rollcall.model.bodies import ENDPOINT_SLICE, Body, conditions_in
from rollcall.model.imports import CloudMapImport
from rollcall.model.kinds import kind_of
from rollcall.model.members import PodState
from rollcall.model.outputs import IMPORTED_INSTANCES
from rollcall.model.problems import RollcallError
from rollcall.model.slices import NO_TARGET
from rollcall.model.sources import Source, name_of
from rollcall.publish.conditions import summary_of

_PENDING = {"status": "Unknown", "reason": "Pending", "message": ""}


def overview(survey: Survey) -> Body:
    entries = survey.sources()
    return {
        "leader": survey.operator.leader,
        "sources": [
            _source(survey, e) for e in entries if not isinstance(e.source, CloudMapImport)
        ],
        "imports": [
            _import(survey, e.source) for e in entries if isinstance(e.source, CloudMapImport)
        ],
        "routes": describe_routes(survey, survey.routes),
        "multicluster": describe_multicluster(survey),
        "deletedSources": [key._asdict() for key in sorted(survey.departed())],
        "gatedPods": [
            {
                "namespace": pod.namespace,
                "name": pod.name,
                "message": gate_message(pod, survey.catalog),
            }
            for pod in (member.pod for member in gated_members(survey.catalog))
        ],
        "unchecked": [each._asdict() for each in survey.unchecked()],
    }


async def peers(survey: Survey) -> list[Body]:
    """Return each peer as each replica sees it, since replicas subscribe separately."""
    settings = survey.operator.settings
    if not settings.peer:
        return []
    try:
        answers = await ask_replicas(survey.kube, survey.operator, "/peers")
    except RollcallError as error:
        answers = [Answer("-", error=str(error))]

    def unasked(answer: Answer) -> list[Body]:
        counts = "leaseSeconds", "exports", "endpoints", "leftOutExports", "leftOutEndpoints"
        blank = dict.fromkeys(counts)
        problem = f"The replica cannot be asked. {answer.error or 'It has no peers.'}"
        rest = {"state": "Unknown", **blank, "problem": problem}
        return [{"name": name, "address": str(address), **rest} for name, address in settings.peer]

    found = ({"replica": a.replica, **peer} for a in answers for peer in a.report or unasked(a))
    return sorted(found, key=lambda peer: peer["name"])


def output_states(survey: Survey, source: Source) -> dict[str, Body]:
    """Return the status, reason and message of each output that the source uses, by name."""
    status = survey.catalog.stored(source).status
    conditions = conditions_in(status)
    states: dict[str, Body] = {}
    for output in kind_of(source.key).outputs:
        condition = conditions.get(output.condition or "")
        requested = output.written_to and output.is_requested(source)
        awaited = requested or output is IMPORTED_INSTANCES
        if not output.advisory and (condition or awaited):
            states[output.name] = _state(source, status, condition)
    return states


def paused_reason(source: Source) -> str | None:
    predecessor = kind_of(source.key).predecessor
    if source.paused and predecessor:
        return f"{predecessor.product}'s controller is in charge."
    return None


def _state(source: Source, status: Body, condition: Body | None) -> Body:
    """Return what a condition says, if it still stands."""
    if paused := paused_reason(source):
        return {"status": "Unknown", "reason": "Paused", "message": paused}
    if status.get("observedGeneration", source.generation) < source.generation:
        return _PENDING | UNREPORTED._asdict()
    return {field: (condition or _PENDING)[field] for field in _PENDING}


def _import(survey: Survey, source: CloudMapImport) -> Body:
    status = survey.catalog.stored(source).status
    ready = _state(source, status, summary_of(source, status))
    return {
        "namespace": source.key.namespace,
        "name": source.key.name,
        "service": str(source.query.target),
        "readyInstances": status.get("readyInstances", 0),
        "unusableInstances": status.get("unusableInstances", 0),
        "reason": ready["reason"],
        "message": ready["message"],
    }


def _source(survey: Survey, entry: Entry) -> Body:
    source, members = entry.source, entry.members.values()
    problem = survey.problem_of(source)
    unready = PodState.UNREADY, PodState.NODE_LOST
    return {
        **source.key._asdict(),
        "readyPods": sorted(m.pod.name for m in members if m.registrable and not is_gated(m)),
        "notReadyPods": sorted(m.pod.name for m in members if m.state in unready or is_gated(m)),
        "outsideBackends": [name_of(each) for each in source.backends if each.is_external],
        "outsideEndpoints": _outside_endpoints(survey, source),
        "outputs": output_states(survey, source),
        "problem": problem.message if problem else None,
    }


def _outside_endpoints(survey: Survey, source: Source) -> int | None:
    """Count the ready endpoints in a Service's slices that are no pods, if they are visible."""
    if not (source.reads_slices or any(each.is_external for each in source.backends)):
        return 0
    if ENDPOINT_SLICE in survey.forbidden:
        return None
    if source.reads_slices:
        return len(source.addresses or ())
    ready = endpoints_in(survey.slices.of(source.key).values(), ready=True)
    return count_endpoints((family, each) for family, each in ready if each.pod == NO_TARGET)
