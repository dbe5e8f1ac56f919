"""Which calls wait for which, and which can still be cancelled."""

import asyncio
import contextlib

import pytest

from rollcall.clients.aws import CALLS_AT_ONCE
from rollcall.model.cloudmap import Target
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.actions import Step
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.cloudmap.ownership import Precondition
from tests.harness.planning import HERE, IP, SERVICE, TARGET, aws_error

pytestmark = pytest.mark.looptime

OURS = Precondition(HERE, None)
REGISTER = actions.Register(SERVICE, IP, OURS, {})


class SlowCloudMap:
    """Each call waits 10 s for its rate limiter, and a write then takes another 10."""

    namespaces = None

    def __init__(self):
        self.begun, self.sent = [], []
        self.found = self.read_error = self.write_error = None

    async def instance(self, service, instance_id):
        if self.read_error:
            raise self.read_error
        return self.found

    async def instances(self, service):
        self.begun.append(service.name)
        await asyncio.sleep(10)

    async def register(self, service, instance_id, attributes, proceed):
        await self.deregister(service, instance_id, proceed)

    async def deregister(self, service, instance_id, proceed):
        self.begun.append(instance_id)
        await asyncio.sleep(10)
        await proceed()
        self.sent.append(instance_id)
        await asyncio.sleep(10)
        if self.write_error:
            raise self.write_error


@contextlib.asynccontextmanager
async def running(cloud_map):
    executor = Executor(cloud_map)
    async with asyncio.TaskGroup() as tasks:
        with executor.running_in(tasks):
            yield executor


async def test_calls_wait_in_order_with_no_task_and_never_behind_another_kind():
    steps = {str(n): Step(actions.Register(SERVICE, str(n), OURS, {})) for n in range(1000)}
    steps["dead"] = Step(actions.Deregister(SERVICE, "dead", OURS))
    async with running(cloud_map := SlowCloudMap()) as executor:
        executor.sync(TARGET, steps)
        await asyncio.sleep(1)
        assert cloud_map.begun == [*map(str, range(2 * CALLS_AT_ONCE)), "dead"]
        assert len(asyncio.all_tasks()) < 100
        executor.sync(TARGET, {})
    assert cloud_map.sent == []


async def test_a_deregistration_does_not_wait_for_all_of_another_services():
    steps = {str(n): Step(actions.Deregister(SERVICE, str(n), OURS)) for n in range(200)}
    async with running(cloud_map := SlowCloudMap()) as executor:
        executor.sync(TARGET, steps)
        executor.sync(Target("ns", "small"), {IP: Step(actions.Deregister(SERVICE, IP, OURS))})
    assert cloud_map.begun.index(IP) == 2 * CALLS_AT_ONCE + 1
    assert [each for each in cloud_map.begun if each != IP] == list(steps)


async def test_a_routine_call_that_becomes_urgent_overtakes_the_others():
    def listing(name, routine):
        action = actions.ListInstances(SERVICE._replace(name=name))
        return Target("ns", name), {actions.ListInstances: Step(action, routine=routine)}

    async with running(cloud_map := SlowCloudMap()) as executor:
        for number in range(50):
            executor.sync(*listing(f"s{number}", routine=True))
        executor.sync(*listing("s40", routine=False))
        await asyncio.sleep(1)
        assert cloud_map.begun == ["s0", "s1", "s2", "s3", "s40"]
    assert cloud_map.begun.count("s40") == 1


async def test_a_call_that_has_been_sent_keeps_its_slot_until_it_ends():
    async with running(cloud_map := SlowCloudMap()) as executor:
        executor.sync(TARGET, {IP: Step(REGISTER)})
        await asyncio.sleep(11)
        executor.sync(TARGET, {IP: Step(actions.Deregister(SERVICE, IP, OURS))})
    assert cloud_map.begun == [IP]
    assert [type(each) for each in executor.take_events(TARGET)] == [
        actions.Sent,
        actions.Succeeded,
    ]


@pytest.mark.parametrize(
    ("trouble", "outcome", "sent"),
    [
        ({"found": {"task": "ecs"}}, actions.PreconditionFailed, []),
        ({"read_error": aws_error("NoReply")}, actions.Failed, []),
        ({"write_error": aws_error("InvalidInput")}, actions.Failed, [IP]),
        ({"write_error": aws_error("NoReply")}, actions.OutcomeUnknown, [IP]),
        ({"write_error": aws_error("DuplicateRequest")}, actions.OutcomeUnknown, [IP]),
    ],
)
async def test_an_outcome_is_unknown_only_if_the_write_went_out(trouble, outcome, sent):
    vars(cloud_map := SlowCloudMap()).update(trouble)
    async with running(cloud_map) as executor:
        executor.sync(TARGET, {IP: Step(REGISTER)})
    assert (type(executor.take_events(TARGET)[-1]), cloud_map.sent) == (outcome, sent)
