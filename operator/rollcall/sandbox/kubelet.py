"""A simulated kubelet for the sandbox's Nodes. It runs no containers; it says that they run."""

import asyncio
import ipaddress
import itertools
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import LEASE, NODE, POD, Body, Kind, conditions_of, format_time, is_true
from rollcall.runtime import logs
from rollcall.runtime.pacing import now
from rollcall.runtime.queue import WorkQueue
from rollcall.sandbox.podstatus import PREFIX, instruction, pod_status, start_delay, stop_delay

log = logging.getLogger(__name__)

REGION = "us-east-1"
ZONES = {"node-1": "a", "node-2": "b", "node-3": "c", "node-4": "a"}
_SIMULATED = PREFIX + "simulated"
_RENEW_EVERY = 2.0
_CAPACITY = {"cpu": "64", "memory": "256Gi", "pods": "250"}
# Ranges set aside for benchmarks and documentation: nothing is ever sent to them.
_POOLS = {"ipv4": "198.18.0.0", "ipv6": "2001:db8::", "loopback": "127.18.0.0"}
POD_RANGES = "198.18.0.0/15", "2001:db8::/32", "127.0.0.0/8"


@dataclass
class _Run:
    """A pod that this kubelet has taken on."""

    serial: int
    began: float = field(default_factory=now)
    stopping: float | None = None


class Kubelet:
    def __init__(self, kube: Kube, cluster: int) -> None:
        """Each `cluster`, counted from 0, has its own part of each range of addresses."""
        self._kube = kube
        self._nodes: dict[str, Body] = {}
        self._pods: dict[str, Body] = {}
        self._runs: dict[str, _Run] = {}
        self._awake: set[str] = set()
        self._serials = itertools.count(cluster * 2**16 + 1)
        self._node_queue = WorkQueue(
            "nodes", _ignoring_conflicts(self._sync_node), min_interval=0.5
        )
        self._pod_queue = WorkQueue("pods", _ignoring_conflicts(self._sync_pod), workers=8)

    async def run(self) -> None:
        for name, zone in ZONES.items():
            await self._kube.create(NODE.path(), _new_node(name, zone))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow(NODE, self._nodes, self._node_queue))
            tasks.create_task(self._follow(POD, self._pods, self._pod_queue))
            tasks.create_task(self._node_queue.run())
            tasks.create_task(self._pod_queue.run())

    async def _follow(self, kind: Kind, known: dict[str, Body], queue: WorkQueue[str]) -> None:
        identifier = "uid" if kind is POD else "name"
        while True:
            try:
                bodies, version = await self._kube.list(kind)
                before = set(known)
                known.clear()
                known.update({body["metadata"][identifier]: body for body in bodies})
                for key in before.union(known):
                    queue.add(key)
                async for event in self._kube.watch(kind.path(), version):
                    if event["type"] == "BOOKMARK":
                        continue
                    key = event["object"]["metadata"][identifier]
                    known[key] = event["object"]
                    if event["type"] == "DELETED":
                        del known[key]
                    queue.add(key)
            except KubeError as error:
                log.warning("%s", error)
                await asyncio.sleep(0.5)

    def _live_node(self, name: str) -> Body | None:
        node = self._nodes.get(name)
        simulated = node and _SIMULATED in (node["metadata"].get("labels") or {})
        return node if node and simulated and instruction(node, "lost").lower() != "true" else None

    async def _sync_node(self, name: str) -> bool:
        if (node := self._live_node(name)) is None:
            self._awake.discard(name)
            return False
        self._node_queue.add_after(name, _RENEW_EVERY)
        await self._renew_lease(name)
        if not is_true(conditions_of(node).get("Ready")):
            await self._kube.patch(NODE.path(name=name) + "/status", {"status": _node_status(node)})
        if name not in self._awake:
            self._awake.add(name)
            for uid in self._pods:  # to do what was missed while the Node was lost
                self._pod_queue.add(uid)
        return True

    async def _renew_lease(self, name: str) -> None:
        renewed = format_time(time.time(), "microseconds")
        spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renewed}
        if not await self._kube.patch(LEASE.path("kube-node-lease", name), {"spec": spec}):
            lease = LEASE.body({"name": name}, spec=spec)
            await self._kube.create(LEASE.path("kube-node-lease"), lease)

    async def _sync_pod(self, uid: str) -> bool:
        if (pod := self._pods.get(uid)) is None or _is_vanishing(pod):
            self._runs.pop(uid, None)
            return False
        if (node := self._live_node(name := pod["spec"].get("nodeName", ""))) is None:
            self._awake.discard(name)  # the Node may be back before its own key is looked at
            return False
        if uid not in self._runs:
            self._runs[uid] = _Run(next(self._serials))
        run, metadata, host_ip = self._runs[uid], pod["metadata"], _host_ip(node)
        if metadata.get("deletionTimestamp") and run.stopping is None:
            run.stopping = now()
        started = self._has_passed(uid, run.began + start_delay(pod))
        stopped = run.stopping is not None and self._has_passed(uid, run.stopping + stop_delay(pod))
        ips = [host_ip] if pod["spec"].get("hostNetwork") else _pod_ips(pod, run.serial)
        moment = format_time(time.time())
        status = pod_status(pod, ips, host_ip, moment, started=started, stopped=stopped)
        path = POD.path(metadata["namespace"], metadata["name"])
        if status != pod["status"]:
            version = {"resourceVersion": metadata["resourceVersion"]}
            await self._kube.patch(path + "/status", {"metadata": version, "status": status})
        if stopped and metadata.get("deletionGracePeriodSeconds"):
            await self._kube.delete(path, gracePeriodSeconds=0, preconditions={"uid": uid})
        return False

    def _has_passed(self, uid: str, moment: float) -> bool:
        if moment > now():
            self._pod_queue.add_after(uid, moment - now())
        return moment <= now()


def _ignoring_conflicts(sync: Callable[[str], Awaitable[bool]]) -> Callable[[str], Awaitable[bool]]:
    async def attempt(key: str) -> bool:
        try:
            return await sync(key)
        except KubeError as error:
            if error.status != 409:  # the change that got there first queues the key again
                raise
            return False

    return attempt


def _is_vanishing(pod: Body) -> bool:
    """Whether a pod only awaits its removal, and so must not be written to.

    The API server takes a write to such a pod as its cue to delete it. It does so by name, which by
    then can be a successor's.
    """
    metadata = pod["metadata"]
    return metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")


def _pod_ips(pod: Body, serial: int) -> list[str]:
    requests = (request.strip() for request in (instruction(pod, "ips") or "IPv4").split(","))
    return [
        str(ipaddress.ip_address(_POOLS[request.lower()]) + serial)
        if request.lower() in _POOLS
        else request
        for request in requests
    ]


def _host_ip(node: Body) -> str:
    name = node["metadata"]["name"]
    return f"192.0.2.{list(ZONES).index(name) + 1 if name in ZONES else 100}"


def _new_node(name: str, zone: str) -> Body:
    labels = {
        _SIMULATED: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": REGION + zone,
    }
    return NODE.body({"name": name, "labels": labels})


def _node_status(node: Body) -> Body:
    moment = format_time(time.time())
    times = {"lastHeartbeatTime": moment, "lastTransitionTime": moment}
    return {
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "nodeInfo": {"kubeletVersion": "simulated"},
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", **times}],
    }


async def _main() -> None:
    logs.configure("info", "text")
    async with Kube.connect() as kube:
        await Kubelet(kube, int(sys.argv[1])).run()


if __name__ == "__main__":
    asyncio.run(_main())
