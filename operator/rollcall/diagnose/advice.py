"""What to do about what `explain` has found behind a name. No I/O."""

from collections.abc import Iterator

from rollcall.model.bodies import Body
from rollcall.model.members import PodState
from rollcall.model.problems import count_of, some_of
from rollcall.model.sources import IMPORT, SourceKey

_DRIFT = {"missing", "stale", "outdated", "health", "ttl"}


def advice(found: Body, *, stopped: bool) -> list[str]:
    """Return sentences, causes before their effects. `stopped` is whether no replica leads."""
    lines = []
    if stopped:
        lines.append("No replica is leading, so nothing is being updated. Run `rollcall doctor`.")
    lines += (f"{r['route']}: {r['problem']}" for r in found["routes"] if r["problem"])
    lines += (f"{m['object']}: {m['problem']}" for m in found["multicluster"] if m["problem"])
    for source in found["sources"]:
        lines += _on_pods(source)
        lines += _on_outputs(source)
    for service in found["cloudMap"]:
        lines += _on_protection(service, found["sources"])
        lines += _on_imports(service, found["sources"])
        lines += () if stopped else _on_drift(service, found["sources"])
    return list(dict.fromkeys(lines))


def _name(source: Body) -> str:
    return f"{source['kind']}/{source['name']}"


def _key(source: Body) -> str:
    return str(SourceKey(source["kind"], source["namespace"], source["name"]))


def _on_pods(source: Body) -> Iterator[str]:
    name, pods = _name(source), source["pods"]
    if source["selector"] is None:  # a Service's backends speak for their own pods
        return
    if not pods and source["nearMisses"] and (miss := source["nearMisses"][0])["has"]:
        yield (
            f"{name} selects no pod. It wants {miss['wants']}, and the nearest label is "
            f"{miss['has']}, on {some_of(miss['pods'], 3)}. If those are meant, correct the "
            "selector or the label."
        )
    elif not pods:
        yield f"{name} selects no pod. Check its selector, and that its workload has replicas."
    elif not any(pod["state"] == PodState.REGISTRABLE.label for pod in pods):
        yield (
            f"No pod of {name} is ready. See why: "
            f"kubectl -n {source['namespace']} describe pod {pods[0]['name']}"
        )
    if lost := sorted({p["node"] or "" for p in pods if p["state"] == PodState.NODE_LOST.label}):
        yield f"{name} has pods on lost Nodes. See why: kubectl describe node {lost[0]}"
    if gated := [pod for pod in pods if pod["gate"]]:
        names = some_of([pod["name"] for pod in gated], 3)
        yield f"The readiness gate holds back {names}. {gated[0]['gate']}"


def _on_outputs(source: Body) -> Iterator[str]:
    name = _name(source)
    if source["gone"]:
        services = some_of(source["cloudMapServices"])
        yield f"{name} is gone, but is still bound to {services}. If that is a mistake, apply it."
    if source["problem"]:
        yield f"{name}: {source['problem']}"
    for state in source["outputs"].values():
        if state["status"] != "True":
            yield f"{name}: {state['message'] or 'The operator has yet to report on it.'}"


def _on_protection(service: Body, sources: list[Body]) -> Iterator[str]:
    """Speak for the sources that have no condition to say it, such as those that are gone."""
    reasons = {_key(s): s["outputs"].get("cloudMap", {}).get("reason") for s in sources}
    owners = [each["source"] for each in service["instances"] if each["owner"] == "protected"]
    for owner in sorted({each for each in owners if reasons.get(each) != "Protected"}):
        kind, namespace, name = SourceKey.parse(owner)
        yield (
            f"Protection keeps {count_of(owners.count(owner), 'instance')} in "
            f"{service['service']}. Put {kind}/{name} right, or let go: "
            f"rollcall release {kind}/{name} -n {namespace}"
        )


def _on_imports(service: Body, sources: list[Body]) -> Iterator[str]:
    instances = service["instances"]
    for source in (each for each in sources if each["kind"] == IMPORT):
        name = _name(source)
        if service["exists"] and not instances and service["service"] in source["cloudMapServices"]:
            yield f"{service['service']} has no instance, so {name} has nothing to import."
        elif instances and all(name in each["notImported"] for each in instances):
            first = instances[0]
            yield (
                f"{name} leaves out every instance of {service['service']}, such as "
                f"{first['id']}: {first['notImported'][name]}."
            )


def _on_drift(service: Body, sources: list[Body]) -> Iterator[str]:
    """A difference that no condition accounts for is one that the operator has not seen."""
    drift = [each for each in service["differences"] if each["kind"] in _DRIFT]
    bound = [each for each in sources if service["service"] in each["cloudMapServices"]]
    states = [each["outputs"].get("cloudMap") for each in bound]
    synced = [each for each, state in zip(bound, states, strict=True) if state]
    if drift and synced and all(state["status"] == "True" for state in states if state):
        yield (
            f"{service['service']} has {count_of(len(drift), 'difference')} that no condition "
            "accounts for, as after a change by hand. Repair it now: "
            f"rollcall resync {_name(synced[0])} -n {synced[0]['namespace']}"
        )
