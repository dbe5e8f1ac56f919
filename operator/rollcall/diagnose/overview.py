"""Each source, its pods and the state of each of its outputs."""

from rollcall.catalog.store import Entry
from rollcall.diagnose.survey import Survey
from rollcall.model.bodies import Body, conditions_of
from rollcall.model.members import State

OUTPUTS = {
    "cloudMap": "CloudMapSynced",
    "endpointSlices": "EndpointSlicesSynced",
    "names": "NamesGranted",
}


def overview(survey: Survey) -> Body:
    return {
        "leader": survey.operator.leader,
        "sources": [_source(survey, entry) for entry in survey.sources()],
    }


def _source(survey: Survey, entry: Entry) -> Body:
    source = entry.source
    conditions = conditions_of({"status": survey.catalog.stored(source).status})
    used = {"cloudMap": source.cloud_map, "endpointSlices": source.backends}
    unreported = {
        "status": "Unknown",
        "reason": "Paused" if source.paused else "Pending",
        "message": "",
    }
    outputs = {
        name: {key: conditions.get(kind, unreported)[key] for key in unreported}
        for name, kind in OUTPUTS.items()
        if used.get(name) or kind in conditions
    }
    problem = source.complaint or source.problem

    def pods(*states: State) -> list[str]:
        return sorted(m.pod.name for m in entry.members.values() if m.state in states)

    return {
        **source.key._asdict(),
        "readyPods": pods(State.REGISTRABLE),
        "notReadyPods": pods(State.UNREADY, State.STRANDED),
        "outputs": outputs,
        "problem": problem.message if problem else None,
    }
