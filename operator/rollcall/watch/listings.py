"""The one use of Kopf's private API.

Kopf has no public sign that a listing is complete, never reports an object that was deleted while
its watch was down, and exits on most watch errors. Wrapping the function that yields one listing
and the watch after it mends all three. It also keeps a record of each object, of no use to us.
"""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from importlib.metadata import version
from typing import Any

from kopf._cogs.clients import watching
from kopf._core.reactor import inventory

from rollcall.model.bodies import Body
from rollcall.model.problems import RollcallError
from rollcall.runtime.collector import note_listing
from rollcall.runtime.pacing import backoff, now
from rollcall.watch.informer import Informer

_PARAMETERS = {"settings", "resource", "namespace", "operator_pause_waiter"}
_HEALTHY_AFTER = 30.0


class NoMemories(inventory.ResourceMemories):
    """Keeps Kopf from holding a record of each object.

    Its record is larger than ours, and would outlive an object that a listing shows to be gone.
    """

    async def recall(self, raw_body: Any, **options: Any) -> inventory.ResourceMemory:
        options["ephemeral"] = True
        return await super().recall(raw_body, **options)


@contextlib.contextmanager
def exact_listings(informers: Iterable[Informer]) -> Iterator[None]:
    """Patch Kopf, for the length of a block, to tell each informer of its listings."""
    _check_seam()
    original = watching.continuous_watch
    unwatched = {
        informer.kind.path() if informer.spec.only_in else informer.path: informer
        for informer in informers
    }

    async def continuous_watch(**kwargs: Any) -> AsyncIterator[Any]:
        resource = kwargs["resource"]
        paths = resource.get_url(namespace=kwargs["namespace"]), resource.get_url()
        # Given namespaces, Kopf starts a watch in each. For a kind that we want from everywhere,
        # the first of those is widened and the others idle.
        if (informer := unwatched.pop(paths[0], None) or unwatched.pop(paths[1], None)) is None:
            await asyncio.Event().wait()
            return
        kwargs["namespace"] = informer.namespace
        failures = 0
        while True:
            began = now()
            try:
                async for event in _list_then_watch(
                    informer, _interruptible(informer, original(**kwargs))
                ):
                    informer.expect(event)
                    yield event
            except _Interrupted:
                continue
            except Exception as error:
                informer.report(str(error) or type(error).__name__)
            finally:
                informer.watch_closed()
            note_listing(informer, under_way=False)
            failures = 1 if now() - began > _HEALTHY_AFTER else failures + 1
            if informer.short_watches:  # listings still work then, and each is a load on the server
                await _pause(informer, backoff(informer.short_watches, first=0.8, limit=30.0))
            else:
                await _pause(informer, backoff(failures, first=0.1, limit=5.0))

    watching.continuous_watch = continuous_watch
    try:
        yield
    finally:
        watching.continuous_watch = original


def ignore_abandoned_watches(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Handle the loop's exceptions, ignoring those of Kopf's abandoned generators.

    Kopf leaves a watch's nested generators open if it is stopped in the middle of an event. The
    loop then closes them all at once, and reports those that get in each other's way.
    """
    if "asyncgen" not in context:
        loop.default_exception_handler(context)


async def _pause(informer: Informer, seconds: float) -> None:
    """Wait before the next listing, unless one is asked for, as it is by a new leader."""
    asked = asyncio.Event()
    informer.interrupt = asked.set
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asked.wait()


async def _list_then_watch(informer: Informer, stream: AsyncIterator[Any]) -> AsyncIterator[Body]:
    """Take in one listing, deleting whatever it lacks, and pass the watch after it on.

    Kopf would start a task for each listed object, which costs more than all that we do with it.
    """
    await informer.begin_listing()
    missing = set(informer.uids)
    note_listing(informer, under_way=True)
    async for event in stream:
        if event is watching.Bookmark.LISTED:
            informer.end_listing(missing)
            note_listing(informer, under_way=False)
        elif event["type"] is None:
            missing.discard(event["object"]["metadata"]["uid"])
            informer.take_listed(event["object"])
        else:
            informer.advance(event["object"]["metadata"]["resourceVersion"])
            if event["type"] != "BOOKMARK":
                yield event


class _Interrupted(Exception):  # noqa: N818
    pass


async def _interruptible(informer: Informer, stream: Any) -> AsyncGenerator[Any]:
    asked = False
    waiting: asyncio.Timeout | None = None

    def interrupt() -> None:
        nonlocal asked
        if waiting and not asked:
            waiting.reschedule(0)
        asked = True

    informer.interrupt = interrupt
    async with contextlib.aclosing(stream):
        while not asked:
            try:
                async with asyncio.timeout(None) as waiting:
                    event = await anext(stream)
            except StopAsyncIteration:
                return
            except TimeoutError:
                break
            finally:
                waiting = None
            yield event
    raise _Interrupted


def _check_seam() -> None:
    function = getattr(watching, "continuous_watch", None)
    if not (
        inspect.isasyncgenfunction(function)
        and set(inspect.signature(function).parameters) == _PARAMETERS
        and "continuous_watch" in watching.infinite_watch.__code__.co_names
        and hasattr(getattr(watching, "Bookmark", None), "LISTED")
        and "ephemeral" in inspect.signature(inventory.ResourceMemories.recall).parameters
    ):
        raise RollcallError(
            "UnsupportedKopf",
            f"Kopf {version('kopf')} watches in a way that Rollcall does not know, so deleted "
            "pods could go unnoticed. Install kopf>=1.45.2,<1.46.",
        )
