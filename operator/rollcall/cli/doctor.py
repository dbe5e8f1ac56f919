import typer

from rollcall.cli.options import (
    AllNamespaces,
    Context,
    Format,
    Namespace,
    OutputFormat,
    chosen_namespace,
)
from rollcall.cli.rendering import print_json, print_table
from rollcall.cli.session import with_cluster


def doctor(
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Check the installation, and say how to fix what is wrong. Exits 1 if a check fails."""
    from rollcall.diagnose.checks import examine

    findings = with_cluster(
        context, lambda kube: examine(kube, chosen_namespace(kube, namespace, everywhere))
    )
    if output is Format.JSON:
        print_json([each._asdict() for each in findings])
    else:
        print_table([each.result, each.check, each.message] for each in findings)
    raise typer.Exit(1 if any(each.result == "failed" for each in findings) else 0)
