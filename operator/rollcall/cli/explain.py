from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import AllNamespaces, Context, Format, Namespace, OutputFormat
from rollcall.cli.rendering import print_json, print_table, print_text
from rollcall.cli.session import with_cluster
from rollcall.model.bodies import POD, Body
from rollcall.model.problems import RollcallError, some_of

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube

_MOST_MISSES = 5


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="The pod's name.")],
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Say why a pod is, or is not, getting traffic."""
    name = pod.removeprefix("pod/")

    async def find(kube: "Kube") -> Body:
        from rollcall.diagnose import explanation
        from rollcall.diagnose.survey import surveying

        home = await _home_of(kube, name) if everywhere else namespace or kube.login.namespace
        async with surveying(kube, home) as survey:
            return await explanation.explain(survey, home, name)

    found = with_cluster(context, find)
    if output is Format.JSON:
        print_json(found)
    else:
        _render(found)


async def _home_of(kube: "Kube", name: str) -> str:
    pods, _ = await kube.list(POD, fieldSelector=f"metadata.name={name}")
    homes = [str(pod["metadata"]["namespace"]) for pod in pods]
    if len(homes) != 1:
        cause = f"is in {some_of(homes)}; choose with -n" if homes else "is in no namespace"
        raise RollcallError("NotFound", f"The pod {name} {cause}.")
    return homes[0]


def _render(found: Body) -> None:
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
    if len(misses) > _MOST_MISSES:
        misses[_MOST_MISSES:] = [["...", f"{len(misses) - _MOST_MISSES} more with -o json"]]
    _section("One label away from", misses)
    answers = {True: "yes", False: "no", None: "?"}
    places = (
        [
            answers[each["published"]],
            each["output"],
            ": ".join(filter(None, (each["where"], each["detail"]))),
        ]
        for each in found["published"]
    )
    _section("Published", list(places))


def _section(title: str, rows: list[list[str]]) -> None:
    if rows:
        print_text(title, style="bold", spaced=True)
        print_table(rows, indent=2)
