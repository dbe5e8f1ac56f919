"""Cloud Map as a function from a request to a reply: validation, faults and handlers, no HTTP."""

from typing import Any, NamedTuple

from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap import instances, resources  # noqa: F401  (they fill HANDLERS)
from rollcall.sandbox.cloudmap.calls import HANDLERS, Call
from rollcall.sandbox.cloudmap.faults import Fault
from rollcall.sandbox.cloudmap.state import World
from rollcall.sandbox.cloudmap.validation import Refusal, service_model, validate


class Reply(NamedTuple):
    body: Body
    """It may share parts with the world, so encode it before time passes."""
    status: int = 200
    faults: tuple[str, ...] = ()
    """The actions of the faults that struck."""

    @property
    def result(self) -> str:
        return str(self.body.get("__type", "success"))

    @property
    def lost(self) -> bool:
        """The call has taken effect, and its caller must not be told."""
        return self.status == 200 and "lose-reply" in self.faults


def refused(refusal: Refusal) -> Reply:
    body = {"__type": refusal.code, "Message": str(refusal), **refusal.members}
    return Reply(body, refusal.status)


class Model:
    """Time is that of the world's clock. Models that share a world each have their own faults."""

    def __init__(self, world: World) -> None:
        service_model()  # loaded now, so that the first call is not the slow one
        self.world = world
        self.faults: list[Fault] = []

    def admit(self, operation: str, request: Any, region: str) -> Call:
        """Raises Refusal unless the request is a valid one for an operation in HANDLERS."""
        validate(operation, request)
        self.world.advance()
        return Call(self.world, request, region)

    def answer(self, operation: str, call: Call) -> Reply:
        scope = operation, call.service_name, call.request.get("InstanceId", "")
        now = self.world.clock()
        faults = {fault.action: fault for fault in self.faults if fault.strikes(*scope, now)}
        try:
            _inject(faults, operation, call)
            call.check_region()
            reply = Reply(HANDLERS[operation](call))
        except Refusal as refusal:
            reply = refused(refusal)
        return reply._replace(faults=tuple(faults))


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
