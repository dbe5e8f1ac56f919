from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import (
    AllNamespaces,
    Context,
    Format,
    Namespace,
    OutputFormat,
    chosen_namespace,
    parsed,
)
from rollcall.cli.rendering import print_json, print_table, print_text, print_unchecked
from rollcall.cli.session import with_cluster
from rollcall.diagnose.subjects import PodName, SourceName, parse_subject
from rollcall.model.bodies import POD, Body
from rollcall.model.cloudmap import Target
from rollcall.model.problems import RollcallError, some_of

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube

_MOST_MISSES = 5
_MOST_ROWS = 20


def explain(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="POD, or KIND/NAME such as virtualnode/web, or CLOUD_MAP_NAMESPACE/SERVICE.",
        ),
    ],
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Say why a pod is or is not getting traffic, or what is behind a source or a service.

    Exits 1 if nothing has that name.
    """
    subject = parsed(name, parse_subject, "NAME")

    async def find(kube: "Kube") -> Body:
        scope = chosen_namespace(kube, namespace, everywhere)
        if isinstance(subject, PodName):
            return await _explain_pod(kube, scope, subject.name)
        if isinstance(subject, Target) and not namespace and await _sees_everywhere(kube):
            scope = None  # a Cloud Map service's sources can be in any namespace
        return await _explain_name(kube, scope, subject)

    found = with_cluster(context, find)
    if output is Format.JSON:
        print_json(found)
    elif isinstance(subject, PodName):
        _render_pod(found)
    else:
        _render_name(found)
    if not (isinstance(subject, PodName) or _exists(found)):
        raise typer.Exit(1)


async def _explain_pod(kube: "Kube", scope: str | None, name: str) -> Body:
    from rollcall.diagnose import explanation
    from rollcall.diagnose.survey import surveying

    home = scope or await _home_of(kube, name)
    async with surveying(kube, home) as survey:
        return await explanation.explain(survey, home, name)


async def _explain_name(kube: "Kube", scope: str | None, subject: SourceName | Target) -> Body:
    from rollcall.diagnose import names
    from rollcall.diagnose.survey import surveying

    async with surveying(kube, scope) as survey:
        if isinstance(subject, SourceName):
            return await names.explain(survey, names.find_source(survey, subject))
        return await names.explain(survey, subject)


async def _sees_everywhere(kube: "Kube") -> bool:
    from rollcall.clients.kube import KubeError

    try:
        await kube.get(POD.path(), limit="1")
    except KubeError as error:
        if error.status != 403:
            raise
        return False
    return True


async def _home_of(kube: "Kube", name: str) -> str:
    pods, _ = await kube.list(POD, fieldSelector=f"metadata.name={name}")
    homes = [str(pod["metadata"]["namespace"]) for pod in pods]
    if len(homes) != 1:
        cause = f"is in {some_of(homes)}; choose with -n" if homes else "is in no namespace"
        raise RollcallError("NotFound", f"The pod {name} {cause}.")
    return homes[0]


def _exists(found: Body) -> bool:
    in_cloud_map = any(each["exists"] for each in found["cloudMap"])
    return in_cloud_map or any(found[k] for k in ("sources", "routes", "multicluster", "published"))


def _render_pod(found: Body) -> None:
    where = f"{', '.join(found['ips']) or 'no IP'}, on {found['node'] or 'no Node'}"
    print_text(f"{found['namespace']}/{found['pod']} ({where})", style="bold")
    print_text(f"{found['state'].capitalize()}: {found['why']}.", indent=2)
    for gate, message in found["closedGates"].items():
        print_text(f"The gate {gate} is closed. {message}", indent=2)
    _section(
        "Selected by",
        [[each["source"], each["state"]] for each in found["selectedBy"]] or [["nothing"]],
    )
    misses = [
        [each["source"], f"wants {each['wants']}; the pod has {each['has'] or 'no such label'}"]
        for each in found["nearMisses"]
    ]
    _section("One label away from", _shortened(misses, _MOST_MISSES))
    answers = {True: "yes", False: "no", None: "?"}
    places = (
        [answers[each["published"]], each["output"], _joined(each["where"], each["detail"])]
        for each in found["published"]
    )
    _section("Published", list(places))
    print_unchecked(found["unchecked"])


def _render_name(found: Body) -> None:
    for number, source in enumerate(found["sources"]):
        title = f"{source['kind']}/{source['name']} in {source['namespace']}"
        print_text(title + (" (gone)" if source["gone"] else ""), style="bold", spaced=number > 0)
        if rows := list(_source_rows(source)):
            print_table(rows, indent=2)
    if not found["sources"]:
        print_text(found["name"], style="bold")
    _section("Routes", list(map(_route_row, found["routes"])))
    _section(
        "Multicluster", [[m["object"], m["reason"], m["summary"]] for m in found["multicluster"]]
    )
    for service in found["cloudMap"]:
        _render_service(service)
    places = (
        [
            "?" if each["endpoints"] is None else str(each["endpoints"]),
            each["output"],
            _joined(each["where"], each["detail"]),
        ]
        for each in found["published"]
    )
    _section("Ready endpoints in other outputs", list(places))
    print_unchecked(found["unchecked"])
    print_text("What to do", style="bold", spaced=True)
    for line in found["advice"] or ["Nothing that was checked calls for action."]:
        print_text(line, indent=2)


def _source_rows(source: Body) -> Iterator[list[str]]:
    if source["selector"] is not None:
        yield ["selector", source["selector"] or "every pod"]
    if source["backends"]:
        yield ["backends", ", ".join(source["backends"])]
    pods = sorted(source["pods"], key=lambda pod: pod["state"] == "registrable" and not pod["gate"])
    rows = [["pod", f"{p['name']} ({', '.join(p['ips']) or 'no IP'}): {p['why']}"] for p in pods]
    yield from _shortened(rows, _MOST_ROWS)
    misses = [
        [
            "nearly",
            f"{some_of(each['pods'], 3)}: {each['has'] or 'no such label'}, not {each['wants']}",
        ]
        for each in source["nearMisses"]
    ]
    yield from _shortened(misses, _MOST_MISSES)
    for name, state in source["outputs"].items():
        # The message of a state that is not True is given as advice.
        message = state["message"] if state["status"] == "True" else ""
        yield [name, _joined(state["reason"], message)]


def _route_row(route: Body) -> list[str]:
    rules = (", ".join(f"{b['name']} {b['share']:.0%}" for b in each) for each in route["backends"])
    backends = "; ".join(dict.fromkeys(filter(None, rules)))
    return [route["route"], route["reason"], _joined(f"on {route['parent']}", backends)]


def _render_service(service: Body) -> None:
    print_text(f"Cloud Map service {service['service']}", style="bold", spaced=True)
    notable = (each for each in service["differences"] if each["kind"] != "protected")
    differences = {each["instance"]: f"{each['kind']}: {each['detail']}" for each in notable}
    rows = [_instance_row(each, differences.pop(each["id"], "")) for each in service["instances"]]
    if not rows:
        print_text("It has no instance." if service["exists"] else "It does not exist.", indent=2)
    whole = differences.pop("", None)
    if whole and service["exists"]:
        print_text(whole, indent=2)
    rows += [[instance, "-", "-", text] for instance, text in differences.items()]
    if rows:
        rows.sort(key=lambda row: not row[-1])  # so that none with a note is cut off
        print_table(_shortened(rows, _MOST_ROWS), ["INSTANCE", "POD", "OWNER", "NOTE"], indent=2)


def _instance_row(instance: Body, difference: str) -> list[str]:
    owner = instance["owner"]
    if owner == "otherCluster":
        owner = f"cluster {instance['cluster']}"
    elif instance["source"]:
        owner += f" ({instance['source']})"
    notes = ["unhealthy" if instance["healthy"] is False else "", difference]
    notes += (f"not in {name}: {why}" for name, why in instance["notImported"].items())
    return [instance["id"], instance["pod"] or "-", owner, "; ".join(filter(None, notes))]


def _joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))


def _shortened(rows: list[list[str]], most: int) -> list[list[str]]:
    if len(rows) <= most:
        return rows
    blanks = [""] * (len(rows[0]) - 2)
    return [*rows[:most], ["...", *blanks, f"{len(rows) - most} more with -o json"]]


def _section(title: str, rows: list[list[str]]) -> None:
    if rows:
        print_text(title, style="bold", spaced=True)
        print_table(rows, indent=2)
