import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import AllNamespaces, Context, Namespace, chosen_namespace
from rollcall.cli.session import with_cluster
from rollcall.model.bodies import APP_MESH_NODE, MESH, NAMESPACE, Body
from rollcall.model.manifests import MAX_BYTES, read_manifests, write_manifests
from rollcall.model.migration import Migration
from rollcall.model.problems import RollcallError

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube


def migrate(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="YAML or JSON, a folder of them, or - for standard input. Repeatable. "
            "Default: the cluster.",
        ),
    ] = None,
    mesh: Annotated[
        str | None, typer.Option(metavar="NAME", help="The awsName of a Mesh that cannot be found.")
    ] = None,
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    context: Context = None,
) -> None:
    """Print App Mesh VirtualNodes as Rollcall's. Changes nothing.

    What has no equivalent is listed on standard error.
    """
    if files:
        objects = [body for name in files for body in _read(name)]
    else:
        objects = with_cluster(
            context, lambda kube: _fetch(kube, chosen_namespace(kube, namespace, everywhere))
        )
    migration = Migration(objects, namespace or "default", mesh)
    converted = migration.convert()
    for note in dict.fromkeys(migration.notes):
        print(note, file=sys.stderr)
    if not converted:
        where = "the cluster" if everywhere else "this namespace; try -A"
        if files:
            where = ", ".join(files)
        raise RollcallError("NothingToDo", f"There is no App Mesh VirtualNode in {where}.")
    print(write_manifests(converted), end="")


def _read(name: str) -> list[Body]:
    if name == "-":
        return read_manifests(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    try:
        if Path(name).is_dir():
            inside = (
                p for p in sorted(Path(name).iterdir()) if p.suffix in (".yaml", ".yml", ".json")
            )
            return [body for path in inside for body in _read(str(path))]
        with Path(name).open("rb") as file:
            return read_manifests(file.read(MAX_BYTES + 1), name)
    except OSError as error:
        raise RollcallError("BadManifest", f"Cannot read {name}: {error.strerror}.") from error


async def _fetch(kube: "Kube", scope: str | None) -> list[Body]:
    return [
        {**body, **kind.body(body["metadata"])}
        for kind, where in {APP_MESH_NODE: scope, MESH: None, NAMESPACE: None}.items()
        for body in (await kube.list(kind, where))[0]
    ]
