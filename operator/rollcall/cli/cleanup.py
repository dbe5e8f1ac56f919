import asyncio
import contextlib
import itertools
from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import Context
from rollcall.cli.rendering import print_table
from rollcall.cli.session import with_cluster
from rollcall.model.problems import RollcallError, count_of
from rollcall.runtime.values import dns_label

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube
    from rollcall.diagnose.cleanup import Removal


def cleanup(
    keep_instances: Annotated[
        bool,
        typer.Option("--keep-instances", help="Leave Cloud Map, and our records of it, alone."),
    ] = False,
    cluster_uid: Annotated[
        str | None,
        typer.Option(
            metavar="UID",
            help="Remove only this dead cluster's instances. Needs AWS access and nothing else.",
        ),
    ] = None,
    state_namespace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", parser=dns_label, help="Which installation, if there are several."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    context: Context = None,
) -> None:
    """Remove what a cluster has published, after uninstalling. Shows its plan and asks first."""
    if cluster_uid is None:
        with_cluster(context, lambda kube: _uninstall(kube, state_namespace, keep_instances, yes))
    elif keep_instances or not cluster_uid.strip():
        raise typer.BadParameter(
            "needs a UID, and excludes --keep-instances", param_hint="--cluster-uid"
        )
    else:
        asyncio.run(_cleanup_dead_cluster(cluster_uid.strip(), context, yes))


async def _cleanup_dead_cluster(cluster_uid: str, context: str | None, yes: bool) -> None:
    from rollcall.diagnose.cleanup import check_cluster_is_dead
    from rollcall.diagnose.cloudmap import cloud_map_of
    from rollcall.diagnose.cloudmap_cleanup import plan_for_dead_cluster

    await check_cluster_is_dead(cluster_uid, context)
    with cloud_map_of(None) as cloud_map:
        if _agreed(removals := await plan_for_dead_cluster(cloud_map, cluster_uid), yes):
            await _carry_out(removals)


async def _uninstall(kube: "Kube", state_namespace: str | None, keep: bool, yes: bool) -> None:
    from rollcall.diagnose import cleanup as planning
    from rollcall.diagnose.cloudmap_cleanup import plan_for_cloud_map

    operator = await planning.stopped_operator(kube, state_namespace)
    removals = await planning.plan_for_cluster(kube, operator)
    with contextlib.ExitStack() as connections:
        if not keep:
            removals += await planning.plan_for_annotations(kube, operator)
            removals += await plan_for_cloud_map(kube, operator, connections)
        if _agreed(removals, yes):
            await planning.stopped_operator(kube, state_namespace)  # the answer may have been slow
            await _carry_out(removals)


def _agreed(removals: list["Removal"], yes: bool) -> bool:
    if not removals:
        print("There is nothing to remove.")
        return False
    print_table([each.verb, each.subject] for each in sorted(removals, key=lambda each: each[:3]))
    return yes or typer.confirm(f"Make {count_of(len(removals), 'change')}?", abort=True)


async def _carry_out(removals: list["Removal"]) -> None:
    at_once = asyncio.Semaphore(64)

    async def attempt(removal: "Removal") -> str | None:
        try:
            async with at_once:
                await removal.run()
        except RollcallError as error:
            return f"Could not {removal.verb} {removal.subject}: {error}"
        return None

    for _, stage in itertools.groupby(
        sorted(removals, key=lambda each: each.stage), lambda each: each.stage
    ):
        if failures := list(filter(None, await asyncio.gather(*map(attempt, stage)))):
            raise RollcallError(
                "CleanupFailed",
                "\n".join([*failures[:10], "Stopped. It is safe to run this again."]),
            )
    print(f"Made {count_of(len(removals), 'change')}.")
