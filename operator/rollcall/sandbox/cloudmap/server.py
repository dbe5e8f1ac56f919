"""The emulator over HTTP: AWS's JSON protocol at /, and its own controls under /_emulator/."""

import dataclasses
import json
import re
import time
from collections import Counter, deque
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap import resources
from rollcall.sandbox.cloudmap.calls import HANDLERS, Call
from rollcall.sandbox.cloudmap.faults import Fault
from rollcall.sandbox.cloudmap.model import Model, refused
from rollcall.sandbox.cloudmap.state import Tuning, World
from rollcall.sandbox.cloudmap.validation import Refusal

_CONTENT_TYPE = "application/x-amz-json-1.1"
_SCOPE = re.compile(r"Credential=[^/]+/\d+/([-\w]+)/")


class Emulator:
    def __init__(self) -> None:
        self._world = World()
        self._model = Model(self._world)
        self._calls: Counter[str] = Counter()
        self._journal: deque[Body] = deque(maxlen=200_000)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_explain_bad_controls])
        app.add_routes(
            [
                web.post("/", self._serve),
                web.get("/_emulator/calls", self._get_calls),
                web.get("/_emulator/journal", self._get_journal),
                web.post("/_emulator/faults", self._add_fault),
                web.delete("/_emulator/faults", self._clear_faults),
                web.put("/_emulator/tuning", self._tune),
                web.post("/_emulator/shared-namespaces", self._share),
            ]
        )
        return app

    async def _serve(self, request: web.Request) -> web.Response:
        operation = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        entry = {"operation": operation, "service": "", "instance": ""}
        arrived = time.time()
        try:
            call = await self._parse(operation, request)
        except Refusal as refusal:
            reply = refused(refusal)
        else:
            entry |= {"service": call.service_name, "instance": call.request.get("InstanceId", "")}
            reply = self._model.answer(operation, call)
        if reply.lost and request.transport:
            request.transport.abort()
        self._journal.append({**entry, "result": reply.result, "time": arrived})
        text = json.dumps(reply.body)
        return web.Response(text=text, status=reply.status, content_type=_CONTENT_TYPE)

    async def _parse(self, operation: str, request: web.Request) -> Call:
        if operation not in HANDLERS:
            raise Refusal("UnknownOperationException", f"the emulator has no {operation!r}")
        self._calls[operation] += 1
        if not (scope := _SCOPE.search(request.headers.get("Authorization", ""))):
            raise Refusal("MissingAuthenticationTokenException", "the request is not signed")
        try:
            body = json.loads(await request.read())
        except ValueError as error:
            raise Refusal("SerializationException", "the body is not JSON") from error
        return self._model.admit(operation, body, region=scope[1])

    async def _get_calls(self, _: web.Request) -> web.Response:
        return web.json_response(self._calls)

    async def _get_journal(self, request: web.Request) -> web.Response:
        prefix = request.query.get("service", "")
        return web.json_response([e for e in self._journal if e["service"].startswith(prefix)])

    async def _add_fault(self, request: web.Request) -> web.Response:
        self._model.faults.append(Fault(**await request.json()))
        return web.json_response({})

    async def _clear_faults(self, _: web.Request) -> web.Response:
        self._model.faults.clear()
        return web.json_response({})

    async def _tune(self, request: web.Request) -> web.Response:
        """What the request leaves out goes back to its default."""
        given: dict[str, Any] = dict(await request.json())
        tuning = Tuning(**given)
        for field in dataclasses.fields(tuning):
            kinds, least = ((int,), 1) if field.type is int else ((int, float), 0)
            value = getattr(tuning, field.name)
            if not isinstance(value, kinds) or value < least:
                raise ValueError(f"{field.name} must be a number, at least {least}")
        self._world.tuning = tuning
        return web.json_response(dataclasses.asdict(tuning))

    async def _share(self, request: web.Request) -> web.Response:
        """Make a namespace that another account has shared with ours."""
        namespace = resources.new_namespace(self._world, **await request.json())
        self._world.namespaces[namespace["Id"]] = namespace
        return web.json_response(namespace)


@web.middleware
async def _explain_bad_controls(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (TypeError, ValueError) as error:
        if not request.path.startswith("/_emulator/"):
            raise
        return web.json_response({"error": str(error)}, status=400)
