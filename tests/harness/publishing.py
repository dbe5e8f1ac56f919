"""The Cloud Map controller, its executor and the gates on a virtual clock, for tests of cost.

What stands in for AWS and Kubernetes does the same work for a call whatever the size of the world.
"""

import asyncio
import contextlib
import functools
from collections import Counter

from rollcall.catalog.status import StatusStore
from rollcall.model.pods import GATE
from rollcall.publish.cloudmap.controller import CloudMapController
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.gates import GatePublisher
from tests.harness import records
from tests.harness.planning import NAMESPACE, SERVICE, Bench, aws_error
from tests.simulation import clock

_HEALTH_DELAY = 2


class _CloudMap:
    region = "us-east-1"

    def __init__(self, names, custom_health, quota):
        self.calls = Counter()
        self.quota = quota
        self.stalled = set()
        """The IDs of instances whose registration never leaves the rate limiter."""
        self.registered = {name: {} for name in names}
        self.healthy = {name: {} for name in names}
        self._services = {
            name: SERVICE._replace(
                id=name, arn=f"{SERVICE.arn}-{name}", name=name, custom_health=custom_health
            )
            for name in names
        }

    async def namespaces(self, region):
        return [NAMESPACE]

    async def services(self, namespace):
        return list(self._services.values())

    async def describe(self, service):
        return self._services[service.name]

    async def instances(self, service):
        return dict(self.registered[service.name])

    async def instance(self, service, instance_id):
        return self.registered[service.name].get(instance_id)

    async def health(self, service, only=None):
        healthy = self.healthy[service.name]
        return {each: healthy[each] for each in only or healthy if each in healthy}

    async def register(self, service, instance_id, attributes, proceed):
        if instance_id in self.stalled:
            await asyncio.Event().wait()
        await self._write("register", proceed)
        registered = self.registered[service.name]
        if instance_id not in registered and len(registered) >= self.quota:
            raise aws_error("ResourceLimitExceeded")
        registered[instance_id] = attributes
        self.healthy[service.name][instance_id] = True

    async def deregister(self, service, instance_id, proceed):
        await self._write("deregister", proceed)
        del self.registered[service.name][instance_id], self.healthy[service.name][instance_id]

    async def report_health(self, service, instance_id, healthy, proceed):
        await self._write("report_health", proceed)
        shown = self.healthy[service.name]
        asyncio.get_running_loop().call_later(_HEALTH_DELAY, shown.update, {instance_id: healthy})

    async def _write(self, what, proceed):
        await proceed()
        self.calls[what] += 1
        await asyncio.sleep(0.1)


class Publishing:
    """Use it in a `with`. Pod number N has the name, and the UID, `pod-N`."""

    def __init__(self, services=("web",), *, custom_health=False, gated=False, quota=1000):
        self.bench = Bench(cloud_map_resync="24h")
        self.catalog = self.bench.catalog
        self.cloud = _CloudMap(services, custom_health, quota)
        self.store = StatusStore()
        self.confirmed = []
        self.store.confirmed.subscribe(self.confirmed.append)
        self._gated = gated
        self._loop = clock.VirtualLoop()
        self._exit = contextlib.ExitStack()

    def __enter__(self):
        self._exit.enter_context(clock.following(self._loop, 0))
        return self

    def __exit__(self, *_):
        with self._exit:
            while tasks := asyncio.all_tasks(self._loop):
                for task in tasks:
                    task.cancel()
                self.advance(0.001)
            self._loop.close()

    def start(self):
        """Run until the pods are registered, as far as they can be."""
        self._task = self._loop.create_task(self._run())
        self.advance(10)

    def advance(self, seconds):
        self._loop.run_for(seconds)

    def source(self, name, service="web"):
        source, stored = records.virtual_node(name, {"serviceName": service}, labels={"app": name})
        self.catalog.put_source(source, stored)
        return source.key

    def pod(self, number, source="web", *, ready=True):
        """A pod's record. With gates, it is that of a pod whose gate is still closed."""
        options = {"ips": [ip_of(number)], "ready": ready}
        if self._gated:
            options["readinessGates"] = [{"conditionType": GATE}]
            options["conditions"] = [
                records.condition("ContainersReady", ready),
                records.condition("Ready", False, reason="ReadinessGatesNotReady"),
            ]
        return records.pod(f"pod-{number}", {"app": source}, **options)

    def putting(self, number, **options):
        """A function that changes a pod, for `soon`."""
        return functools.partial(self.catalog.put_pod, self.pod(number, **options))

    def soon(self, change):
        self._loop.call_soon(change)

    def is_gate_open(self, number):
        return not self.catalog.pods[f"pod-{number}"].closed_gates

    async def patch(self, path, body, kind):
        [condition] = body["status"]["conditions"]
        closed = () if condition.get("status") == "True" else ((GATE, condition["message"]),)
        self.catalog.put_pod(
            self.catalog.pods[body["metadata"]["uid"]]._replace(closed_gates=closed)
        )

    async def save(self, target, record):
        """Stands in for the records, which nothing here reads."""

    async def _run(self):
        executor = Executor(self.cloud, self)
        controller = CloudMapController(self.catalog, self.bench.config, executor, [], self.store)
        gates = GatePublisher(self.catalog, controller.statuses, self, timeout=0)
        await asyncio.gather(controller.run(), gates.run())


def ip_of(number):
    return f"10.0.{number // 256}.{number % 256}"
