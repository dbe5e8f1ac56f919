"""/healthz, /readyz, /metrics, and the reports that commands read."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rollcall.runtime.http import listening
from rollcall.runtime.values import Address

AdminRoute = Callable[[Mapping[str, str]], object]
"""From a request's query to what is sent as JSON."""


@asynccontextmanager
async def serve_admin(
    address: Address, synced: Callable[[], bool], admin_routes: Mapping[str, AdminRoute]
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    # Staleness fails no probe: that would take every replica out just when the API server is away.
    async def readyz(_: web.Request) -> web.Response:
        if synced():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not every kind has been listed yet\n")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(), headers=headers)

    async def report(request: web.Request) -> web.Response:
        return web.json_response(admin_routes[request.path](request.query))

    app = web.Application()
    app.add_routes(web.get(path, report) for path in admin_routes)
    app.add_routes(web.get(f"/{each.__name__}", each) for each in (healthz, readyz, metrics))
    async with listening(app, address, "--admin-listen"):
        yield
