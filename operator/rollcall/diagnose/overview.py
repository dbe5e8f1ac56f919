"""Each source, its pods and the state of each of its outputs; the imports; and the peers."""

from rollcall.catalog.store import Entry
from rollcall.diagnose.replicas import Answer, ask_replicas
from rollcall.diagnose.survey import Survey
from rollcall.model.bodies import Body, conditions_of
from rollcall.model.imports import CloudMapImport
from rollcall.model.kinds import kind_of
from rollcall.model.members import PodState
from rollcall.model.problems import RollcallError
from rollcall.model.sources import Source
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
    }


async def peers(survey: Survey) -> list[Body]:
    """Return each peer as each replica sees it, since replicas subscribe separately."""
    settings = survey.operator.settings
    if not settings.peer:
        return []
    try:
        answers = await ask_replicas(survey.kube, settings.admin_listen, "/peers")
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
    kind = kind_of(source.key)
    conditions = conditions_of({"status": survey.catalog.stored(source).status})
    states: dict[str, Body] = {}
    for output in kind.outputs:
        condition = conditions.get(output.condition or "")
        awaited = output.written_to and output.is_requested(source)
        if output.advisory or not (condition or awaited):
            continue
        if source.paused and kind.predecessor:
            message = f"{kind.predecessor.product}'s controller is in charge."
            condition = {"status": "Unknown", "reason": "Paused", "message": message}
        states[output.name] = {field: (condition or _PENDING)[field] for field in _PENDING}
    return states


def _import(survey: Survey, source: CloudMapImport) -> Body:
    status = survey.catalog.stored(source).status
    ready = summary_of(source, status) or {}
    return {
        "namespace": source.key.namespace,
        "name": source.key.name,
        "service": str(source.query.target),
        "readyInstances": status.get("readyInstances", 0),
        "unusableInstances": status.get("unusableInstances", 0),
        "reason": ready.get("reason", "Pending"),
        "message": ready.get("message", ""),
    }


def _source(survey: Survey, entry: Entry) -> Body:
    source = entry.source
    problem = source.spec_warning or source.problem

    def pods(*states: PodState) -> list[str]:
        return sorted(m.pod.name for m in entry.members.values() if m.state in states)

    return {
        **source.key._asdict(),
        "readyPods": pods(PodState.REGISTRABLE),
        "notReadyPods": pods(PodState.UNREADY, PodState.NODE_LOST),
        "outsideBackends": [f"{b.kind}/{b.name}" for b in source.backends if b.is_external],
        "outputs": output_states(survey, source),
        "problem": problem.message if problem else None,
    }
