"""A proxy in front of the API server that can break requests and silence watches."""

import contextlib
import ssl

import aiohttp
from aiohttp import web

from rollcall.runtime.http import listening
from rollcall.runtime.values import Address
from tests.harness.background import Background

QUERY = web.RequestKey("query", dict)


class Proxy(Background):
    def __init__(self, control_plane):
        self.intercept = lambda request: None
        """May return a response to give instead of the server's, or edit `request[QUERY]`."""
        self.muted = set()
        """Resources, such as "pods", whose watches stay open but pass nothing on."""
        self.lose_reply_to = None
        """A method and a path: the next such request is carried out, but not answered."""
        self.requests = []
        self._server = control_plane.server
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(control_plane.certificate)
        self._watches, self._dead = {}, set()
        super().__init__()

    def cut(self, resource=None):
        """Drop the open watches."""
        for transport, watched in list(self._watches.items()):
            if resource in (None, watched):
                self._loop.call_soon_threadsafe(transport.abort)

    def black_hole(self, resource):
        """Pass nothing more on over the watches that are open now. Later ones work."""
        self._dead.update(each for each, watched in self._watches.items() if watched == resource)

    @contextlib.asynccontextmanager
    async def _serving(self):
        app = web.Application(client_max_size=2**23)
        app.router.add_route("*", "/{path:.*}", self._forward)
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout())
        async with listening(app, Address("127.0.0.1", 0), "") as address, self._session:
            self.url = f"http://{address}"
            yield

    async def _forward(self, request):
        self.requests.append((request.method, request.path))
        request[QUERY] = dict(request.query)
        if (response := self.intercept(request)) is not None:
            return response
        resource, transport = request.path.rpartition("/")[2], request.transport
        headers = {
            k: request.headers[k] for k in ("Authorization", "Content-Type") if k in request.headers
        }
        if "watch" in request.query:
            self._watches[transport] = resource
        response = web.StreamResponse(status=502)
        with contextlib.suppress(aiohttp.ClientError, ConnectionError):
            async with self._session.request(
                request.method,
                self._server + request.path,
                params=request[QUERY],
                headers=headers,
                data=await request.read() or None,
                ssl=self._tls,
            ) as reply:
                if self.lose_reply_to == (request.method, request.path):
                    self.lose_reply_to = None
                    transport.abort()
                response = web.StreamResponse(status=reply.status)
                response.content_type = reply.content_type
                await response.prepare(request)
                lost = False
                async for chunk in reply.content.iter_any():
                    if transport in self._dead or (
                        "watch" in request.query and resource in self.muted
                    ):
                        lost = True
                    elif lost:  # TCP never goes on past a gap
                        transport.abort()
                    else:
                        await response.write(chunk)
        self._watches.pop(transport, None)
        return response


def refusal(code, message="refused by the test"):
    status = {"kind": "Status", "status": "Failure", "code": code, "message": message}
    return web.json_response(status, status=code)


def expired_watch():
    event = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}
    return web.json_response(event)
