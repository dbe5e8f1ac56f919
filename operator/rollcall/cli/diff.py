import itertools
import sys
from typing import TYPE_CHECKING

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
from rollcall.model.problems import RollcallError, count_of

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube
    from rollcall.diagnose.cloudmap import Inspection
    from rollcall.diagnose.survey import Unchecked


def diff(
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Show how Cloud Map differs from the cluster now.

    Exits 1 if it does, and 2 if that cannot be told. Uses your own AWS credentials.
    """
    from rollcall.diagnose.cloudmap import differences_of

    compared, unchecked = with_cluster(
        context,
        lambda kube: _compare(kube, chosen_namespace(kube, namespace, everywhere)),
        failure=2,
    )
    differences = [difference for each in compared for difference in differences_of(each)]
    if output is Format.JSON:
        print_json([each._asdict() for each in differences])
        for each in unchecked:
            print(f"rollcall: Not checked: {each}", file=sys.stderr)
    else:
        for service, group in itertools.groupby(differences, lambda each: each.service):
            print_text(service, style="bold")
            print_table(
                [[each.kind, each.instance or "-", each.detail] for each in group], indent=2
            )
        summary = (
            f"{count_of(len(differences), 'difference')} in {count_of(len(compared), 'service')}."
        )
        if not compared:
            summary = "No service was compared." if unchecked else "No source here uses Cloud Map."
        print_text(summary)
        print_unchecked([each._asdict() for each in unchecked])
    if differences or unchecked:
        raise typer.Exit(1 if differences else 2)


async def _compare(kube: "Kube", scope: str | None) -> tuple[list["Inspection"], list["Unchecked"]]:
    from rollcall.diagnose.cloudmap import cloud_map_for, compare, uncompared
    from rollcall.diagnose.survey import surveying

    async with surveying(kube, scope) as survey:
        with cloud_map_for(survey) as cloud_map:
            compared = await compare(survey, cloud_map)
        for each in compared:
            if each.problem and each.problem.reason != "NamespaceNotFound":
                raise RollcallError(each.problem.reason, f"{each.target}: {each.problem.message}")
        return compared, uncompared(survey)
