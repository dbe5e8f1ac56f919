"""Each source, its pods and the state of each of its outputs; the imports; and the peers."""

from rollcall.catalog.store import Entry
from rollcall.diagnose.replicas import Answer, ask_replicas
from rollcall.diagnose.survey import Survey
from rollcall.model.bodies import Body, conditions_of
from rollcall.model.conditions import (
    CLOUD_MAP_SYNCED,
    EXPORT_MERGED,
    EXPORTED,
    NAMES_GRANTED,
    SLICES_SYNCED,
)
from rollcall.model.imports import CloudMapImport
from rollcall.model.members import PodState
from rollcall.model.problems import RollcallError
from rollcall.model.sources import IMPORT

OUTPUTS = {
    "cloudMap": CLOUD_MAP_SYNCED,
    "endpointSlices": SLICES_SYNCED,
    "names": NAMES_GRANTED,
    "export": EXPORTED,
    "clusterSet": EXPORT_MERGED,
}
_PENDING = {"status": "Unknown", "reason": "Pending", "message": ""}
_PAUSED = {
    "status": "Unknown",
    "reason": "Paused",
    "message": "App Mesh's controller is in charge.",
}


def overview(survey: Survey) -> Body:
    entries = survey.sources()
    return {
        "leader": survey.operator.leader,
        "sources": [_source(survey, e) for e in entries if e.source.key.kind != IMPORT],
        "imports": [
            _import(survey, e.source) for e in entries if isinstance(e.source, CloudMapImport)
        ],
    }


async def peers(survey: Survey) -> list[Body]:
    """Each peer as each replica sees it, since they subscribe separately."""
    settings = survey.operator.settings
    if not settings.peer:
        return []
    try:
        answers = await ask_replicas(survey.kube, settings.admin_listen, "/peers")
    except RollcallError as error:
        answers = [Answer("-", error=str(error))]

    def unasked(answer: Answer) -> list[Body]:
        blank = dict.fromkeys(("leaseSeconds", "exports", "endpoints"))
        problem = f"The replica cannot be asked. {answer.error or 'It has no peers.'}"
        rest = {"state": "Unknown", **blank, "problem": problem}
        return [{"name": name, "address": str(address), **rest} for name, address in settings.peer]

    found = ({"replica": a.replica, **peer} for a in answers for peer in a.report or unasked(a))
    return sorted(found, key=lambda peer: peer["name"])


def _import(survey: Survey, source: CloudMapImport) -> Body:
    status = survey.catalog.stored(source).status
    ready = conditions_of({"status": status}).get("Ready", {})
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
    conditions = conditions_of({"status": survey.catalog.stored(source).status})
    used = {"cloudMap": source.cloud_map, "endpointSlices": source.backends}
    outputs = {
        name: _PAUSED if source.paused else {k: conditions.get(kind, _PENDING)[k] for k in _PENDING}
        for name, kind in OUTPUTS.items()
        if used.get(name) or kind in conditions
    }
    problem = source.spec_warning or source.problem

    def pods(*states: PodState) -> list[str]:
        return sorted(m.pod.name for m in entry.members.values() if m.state in states)

    return {
        **source.key._asdict(),
        "readyPods": pods(PodState.REGISTRABLE),
        "notReadyPods": pods(PodState.UNREADY, PodState.NODE_LOST),
        "outsideBackends": [f"{b.kind}/{b.name}" for b in source.backends if b.is_outside],
        "outputs": outputs,
        "problem": problem.message if problem else None,
    }
