"""Carries each stream's requests and responses, and feeds the cache from the catalog."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from urllib.parse import unquote

import grpc

from rollcall.catalog.snapshots import Snapshots
from rollcall.model.bodies import Body
from rollcall.runtime import metrics
from rollcall.runtime.pacing import finish_cooperatively
from rollcall.runtime.settings import Settings, XdsListener
from rollcall.serve.admin import AdminRoute
from rollcall.serve.xds.cache import Cache
from rollcall.serve.xds.exports import ExportResources
from rollcall.serve.xds.limits import Refusal
from rollcall.serve.xds.listener import bound_server, certificates_for
from rollcall.serve.xds.resources import ResourceType
from rollcall.serve.xds.stream import Stream
from rollcall.serve.xds.subscription import Delta, StateOfTheWorld, Subscription
from rollcall.serve.xds.types import served_types
from rollcall.wire.peering import ADS

log = logging.getLogger(__name__)

_VARIANTS: list[type[Subscription]] = [StateOfTheWorld, Delta]
_REASONS = "InvalidRequest", "OverLimit", "SlowClient", "TooManyStreams"
_Call = grpc.aio.ServicerContext[bytes, bytes]


class XdsServer:
    def __init__(
        self, snapshots: Snapshots, settings: Settings, exports: ExportResources | None = None
    ) -> None:
        self.ready = False
        self.admin_routes: Mapping[str, AdminRoute] = {"/xds/clients": self._clients}
        self._snapshots = snapshots
        self._settings = settings
        self._certificates = {each: certificates_for(each) for each in settings.xds_listeners}
        types = served_types(settings)
        self._cache = Cache(types, exports.cache) if exports else Cache(types)
        self._exports = exports
        self._synced = asyncio.Event()
        # Counted apart, so that clients with no certificate cannot shut the others out.
        self._streams = {each: set[Stream]() for each in settings.xds_listeners}
        _zero_metrics(types)

    async def run(self, synced: Callable[[], Awaitable[None]]) -> None:
        """Serve until cancelled.

        Streams wait until `synced` returns, since an empty response would delete everything.
        """
        async with contextlib.AsyncExitStack() as stack:
            for listener in self._streams:
                server = await self._start(listener)
                stack.push_async_callback(server.stop, None)
            await synced()
            async with asyncio.TaskGroup() as tasks:
                if self._exports:
                    await self._exports.prepare()
                    self._exports.rebuild()
                    tasks.create_task(self._exports.run())
                tasks.create_task(follow(self._snapshots, self._cache, self._on_updated))

    async def _start(self, listener: XdsListener) -> grpc.aio.Server:
        server = bound_server(listener, self._certificates[listener])
        serve = partial(self._serve, listener)
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            variant.method: grpc.stream_stream_rpc_method_handler(partial(serve, variant))
            for variant in _VARIANTS
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(ADS, handlers)])
        await server.start()
        return server

    def _on_updated(self) -> None:
        self.ready = True
        self._synced.set()

    async def _serve(
        self, listener: XdsListener, variant: type[Subscription], _: object, call: _Call
    ) -> None:
        streams = self._streams[listener]
        if len(streams) >= (most := self._settings.xds_max_streams):
            metrics.XDS_REFUSALS.labels("TooManyStreams").inc()
            message = f"This replica has its {most} streams; see --xds-max-streams."
            await call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        news, address = asyncio.Event(), unquote(call.peer()).partition(":")[2]
        stream = Stream(self._cache, variant, address, news.set, with_exports=not listener.is_extra)
        streams.add(stream)
        try:
            with metrics.XDS_STREAMS.labels(variant.variant).track_inprogress():
                refusal = await self._run_stream(stream, call, news)
            if refusal:
                log.warning("Ending the xDS stream of %s. %s", stream, refusal)
                metrics.XDS_REFUSALS.labels(refusal.reason).inc()
                await call.abort(refusal.code, str(refusal))
        finally:
            streams.remove(stream)

    async def _run_stream(self, stream: Stream, call: _Call, news: asyncio.Event) -> Refusal | None:
        await self._synced.wait()
        try:
            async with asyncio.TaskGroup() as tasks:
                reading = tasks.create_task(_read(stream, call, self._settings.xds_client_timeout))
                reading.add_done_callback(lambda _: news.set())
                tasks.create_task(_write(stream, call, news, reading.done))
        except* grpc.aio.BaseError:
            pass  # the client has gone
        finally:
            stream.close()
        return None if reading.cancelled() or reading.exception() else reading.result()

    def _clients(self, query: Mapping[str, str]) -> list[Body]:
        """Describe each stream. Given a node's ID, only its streams, with their resources."""
        node = query.get("node")
        return [
            stream.describe(resources=node is not None)
            for streams in self._streams.values()
            for stream in streams
            if stream.identity and not stream.closed and node in (None, stream.identity.id)
        ]


async def follow(snapshots: Snapshots, cache: Cache, updated: Callable[[], None]) -> None:
    """Keep a cache up to date. Snapshots are taken in while the last is still being worked off."""
    outdated = asyncio.Event()

    async def refresh() -> None:
        while await outdated.wait():
            outdated.clear()
            await finish_cooperatively(cache.refreshing())

    async with asyncio.TaskGroup() as tasks, contextlib.aclosing(snapshots.follow()) as following:
        tasks.create_task(refresh())
        async for snapshot in following:
            cache.update(snapshot)
            outdated.set()
            updated()


def _zero_metrics(types: Iterable[ResourceType]) -> None:
    """Create each series at 0, because Prometheus sees no increase in one that starts at 1."""
    for kind in types:
        metrics.XDS_RESPONSES.labels(kind.label)
        metrics.XDS_NACKS.labels(kind.label)
    for reason in _REASONS:
        metrics.XDS_REFUSALS.labels(reason)
    for variant in _VARIANTS:
        metrics.XDS_STREAMS.labels(variant.variant)


async def _read(stream: Stream, call: _Call, time_limit: float) -> Refusal | None:
    """Pass requests to the stream until the client ends it, or is refused.

    A refusal is returned, since raising it would cancel a write. gRPC would still have that write
    pending, and so refuse to send the status.
    """

    async def receive() -> None:
        while isinstance(data := await call.read(), bytes):
            await finish_cooperatively(stream.receiving(data))

    receiving, remaining = asyncio.create_task(receive()), time_limit
    try:
        while remaining > 0:
            if (await asyncio.wait([receiving], timeout=remaining))[0]:
                return receiving.result()
            remaining = time_limit - stream.silence()
        message = f"The client has not answered for {time_limit:g} s; see --xds-client-timeout."
        raise Refusal(grpc.StatusCode.DEADLINE_EXCEEDED, "SlowClient", message)
    except Refusal as refusal:
        stream.close()
        return refusal
    finally:
        receiving.cancel()


async def _write(
    stream: Stream, call: _Call, news: asyncio.Event, finished: Callable[[], bool]
) -> None:
    while not finished() or news.is_set():
        await news.wait()
        news.clear()
        responses = stream.responses()
        # Every stream makes its responses before any sends: system calls in between would cool the
        # CPU's caches.
        await asyncio.sleep(0)
        while responses:  # so that an idle stream holds none
            await call.write(responses.pop(0))
