"""Runs the calls of each service's plan and keeps their outcomes. It knows nothing of sources."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from rollcall.clients.aws import CALLS_AT_ONCE, AwsError, Proceed
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.directory import Directory
from rollcall.model.aws import Attributes, region_of
from rollcall.model.cloudmap import Target
from rollcall.model.problems import RollcallError
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.actions import Action, Event, InstanceAction, Outcome, Slot, Step
from rollcall.publish.cloudmap.record import ServiceRecords
from rollcall.runtime import metrics
from rollcall.runtime.admission import AdmissionQueue
from rollcall.runtime.pacing import now

log = logging.getLogger(__name__)

_METRICS_LABEL = "cloud-map-services"
# Each operation's rate limiter serves calls in order. So few routine calls are let through to it
# at once, and an urgent one never finds more than these ahead of it.
_ROUTINE_AT_ONCE = 4
_URGENT_AT_ONCE = 2 * CALLS_AT_ONCE
# These share their requests, so the more of them that wait together, the fewer are made.
_SHARED = actions.Resolve | actions.FindService | actions.RecordWrite


class _Line(NamedTuple):
    action: type[Action]
    routine: bool
    region: str
    """So that a region which does not answer holds up no other. Empty for a name."""


@dataclass(eq=False, slots=True)
class _Call:
    key: Target
    action: Action
    routine: bool
    queued_at: float = field(default_factory=now)
    task: asyncio.Task[None] | None = None
    """None while the call waits in its line, which is cheap enough for thousands to do."""
    sent: bool = False
    on_the_wire: bool = False
    """The latest attempt at a write has gone out. Only a throttled one is followed by another."""
    planned: bool = True


class _NoLongerPlannedError(Exception):
    pass


class _PreconditionError(Exception):
    def __init__(self, found: Attributes) -> None:
        self.found = found


class Executor:
    """Each kind of action has its own line, so a deregistration never waits behind registrations.

    Services take turns in each line, so none waits for another's thousands of calls.
    `sync` and `take_events` never wait.
    """

    def __init__(
        self,
        cloud_map: CloudMap,
        records: ServiceRecords | None = None,
        crd_is_going: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        self.on_outcome: Callable[[Target], None] = lambda key: None
        self._cloud_map = cloud_map
        self._directory = Directory(cloud_map)
        self._records = records
        self._crd_is_going = crd_is_going
        self._tasks: asyncio.TaskGroup | None = None
        self._calls: dict[Target, dict[Slot, _Call]] = {}
        self._events: dict[Target, list[Event]] = {}
        self._lines: dict[_Line, AdmissionQueue[_Call]] = {}

    def sync(
        self, key: Target, due: Mapping[Slot, Step], only: Iterable[Slot] | None = None
    ) -> None:
        """Start the steps that are not under way, and cancel unsent calls that are not among them.

        A call that has been sent keeps its slot until it ends. With `only`, the calls in other
        slots are left as they are.
        """
        calls = self._calls.setdefault(key, {})
        for slot in list(calls) if only is None else [slot for slot in only if slot in calls]:
            call, step = calls[slot], due.get(slot)
            call.planned = step is not None and step.action == call.action
            if not call.sent and not (step and call.planned and step.routine == call.routine):
                self._cancel(calls.pop(slot))
        for slot, step in due.items():
            if step.action and slot not in calls:
                calls[slot] = _Call(key, step.action, step.routine)
                self._enqueue(calls[slot])
        if not calls:
            del self._calls[key]

    def take_events(self, key: Target) -> list[Event]:
        return self._events.pop(key, [])

    def is_busy(self, key: Target) -> bool:
        return bool(self._calls.get(key))

    def running_in(self, tasks: asyncio.TaskGroup) -> contextlib.AbstractContextManager[None]:
        """Run calls in this group, and report as a queue the urgent ones about whole services."""
        self._tasks = tasks

        def waiting() -> list[float]:
            lines = (queue for line, queue in list(self._lines.items()) if _is_reported(line))
            return [call.queued_at for queue in lines for call in queue.waiting]

        return metrics.queue_gauges(
            _METRICS_LABEL, lambda: len(waiting()), lambda: now() - min(waiting(), default=now())
        )

    async def run_now(self, action: Action) -> Outcome:
        """Run one action outside any line, for a command that carries out a plan only once."""
        return await self._attempt(_Call(Target("", ""), action, routine=False))

    def _enqueue(self, call: _Call) -> None:
        if isinstance(call.action, _SHARED):
            self._start(call)
            return
        line = _line_of(call)
        if line not in self._lines:
            room = _ROUTINE_AT_ONCE if call.routine else _URGENT_AT_ONCE
            self._lines[line] = AdmissionQueue(room, self._start, group=lambda each: each.key)
        self._lines[line].join(call)

    def _leave_line(self, call: _Call) -> None:
        if queue := self._lines.get(_line_of(call)):
            queue.leave(call)

    def _cancel(self, call: _Call) -> None:
        if task := call.task:
            call.task = None  # or the task's traceback and the call would keep each other alive
            task.cancel()
        self._leave_line(call)

    def _start(self, call: _Call) -> None:
        assert self._tasks
        call.task = self._tasks.create_task(self._run(call))

    async def _run(self, call: _Call) -> None:
        outcome = await self._attempt(call)
        self._leave_line(call)
        del self._calls[call.key][actions.slot_of(call.action)]
        self._events.setdefault(call.key, []).append(outcome)
        if not isinstance(call.action, InstanceAction):
            metrics.count_reconcile(_METRICS_LABEL, success=isinstance(outcome, actions.Succeeded))
        self.on_outcome(call.key)

    def _mark_sent(self, call: _Call) -> None:
        if not call.sent:
            call.sent = True
            self._events.setdefault(call.key, []).append(actions.Sent(call.action, now()))

    async def _attempt(self, call: _Call) -> Outcome:
        action = call.action
        try:
            if isinstance(action, actions.CloudMapWrite):
                proceed = partial(self._before_write, call)
                return actions.Succeeded(action, await self._write(action, proceed))
            self._mark_sent(call)
            if isinstance(action, actions.RecordWrite):
                await self._write_record(action)
                return actions.Succeeded(action)
            return actions.Succeeded(action, await self._read(action))
        except _NoLongerPlannedError:
            return actions.Cancelled(action)
        except _PreconditionError as error:
            assert isinstance(action, InstanceAction)
            return actions.PreconditionFailed(action, error.found)
        except AwsError as error:
            await self._wait_for_rival_operation(action, error)
            # After a DuplicateRequest, it is the other operation whose effect is unknown.
            if call.on_the_wire and (error.uncertain or error.code == "DuplicateRequest"):
                return actions.OutcomeUnknown(action, error)
            return actions.Failed(action, error)
        except RollcallError as error:
            return actions.Failed(action, error)
        except Exception as error:  # such as a reply with a field missing: it must end nothing else
            log.exception("%s failed unexpectedly; please report this.", type(action).__name__)
            return actions.OutcomeUnknown(action, RollcallError("CloudMapError", repr(error)))

    async def _before_write(self, call: _Call) -> None:
        """Raise unless a write should still go. Awaited each time it leaves the rate limiter."""
        call.on_the_wire = False
        if isinstance(call.action, InstanceAction):
            await self._check_precondition(call.action)
        if not call.planned:
            raise _NoLongerPlannedError
        call.on_the_wire = True
        self._mark_sent(call)
        self._leave_line(call)  # so that nothing waits for this call's operation to end

    async def _check_precondition(self, action: InstanceAction) -> None:
        """Read the instance first, since there is no conditional write and listings get old."""
        found = await self._cloud_map.instance(action.service, action.instance_id)
        if found is not None and not action.precondition.holds_for(found):
            raise _PreconditionError(found)

    async def _wait_for_rival_operation(self, action: Action, error: AwsError) -> None:
        rival = error.reply.get("DuplicateOperationId")
        if rival and isinstance(action, actions.ServiceAction):
            with contextlib.suppress(RollcallError):
                await self._cloud_map.outcome(action.service, rival)

    async def _read(self, action: Action) -> object:
        match action:
            case actions.Resolve(name, recorded_arn, _, since):
                return await self._directory.namespace(name, recorded_arn, since)
            case actions.FindService(namespace, name, since):
                return await self._directory.service(namespace, name, since)
            case actions.FindServiceById(namespace, service_id):
                return await self._cloud_map.service_by_id(namespace, service_id)
            case actions.ReadCrd(name):
                return self._crd_is_going is not None and await self._crd_is_going(name)
            case actions.Describe(service):
                return await self._cloud_map.describe(service)
            case actions.ListInstances(service):
                instances = await self._cloud_map.instances(service)
                metrics.CLOUD_MAP_LAST_SYNC.set_to_current_time()
                return instances
            case actions.ListOperations(service):
                return await self._cloud_map.unfinished_operations(service)
            case actions.ReadHealth(service, only):
                return await self._cloud_map.health(service, only)
        raise AssertionError(action)

    async def _write(self, action: Action, proceed: Proceed) -> object:
        cloud_map = self._cloud_map
        match action:
            case actions.CreateService(namespace, new):
                return await cloud_map.create_service(namespace, new, proceed)
            case actions.UpdateTtl(service, ttl):
                await cloud_map.update_ttl(service, ttl, proceed)
            case actions.DeleteService(service):
                await cloud_map.delete_service(service, proceed)
            case actions.Register(service, instance_id, _, attributes):
                await cloud_map.register(service, instance_id, attributes, proceed)
            case actions.Deregister(service, instance_id):
                await cloud_map.deregister(service, instance_id, proceed)
            case actions.SetHealth(service, instance_id, _, healthy):
                await cloud_map.report_health(service, instance_id, healthy, proceed)
        return None

    async def _write_record(self, action: actions.RecordWrite) -> None:
        assert self._records
        if isinstance(action, actions.SaveRecord):
            await self._records.save(action.target, action.record)
        else:
            await self._records.remove(action.target)


def _line_of(call: _Call) -> _Line:
    return _Line(type(call.action), call.routine, region_of(call.key.namespace))


def _is_reported(line: _Line) -> bool:
    return not line.routine and not issubclass(line.action, InstanceAction)
