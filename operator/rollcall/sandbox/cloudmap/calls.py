"""One API call, with what every operation needs: filters, pages and late outcomes."""

import base64
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rollcall.model.aws import region_of
from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap.state import ACCOUNT, World
from rollcall.sandbox.cloudmap.validation import Refusal, invalid

T = TypeVar("T")

Handler = Callable[["Call"], Body]
HANDLERS: dict[str, Handler] = {}


def api(handler: Handler) -> Handler:
    """Serve `list_services` as ListServices."""
    HANDLERS[handler.__name__.title().replace("_", "")] = handler
    return handler


@dataclass
class Call:
    world: World
    request: dict[str, Any]
    region: str
    extra_delay: float = 0.0
    failure: str | None = None
    """The ErrorCode with which an operation that this call starts is to fail."""

    @property
    def service_name(self) -> str:
        """The NAMESPACE/SERVICE that the call is about, as far as it is about one."""
        request, world = self.request, self.world
        targets = world.operations.get(request.get("OperationId", ""), {}).get("Targets", {})
        reference = request.get("ServiceId") or request.get("Id") or targets.get("SERVICE", "")
        if service := world.services.get(reference.rpartition("/")[2]):
            return service.name
        if namespace := world.namespaces.get(request.get("NamespaceId", "").rpartition("/")[2]):
            return f"{namespace['Name']}/{request['Name']}"
        return "/".join(request[key] for key in ("NamespaceName", "ServiceName") if key in request)

    def is_local(self, resource: Body) -> bool:
        """Whether a namespace or a service is in the region that the call was signed for."""
        return region_of(resource["Arn"]) == self.region

    def check_region(self) -> None:
        """A region knows nothing of another's namespaces, services and operations."""
        request, world = self.request, self.world
        targets = world.operations.get(request.get("OperationId", ""), {}).get("Targets", {})
        given = (request.get(key, "") for key in ("ServiceId", "NamespaceId", "Id"))
        for name in (each.rpartition("/")[2] for each in (*given, targets.get("SERVICE", ""))):
            if name in world.services and not self.is_local(world.services[name].description):
                code = "OperationNotFound" if targets else "ServiceNotFound"
                raise Refusal(code, f"{name} is in another region")
            if name in world.namespaces and not self.is_local(world.namespaces[name]):
                raise Refusal("NamespaceNotFound", f"{name} is in another region")

    def page(self, items: Sequence[T], key: Callable[[T], str]) -> tuple[list[T], Body]:
        """The items of the requested page, and the token for the next, if there is one."""
        try:
            after = base64.b64decode(self.request.get("NextToken", ""), validate=True).decode()
        except ValueError as error:
            raise invalid("the NextToken is not one of ours") from error
        rest = sorted((item for item in items if key(item) > after), key=key)
        size = min(self.request.get("MaxResults", 100), self.world.tuning.page_size)
        if len(rest) <= size:
            return rest, {}
        return rest[:size], {"NextToken": base64.b64encode(key(rest[size - 1]).encode()).decode()}

    def admits(self, **facts: str) -> bool:
        """Whether something with these facts passes the request's filters."""
        return all(_passes(each, facts) for each in self.request.get("Filters", ()))

    def start(
        self,
        kind: str,
        targets: dict[str, str],
        effect: Callable[[], None],
        *,
        owner: str = ACCOUNT,
        end: Callable[[], object] = lambda: None,
    ) -> Body:
        operation = {
            "Id": uuid.uuid4().hex,
            "OwnerAccount": owner,
            "Type": kind,
            "Targets": targets,
        }
        record: dict[str, Any] = {**operation, "Status": "SUBMITTED", "CreateDate": time.time()}
        self.world.operations[record["Id"]] = record

        def finish() -> None:
            end()
            if self.failure:
                record.update(Status="FAIL", ErrorCode=self.failure, ErrorMessage="told to fail")
            else:
                effect()
                record.update(Status="SUCCESS")

        delay = self.world.tuning.operation_delay + self.extra_delay
        self.world.after(delay / 3, lambda: record.update(Status="PENDING"))
        self.world.after(delay, finish)
        return {"OperationId": record["Id"]}


def _passes(criterion: Body, facts: dict[str, str]) -> bool:
    if criterion["Name"] not in facts:
        raise invalid(f"the emulator cannot filter by {criterion['Name']}")
    fact, values = facts[criterion["Name"]], criterion["Values"]
    condition = criterion.get("Condition", "EQ")
    if condition == "EQ" and len(values) != 1:
        raise invalid("EQ takes one value")
    return fact.startswith(tuple(values)) if condition == "BEGINS_WITH" else fact in values
