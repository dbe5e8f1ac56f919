"""The `rollcall` command. A command imports what it needs when it runs, so `--help` is quick."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from rollcall import __version__
from rollcall.cli import (
    cleanup,
    crds,
    demo,
    diff,
    doctor,
    explain,
    migrate,
    release_gates,
    requests,
    run,
    sandbox,
    status,
    whois,
    xds,
)
from rollcall.model.problems import RollcallError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: list[Callable[..., None]] = [
    status.status,
    explain.explain,
    diff.diff,
    doctor.doctor,
    whois.whois,
    run.run,
    crds.crds,
    migrate.migrate,
    requests.release,
    requests.resync,
    release_gates.release_gates,
    cleanup.cleanup,
    demo.demo,
]
for _command in _COMMANDS:
    app.command()(_command)
app.add_typer(xds.app, name="xds")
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


def main(name: str = "rollcall") -> None:
    try:
        app(prog_name=name)
    except RollcallError as error:
        sys.exit(f"rollcall: {error}")


def kubectl_plugin() -> None:
    main("kubectl rollcall")


def kubectl_completion() -> None:
    """Print completions for kubectl, which wants candidates and then a directive."""
    words = ["rollcall", *sys.argv[1:]]
    os.environ["_ROLLCALL_COMPLETE"] = "complete_bash"
    os.environ["COMP_WORDS"], os.environ["COMP_CWORD"] = shlex.join(words), str(len(words) - 1)
    with contextlib.suppress(SystemExit):
        main()
    print(":0")
