"""Running a command's coroutine against the cluster."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from rollcall.model.problems import RollcallError

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube

T = TypeVar("T")


def with_cluster(
    context: str | None, command: Callable[["Kube"], Awaitable[T]], *, failure: int = 1
) -> T:
    """Connect to the cluster, run a command, and turn its errors into an exit status.

    `failure` is the status for an error, for commands in which 1 has a meaning of its own.
    """
    from rollcall.clients.kube import Kube

    async def connected() -> T:
        async with Kube.connect(context=context) as kube:
            return await command(kube)

    try:
        return asyncio.run(connected())
    except* RollcallError as errors:
        print(f"rollcall: {errors.exceptions[0]}", file=sys.stderr)
        raise SystemExit(failure) from None
    except* BrokenPipeError:  # as with `| head`, which is no error
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(0) from None
    except* (asyncio.CancelledError, KeyboardInterrupt):
        raise SystemExit(130) from None
