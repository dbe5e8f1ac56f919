"""The calls that a plan can ask for, and what the executor can say became of each."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollcall.clients.aws import AwsError
from rollcall.model.audit import Why
from rollcall.model.aws import Attributes, Namespace, NewService, Service
from rollcall.model.cloudmap import Target
from rollcall.model.problems import RollcallError
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.ownership import Precondition
from rollcall.publish.cloudmap.record import ServiceRecord

_UNEXPLAINED = Why()


@dataclass(frozen=True, slots=True)
class Resolve:
    """Find a namespace by its name or ARN, in a listing that began no earlier than `since`."""

    name: str
    recorded_arn: str
    same_account: bool
    """A namespace of that name counts only if the recorded one's account is in sight."""
    since: float = field(compare=False)


@dataclass(frozen=True, slots=True)
class FindService:
    """Find a service by its name, in a listing that began no earlier than `since`."""

    namespace: Namespace
    name: str
    since: float = field(compare=False)


@dataclass(frozen=True, slots=True)
class FindServiceById:
    namespace: Namespace
    service_id: str


@dataclass(frozen=True, slots=True)
class CreateService:
    namespace: Namespace
    new: NewService
    why: Why = field(default=_UNEXPLAINED, compare=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class SaveRecord:
    target: Target
    record: ServiceRecord


@dataclass(frozen=True, slots=True)
class DropRecord:
    target: Target


@dataclass(frozen=True, slots=True)
class ReadCrd:
    """Ask whether a CRD is being deleted, which would be why these sources were."""

    name: str
    sources: frozenset[SourceKey]


@dataclass(frozen=True, slots=True)
class ServiceAction:
    service: Service
    why: Why = field(default=_UNEXPLAINED, compare=False, kw_only=True)
    """A write's, for the audit trail."""


@dataclass(frozen=True, slots=True)
class Describe(ServiceAction):
    """Read the service's settings, and who created it."""


@dataclass(frozen=True, slots=True)
class ListInstances(ServiceAction):
    pass


@dataclass(frozen=True, slots=True)
class ListOperations(ServiceAction):
    """Find the operations that are still running in the service."""


@dataclass(frozen=True, slots=True)
class ReadHealth(ServiceAction):
    only: frozenset[str] | None = field(default=None, compare=False)
    """The IDs of the instances to ask about, or None for all."""


@dataclass(frozen=True, slots=True)
class UpdateTtl(ServiceAction):
    ttl: int


@dataclass(frozen=True, slots=True)
class DeleteService(ServiceAction):
    pass


@dataclass(frozen=True, slots=True)
class InstanceAction(ServiceAction):
    instance_id: str
    precondition: Precondition


@dataclass(frozen=True, slots=True)
class Register(InstanceAction):
    attributes: Attributes


@dataclass(frozen=True, slots=True)
class Deregister(InstanceAction):
    pass


@dataclass(frozen=True, slots=True)
class SetHealth(InstanceAction):
    healthy: bool


RecordWrite = SaveRecord | DropRecord
Lookup = Resolve | FindService | FindServiceById
Action = Lookup | CreateService | RecordWrite | ReadCrd | ServiceAction
CloudMapWrite = CreateService | UpdateTtl | DeleteService | InstanceAction

Slot = str | Target | type[Action]
"""What an action occupies. A service has one call at a time in each slot."""


def slot_of(action: Action) -> Slot:
    if isinstance(action, InstanceAction):
        return action.instance_id
    if isinstance(action, RecordWrite):
        return action.target
    return type(action)


def code_of(error: RollcallError) -> str:
    return error.code if isinstance(error, AwsError) else ""


class Step(NamedTuple):
    """One entry of a plan: an action and when to start it, or only something to wait for."""

    action: Action | None
    due: float = -math.inf
    """Infinity if it waits for another action's outcome, not for the clock."""
    routine: bool = False
    """It is housekeeping, and must not delay calls that follow from a change."""
    expires: float = math.inf
    """When the step must be planned again even if nothing has changed."""


class Sent(NamedTuple):
    """The call can no longer be cancelled. One of the other events will follow."""

    action: Action
    at: float


class Succeeded(NamedTuple):
    action: Action
    result: Any = None


class Failed(NamedTuple):
    """The call changed nothing."""

    action: Action
    error: RollcallError


class OutcomeUnknown(NamedTuple):
    """A write may or may not have taken effect, or may yet."""

    action: Action
    error: RollcallError


class PreconditionFailed(NamedTuple):
    """The instance has turned out not to be ours to write, so nothing was sent."""

    action: InstanceAction
    found: Attributes


class Cancelled(NamedTuple):
    """The call was no longer planned when it left the rate limiter."""

    action: Action


Outcome = Succeeded | Failed | OutcomeUnknown | PreconditionFailed | Cancelled
Event = Sent | Outcome
