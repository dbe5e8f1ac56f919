"""A leading replica in one process: the real catalog and outputs, with stand-ins around them.

Its clock runs only while Rollcall's own code has the CPU, and jumps over idle time. So a delay is
what it would be with a core to itself and servers that answer at once, whatever else the machine
is doing.
"""

import asyncio
import contextlib
import itertools
import pickle
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar, cast
from unittest import mock

import msgspec
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse

from benchmarks import workload
from rollcall.catalog.names import Names
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.state import ClusterState
from rollcall.clients.aws import Aws, AwsError
from rollcall.clients.installation import Installation
from rollcall.clients.kube import Kube
from rollcall.model.bodies import Body
from rollcall.publish import leader
from rollcall.runtime.pacing import finish_cooperatively
from rollcall.runtime.settings import Settings
from rollcall.sandbox.cloudmap.model import Model
from rollcall.sandbox.cloudmap.resources import new_namespace
from rollcall.sandbox.cloudmap.state import ACCOUNT, Tuning, World
from rollcall.serve.dns import wire
from rollcall.serve.dns.responder import Responder
from rollcall.serve.dns.server import updates
from rollcall.serve.dns.zones import Config, Zones
from rollcall.serve.xds.cache import Cache
from rollcall.serve.xds.exports import ExportResources
from rollcall.serve.xds.server import follow
from rollcall.serve.xds.stream import Stream
from rollcall.serve.xds.subscription import Delta
from rollcall.serve.xds.types import served_types
from rollcall.watch.handlers import watch_specs

T = TypeVar("T")

CLOUD_MAP_NAMESPACE = "cloud.internal"
_REGION = "us-east-1"
_QUIET = 3.0  # longer than any pause within the work that follows from a change
_TICK = 1e-8  # as on a real clock, no two readings are equal
_PATH = re.compile(r"/apis?/(v1|[^/]+/[^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?")


class Loop(asyncio.BaseEventLoop):
    """An event loop with no sockets, on the clock that is described above."""

    def __init__(self, cpu: Callable[[], float]) -> None:
        super().__init__()
        self.longest_turn = 0.0
        self.worker_cpu = 0.0
        self._cpu = cpu
        self._selector = self
        self._apart = cpu()
        self._idle = self._turn_began = 0.0

    def busy(self) -> float:
        """Return the CPU seconds that the operator's process would have used."""
        return self._cpu() - self._apart

    def time(self) -> float:
        self._idle += _TICK
        return self.busy() + self._idle

    @contextlib.contextmanager
    def apart(self, *, worker: bool = False) -> Iterator[None]:
        """Stop the clock for another process's work: the DNS worker's, or a stand-in's."""
        began = self._cpu()
        yield
        self._apart += (spent := self._cpu() - began)
        self.worker_cpu += spent if worker else 0

    def select(self, timeout: float) -> Iterable[object]:
        self.longest_turn = max(self.longest_turn, self.busy() - self._turn_began)
        self._turn_began = self.busy()
        self._idle += timeout
        return ()

    def _process_events(self, events: object) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def run(main: Coroutine[None, None, T], cpu: Callable[[], float] = time.thread_time) -> T:
    """Run a coroutine that uses a `Replica`."""
    with (
        asyncio.Runner(loop_factory=lambda: Loop(cpu)) as runner,
        mock.patch.object(time, "monotonic", runner.get_loop().time),
    ):
        return runner.run(main)


class Replica:
    """It has every output that its flags do not turn off, and DNS and xDS."""

    def __init__(self, zone: str = "apps.internal", **flags: object) -> None:
        self.loop = cast(Loop, asyncio.get_running_loop())
        self.on_output: Callable[[str], None] = lambda what: None
        """Is told of each write, response and DNS update, by its path, resource or owner."""
        self.sent = 0
        """Bytes, to the API server, the DNS worker and xDS clients."""
        self.questions: list[str] = []
        """Names that the DNS worker is asked for after each update."""
        served = {"dns_listen": "127.0.0.1:0", "xds_listen": "127.0.0.1:0", "dns_zone": [zone]}
        self.settings = Settings.read({**served, "cloud_map_resync": "24h", **flags})
        self.state = ClusterState(self.settings, "here")
        self.zones = Zones(Config("cluster.local", (zone,), 5))
        self.kube = _Kube(self)
        self._names = Names(self.state.catalog, self.settings.name_rules)
        self._snapshots = Snapshots(self.state, self._names, behind_cluster_ips=True)
        self._exports = ExportResources(self.state.shards.exports, "uid", lambda: None, 60)
        self.cache = Cache(served_types(self.settings), self._exports.cache)
        self._tasks: list[asyncio.Task[object]] = []
        self._active = self.loop.time()

    async def __aenter__(self) -> "Replica":
        self._patch = mock.patch.object(leader, "Aws", self._emulated_aws())
        self._patch.start()
        installation = Installation("uid", "here", "rollcall")
        term = leader.Leader(self.settings, installation, _REGION, self.state, self._names)
        self._start(term.publish(cast(Kube, self.kube), lambda: None))
        self._start(self._feed_worker())
        self._start(follow(self._snapshots, self.cache, lambda: None))
        self._start(self._exports.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._patch.stop()

    def cpu(self) -> float:
        """Return the CPU seconds of the operator and its DNS worker."""
        return self.loop.busy() + self.loop.worker_cpu

    async def apply(self, bodies: Iterable[Body]) -> None:
        """Have the watch show some objects, one in each turn of the loop."""
        remaining = iter(bodies)
        while True:
            with self.loop.apart():
                body = next(remaining, None)
            if body is None:
                return
            self.kube.store(body)
            await asyncio.sleep(0)

    async def settle(self) -> None:
        """Wait until nothing has been written or sent for a while. Raises if a part has failed."""
        self._active = self.loop.time()
        while (remaining := self._active + _QUIET - self.loop.time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(remaining)
        for task in self._tasks:
            if task.done():
                task.result()

    def subscribe(self, url: str, names: Iterable[str] = ()) -> None:
        """Connect an xDS client that follows these resources, or with none, all of the type."""
        self._start(self._serve(url, list(names)))

    def note(self, what: str, size: int = 0) -> None:
        self.sent += size
        self._active = self.loop.time()
        self.on_output(what)

    def _start(self, work: Coroutine[None, None, object]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def _feed_worker(self) -> None:
        responder = Responder(self.zones)
        async for frame in updates(self._snapshots):
            with self.loop.apart(worker=True):
                changes, serial, unknown = pickle.loads(frame[4:])
                self.zones.update(changes, serial, unknown)
                for name in self.questions:
                    responder.respond(b"\0\0\0\0\0\1\0\0\0\0\0\0" + wire.name(name) + b"\0\1\0\1")
            self.sent += len(frame)
            for owner in changes:
                self.note(f"dns/{owner}")

    async def _serve(self, url: str, names: list[str]) -> None:
        news = asyncio.Event()
        stream = Stream(self.cache, Delta, "client", news.set)
        first = DeltaDiscoveryRequest(
            node={"id": "x"}, type_url=url, resource_names_subscribe=names
        )
        await finish_cooperatively(stream.receiving(first.SerializeToString()))
        while await news.wait():
            news.clear()
            for data in stream.responses():
                with self.loop.apart():
                    response = DeltaDiscoveryResponse.FromString(data)
                    sent = [each.name for each in response.resources if each.name != "heartbeat"]
                    ack = DeltaDiscoveryRequest(type_url=url, response_nonce=response.nonce)
                    del response
                if sent:
                    self.note(f"xds/{sent[0]}", len(data))
                stream.receive(ack.SerializeToString())

    def _emulated_aws(self) -> type[Aws]:
        tuning = Tuning(instances_per_service=10**6, instances_per_namespace=10**6)
        with self.loop.apart():
            model = Model(World(self.loop.time, tuning))
        namespace = new_namespace(model.world, CLOUD_MAP_NAMESPACE, "HTTP", _REGION, ACCOUNT)
        model.world.namespaces[namespace["Id"]] = namespace
        loop, note = self.loop, self.note

        class EmulatedAws(Aws):
            async def _transmit(self, operation: str, params: Body) -> Body:
                await asyncio.sleep(0)
                with loop.apart():
                    reply = model.answer(operation, model.admit(operation, params, _REGION))
                    body: Body = msgspec.json.decode(msgspec.json.encode(reply.body))
                note(f"aws/{operation}")
                if reply.status != 200:
                    raise AwsError(operation, reply.result, body["Message"], reply=body)
                return body

        return EmulatedAws


class _Kube:
    """An API server that accepts every write, and whose watch shows it in the next turn."""

    def __init__(self, replica: Replica) -> None:
        self.objects: dict[str, bytes] = {}
        self._replica = replica
        self._versions = itertools.count(1)
        specs = watch_specs(replica.settings, replica.state, "rollcall")
        self._watches = {each.kind.name: each for each in specs if not each.only_in}

    def store(self, body: Body) -> None:
        """Take an object from anyone but Rollcall."""
        watch = self._watches[body["kind"]]
        with self._replica.loop.apart():
            body = workload.as_stored(body)
            body["metadata"]["uid"] = f"{body['kind']}-{body['metadata']['name']}"
            if body["kind"] != "Pod":  # they would take more memory than Rollcall does
                path = watch.kind.path(body["metadata"]["namespace"], body["metadata"]["name"])
                body = self._save(path, body)
        watch.put(body)

    def remove(self, kind: str, name: str) -> None:
        self._watches[kind].drop(f"{kind}-{name}")

    async def get(self, path: str) -> Body | None:
        return msgspec.json.decode(self.objects[path]) if path in self.objects else None

    async def list(self, *_: object, **__: object) -> tuple[list[Body], str]:
        return [], "0"

    async def watch(self, *_: object, **__: object) -> AsyncIterator[Body]:
        yield await asyncio.Future()  # nobody asks the leader for anything

    async def create(self, path: str, body: Body) -> Body:
        metadata, match = body["metadata"], _PATH.match(path)
        assert match
        name = metadata.get("name") or f"{metadata['generateName']}{next(self._versions)}"
        given = {"name": name, "namespace": match[2], "uid": f"{path}/{name}"}
        return await self._write(f"{path}/{name}", {**body, "metadata": metadata | given}, dict)

    async def replace(self, path: str, body: Body) -> Body:
        def replaced(old: Body) -> Body:
            return {**body, "metadata": old["metadata"] | body["metadata"]}

        return await self._write(path.removesuffix("/status"), body, replaced)

    async def patch(self, path: str, patch: Body, style: str = "") -> Body | None:
        if (path := path.removesuffix("/status")) not in self.objects:
            self._replica.note(path)
            return None
        return await self._write(path, patch, lambda old: _merged(old, patch))

    async def delete(self, path: str, **_: object) -> None:
        body = msgspec.json.decode(self.objects.pop(path))
        self._replica.loop.call_soon(self._watches[body["kind"]].drop, body["metadata"]["uid"])

    async def _write(self, path: str, sent: Body, change: Callable[[Body], Body]) -> Body:
        data = msgspec.json.encode(sent)
        self._replica.note(path, len(data))
        await asyncio.sleep(0)
        with self._replica.loop.apart():
            body = self._save(path, change(msgspec.json.decode(self.objects.get(path, data))))
        if watch := self._watches.get(body["kind"]):
            self._replica.loop.call_soon(watch.put, body)
        return body

    def _save(self, path: str, body: Body) -> Body:
        metadata = {**body["metadata"], "resourceVersion": str(next(self._versions))}
        self.objects[path] = msgspec.json.encode({**body, "metadata": metadata})
        stored: Body = msgspec.json.decode(self.objects[path])
        return stored


def _merged(body: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    body = body if isinstance(body, dict) else {}
    merged = body | {key: _merged(body.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}
