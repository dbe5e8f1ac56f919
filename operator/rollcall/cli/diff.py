import itertools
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
from rollcall.cli.rendering import print_json, print_table, print_text
from rollcall.cli.session import with_cluster
from rollcall.model.problems import RollcallError, count_of

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube
    from rollcall.diagnose.cloudmap import Inspection


def diff(
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Show how Cloud Map differs from the cluster now.

    Exits 1 if it does, and 2 if that cannot be told. Uses your own AWS credentials.
    """
    from rollcall.diagnose.cloudmap import cloud_map_of, compare, differences_of
    from rollcall.diagnose.survey import surveying

    async def find(kube: "Kube") -> list["Inspection"]:
        async with surveying(kube, chosen_namespace(kube, namespace, everywhere)) as survey:
            with cloud_map_of(survey.operator.region) as cloud_map:
                compared = await compare(survey, cloud_map)
        for each in compared:
            if each.problem and each.problem.reason != "NamespaceNotFound":
                raise RollcallError(each.problem.reason, f"{each.target}: {each.problem.message}")
        return compared

    compared = with_cluster(context, find, failure=2)
    differences = [difference for each in compared for difference in differences_of(each)]
    if output is Format.JSON:
        print_json([each._asdict() for each in differences])
    else:
        for service, group in itertools.groupby(differences, lambda each: each.service):
            print_text(service, style="bold")
            print_table(
                [[each.kind, each.instance or "-", each.detail] for each in group], indent=2
            )
        print_text(
            f"{count_of(len(differences), 'difference')} in {count_of(len(compared), 'service')}."
        )
    raise typer.Exit(1 if differences else 0)
