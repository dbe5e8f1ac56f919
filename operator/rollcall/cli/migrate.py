import os
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from rollcall.cli.options import AllNamespaces, Context, Namespace, chosen_namespace
from rollcall.cli.session import with_cluster
from rollcall.model.bodies import (
    APP_MESH_NODE,
    HTTP_ROUTE,
    MESH,
    NAMESPACE,
    SERVICE,
    VIRTUAL_ROUTER,
    VIRTUAL_SERVICE,
    Body,
)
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
    recursive: Annotated[
        bool, typer.Option("--recursive", "-R", help="Read the folders inside a folder too.")
    ] = False,
    mesh: Annotated[
        str | None, typer.Option(metavar="NAME", help="The awsName of a Mesh that cannot be found.")
    ] = None,
    routes: Annotated[
        bool | None,
        typer.Option(
            "--routes/--no-routes",
            help="Also convert VirtualServices and VirtualRouters. "
            "Default: yes, unless the cluster that is read has no Gateway API CRDs.",
        ),
    ] = None,
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    context: Context = None,
) -> None:
    """Print App Mesh's objects as Rollcall's VirtualNodes and as routes. Changes nothing.

    What has no equivalent is listed on standard error, as is the annotation that each placeholder
    Service needs.
    """
    if files:
        objects = [body for name in files for body in _read(name, recursive=recursive)]
        takes_routes = True
    else:
        objects, takes_routes = with_cluster(
            context, lambda kube: _fetch(kube, chosen_namespace(kube, namespace, everywhere))
        )
    with_routes = takes_routes if routes is None else routes
    migration = Migration(objects, namespace, mesh, not files, with_routes)
    converted = migration.convert()
    for note in dict.fromkeys(migration.notes):
        print(note, file=sys.stderr)
    if not converted:
        where = "the cluster" if everywhere else "this namespace; try -A"
        if files:
            where = ", ".join(files)
        raise RollcallError("NothingToDo", f"There is no App Mesh VirtualNode in {where}.")
    print(write_manifests(converted), end="")


def _read(name: str, *, recursive: bool) -> list[Body]:
    """Read what kubectl's -f would: standard input, a file, a folder, a pattern or a list."""
    if name == "-":
        return _objects_in(sys.stdin.buffer, "standard input")
    path = Path(name)
    if not os.path.lexists(path):
        parts = list(filter(None, name.split(","))) if "," in name else sorted(glob(name))  # noqa: PTH207
        if parts:
            return [body for part in parts for body in _read(part, recursive=recursive)]
    try:
        if path.is_dir():
            return list(_read_folder(path, recursive=recursive))
        with path.open("rb") as file:
            return _objects_in(file, name)
    except OSError as error:
        cause = f"Cannot read {error.filename}: {error.strerror}."
        raise RollcallError("BadManifest", cause) from error


def _read_folder(folder: Path, *, recursive: bool) -> Iterator[Body]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and recursive and not path.is_symlink():
            yield from _read_folder(path, recursive=True)
        elif path.is_dir() and not path.name.startswith("."):
            why = "it is a link" if recursive else "give -R to read subfolders"
            print(f"Skipped the folder {path}: {why}.", file=sys.stderr)
        elif path.suffix in (".yaml", ".yml", ".json") and not path.is_dir():
            with path.open("rb") as file:
                objects, others = read_manifests(file.read(MAX_BYTES + 1), str(path))
            if others:  # such as an IAM policy or a chart's values
                what = "part of " if objects else ""
                print(f"Skipped {what}{path}: it is not a Kubernetes object.", file=sys.stderr)
            yield from objects


def _objects_in(file: BinaryIO, name: str) -> list[Body]:
    objects, others = read_manifests(file.read(MAX_BYTES + 1), name)
    if others:
        cause = f"{others[0]} is not an object with an apiVersion and a kind"
        raise RollcallError("BadManifest", f"Cannot read {name}: {cause}")
    return objects


async def _fetch(kube: "Kube", scope: str | None) -> tuple[list[Body], bool]:
    """Return the cluster's objects, and whether routes could be applied to it."""
    from rollcall.clients.crds import is_served
    from rollcall.diagnose.leftovers import objects_of
    from rollcall.diagnose.survey import in_brief

    if not await is_served(kube, APP_MESH_NODE):
        raise APP_MESH_NODE.not_installed()
    objects = await objects_of(kube, [APP_MESH_NODE], scope)
    objects += await objects_of(kube, [MESH, NAMESPACE], None)
    try:
        objects += await objects_of(kube, [VIRTUAL_SERVICE, VIRTUAL_ROUTER, SERVICE], scope)
    except RollcallError as error:
        missed = "Placeholder Services were not looked for, nor were routes"
        print(f"{missed}. {in_brief(error)}", file=sys.stderr)
    return objects, await is_served(kube, HTTP_ROUTE)
