"""The `rollcall` command. A command imports what it needs when it runs, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from rollcall import __version__
from rollcall.cli import crds, demo, migrate, release_gates, run, sandbox, whois
from rollcall.model.problems import RollcallError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)
app.command()(whois.whois)
app.command()(migrate.migrate)
app.command()(release_gates.release_gates)
app.command()(crds.crds)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rollcall {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Rollcall knows which pods are ready, and tells everyone who needs to know."""


def main() -> None:
    try:
        app(prog_name="rollcall")
    except RollcallError as error:
        sys.exit(f"rollcall: {error}")
