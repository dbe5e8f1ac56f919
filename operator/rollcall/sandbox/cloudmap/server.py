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
from rollcall.sandbox.cloudmap import instances, resources  # noqa: F401  (they fill HANDLERS)
from rollcall.sandbox.cloudmap.calls import HANDLERS, Call
from rollcall.sandbox.cloudmap.faults import Fault
from rollcall.sandbox.cloudmap.state import Tuning, World
from rollcall.sandbox.cloudmap.validation import Refusal, service_model, validate

_CONTENT_TYPE = "application/x-amz-json-1.1"
_SCOPE = re.compile(r"Credential=[^/]+/\d+/([-\w]+)/")


class Emulator:
    def __init__(self) -> None:
        service_model()  # loaded now, so that the first call is not the slow one
        self._world = World()
        self._faults: list[Fault] = []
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
        entry = {"operation": operation, "service": "", "instance": "", "result": "success"}
        arrived = time.time()
        try:
            call = await self._parse(operation, request)
            entry |= {
                "service": self._service_of(call),
                "instance": call.request.get("InstanceId", ""),
            }
            faults = {
                f.action: f
                for f in self._faults
                if f.strikes(operation, entry["service"], entry["instance"])
            }
            _inject(faults, operation, call)
            reply, status = HANDLERS[operation](call), 200
            if "lose-reply" in faults and request.transport:
                request.transport.abort()
        except Refusal as refusal:
            reply = {"__type": refusal.code, "Message": str(refusal), **refusal.members}
            status, entry["result"] = refusal.status, refusal.code
        self._journal.append({**entry, "time": arrived})
        return web.Response(text=json.dumps(reply), status=status, content_type=_CONTENT_TYPE)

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
        validate(operation, body)
        self._world.advance()
        return Call(self._world, body, region=scope[1])

    def _service_of(self, call: Call) -> str:
        """The NAMESPACE/SERVICE that a call is about, as far as it is about one."""
        request, world = call.request, self._world
        targets = world.operations.get(request.get("OperationId", ""), {}).get("Targets", {})
        reference = request.get("ServiceId") or request.get("Id") or targets.get("SERVICE", "")
        if service := world.services.get(reference.rpartition("/")[2]):
            return f"{service.namespace['Name']}/{service.description['Name']}"
        if namespace := world.namespaces.get(request.get("NamespaceId", "").rpartition("/")[2]):
            return f"{namespace['Name']}/{request['Name']}"
        return "/".join(request[key] for key in ("NamespaceName", "ServiceName") if key in request)

    async def _get_calls(self, _: web.Request) -> web.Response:
        return web.json_response(self._calls)

    async def _get_journal(self, request: web.Request) -> web.Response:
        prefix = request.query.get("service", "")
        return web.json_response([e for e in self._journal if e["service"].startswith(prefix)])

    async def _add_fault(self, request: web.Request) -> web.Response:
        self._faults.append(Fault(**await request.json()))
        return web.json_response({})

    async def _clear_faults(self, _: web.Request) -> web.Response:
        self._faults.clear()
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


def _inject(faults: dict[str, Fault], operation: str, call: Call) -> None:
    if "throttle" in faults:
        discovery = operation.startswith("Discover")
        raise Refusal(
            "RequestLimitExceeded" if discovery else "ThrottlingException", "Rate exceeded"
        )
    if "deny" in faults:
        raise Refusal("AccessDeniedException", f"not authorized for servicediscovery:{operation}")
    if "error" in faults:
        raise Refusal("InternalFailure", "told to fail", status=500)
    if "fail" in faults:
        call.failure = faults["fail"].code
    if "slow" in faults:
        call.extra_delay = faults["slow"].seconds


@web.middleware
async def _explain_bad_controls(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (TypeError, ValueError) as error:
        if not request.path.startswith("/_emulator/"):
            raise
        return web.json_response({"error": str(error)}, status=400)
