import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import (
    AllNamespaces,
    Context,
    Format,
    Namespace,
    OutputFormat,
    chosen_namespace,
)
from rollcall.cli.rendering import print_json, print_table, print_text, print_unchecked
from rollcall.cli.session import with_cluster
from rollcall.model.bodies import Body
from rollcall.model.problems import some_of

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Show it again on each change.")
    ] = False,
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Show each source, its pods and its outputs, and each import, route, export and peer."""

    async def show(kube: "Kube") -> None:
        from rollcall.diagnose.overview import overview, peers
        from rollcall.diagnose.survey import surveying, visible_operator

        scope, shown = chosen_namespace(kube, namespace, everywhere), None
        async with surveying(kube, scope) as survey:
            while shown is None or watch:
                if shown:
                    await asyncio.sleep(1)
                    survey.operator = await visible_operator(kube, scope)
                found = {**overview(survey), "peers": await peers(survey)}
                if found == shown:
                    continue
                if output is Format.JSON:
                    print_json(found)
                else:
                    if watch:
                        _start_over(first=shown is None)
                    _render(scope, found, hidden=bool(survey.operator.hidden))
                shown = found

    with_cluster(context, show)


def _start_over(*, first: bool) -> None:
    """Clear the terminal. In a pipe, leave a blank line after the last rendering instead."""
    if sys.stdout.isatty():
        print("\x1b[H\x1b[2J", end="")
    elif not first:
        print()


def _first_column(scope: str | None) -> int:
    """Return where a row starts: past its namespace, if only one namespace is shown."""
    return 1 if scope else 0


def _render(scope: str | None, found: Body, *, hidden: bool) -> None:
    if not (found["leader"] or hidden):
        print_text(
            "No replica is leading, so the states below may be old. Try `rollcall doctor`.",
            style="red",
        )
    if found["sources"] or not found["multicluster"]:
        _render_sources(scope, found["sources"])
    keys: Sequence[str]
    if imports := found["imports"]:
        keys = "namespace", "name", "service", "readyInstances", "unusableInstances", "reason"
        header = ["NAMESPACE", "IMPORT", "FROM", "READY", "UNUSABLE", "STATE"]
        first = _first_column(scope)
        _render_list(imports, keys[first:], header[first:])
        _remark(
            (f"{i['name']} in {i['namespace']}", i["message"])
            for i in imports
            if i["reason"] != "Synced"
        )
    _render_objects(scope, found["routes"], {"route": "ROUTE", "parent": "PARENT"})
    _render_objects(scope, found["multicluster"], {"object": "MULTICLUSTER", "summary": "DETAIL"})
    if peers := found["peers"]:
        keys = "name", "replica", "state", "leaseSeconds", "exports", "endpoints"
        _render_list(peers, keys, ["PEER", "SEEN BY", "STATE", "LEASE", "EXPORTS", "ENDPOINTS"])
        _remark(dict.fromkeys((p["name"], p["problem"]) for p in peers if p["problem"]))
    _render_deleted(found["deletedSources"])
    _render_gates(found["gatedPods"])
    print_unchecked(found["unchecked"])


def _render_objects(scope: str | None, rows: list[Body], own: dict[str, str]) -> None:
    """`own` has the headers of the kind's own columns, by their keys. The first names each row."""
    if rows:
        columns = [*{"namespace": "NAMESPACE", **own, "reason": "STATE"}.items()]
        keys, header = zip(*columns[_first_column(scope) :], strict=True)
        _render_list(rows, keys, list(header))
    name, troubled = next(iter(own)), (each for each in rows if each["problem"])
    _remark(dict.fromkeys((f"{r[name]} in {r['namespace']}", r["problem"]) for r in troubled))


def _render_deleted(sources: list[Body]) -> None:
    if sources:
        print_text("Deleted, but still protected or being cleaned up", style="bold", spaced=True)
    for each in sources:
        print_text(f"{each['kind']}/{each['name']} in {each['namespace']}", indent=2)


def _render_gates(pods: list[Body]) -> None:
    names = defaultdict(list)
    for pod in pods:
        names[pod["namespace"], pod["message"]].append(pod["name"])
    if names:
        print_text("Waiting on a readiness gate", style="bold", spaced=True)
    for (namespace, message), some in names.items():
        print_text(f"{some_of(some)} in {namespace}: {message}", indent=2)


def _render_list(items: list[Body], keys: Sequence[str], header: list[str]) -> None:
    print()
    print_table(
        (["-" if item[key] is None else item[key] for key in keys] for item in items), header
    )


def _remark(remarks: Iterable[tuple[str, str]]) -> None:
    for subject, text in remarks:
        print_text(subject, style="bold", spaced=True)
        print_text(text, indent=2)


def _render_sources(scope: str | None, sources: list[Body]) -> None:
    if not sources:
        print_text(
            "No VirtualNode or annotated Service" + (f" in {scope}; try -A." if scope else ".")
        )
        return
    header = ["NAMESPACE", "SOURCE", "READY", "UNREADY", "CLOUD MAP", "SLICES"]
    first = _first_column(scope)
    print_table([_row(source)[first:] for source in sources], header[first:])
    for source in sources:
        if remarks := _remarks(source):
            print_text(
                f"{source['kind']}/{source['name']} in {source['namespace']}",
                style="bold",
                spaced=True,
            )
            for remark in remarks:
                print_text(remark, indent=2)


def _row(source: Body) -> list[object]:
    states = (
        source["outputs"].get(name, {}).get("reason", "-")
        for name in ("cloudMap", "endpointSlices")
    )
    pods, outside = len(source["readyPods"]), source["outsideEndpoints"]
    counts = f"{pods}+?" if outside is None else pods + outside, len(source["notReadyPods"])
    return [source["namespace"], f"{source['kind']}/{source['name']}", *counts, *states]


def _remarks(source: Body) -> list[str]:
    unready = [f"Not ready: {some_of(source['notReadyPods'])}"] if source["notReadyPods"] else []
    messages = (
        each["message"] for each in source["outputs"].values() if each["reason"] != "Synced"
    )
    return list(filter(None, dict.fromkeys([source["problem"], *messages, *unready])))
