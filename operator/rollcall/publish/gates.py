"""Opens a pod's readiness gates once Cloud Map has it, and until then says what they wait for."""

import time

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.clients.aws import AWS_REASONS
from rollcall.clients.kube import Kube
from rollcall.model import gates
from rollcall.model.bodies import Body
from rollcall.model.pods import GATE, Pod
from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey
from rollcall.publish.conditions import PASSING_REASONS
from rollcall.runtime import metrics
from rollcall.runtime.queue import WorkQueue

_NO_SOURCE = Problem(
    "NoSource",
    "Waiting for a VirtualNode or an annotated Service to select this pod for Cloud Map. "
    "Apply one, or remove the readiness gate.",
)


class GatePublisher:
    def __init__(self, catalog: Catalog, statuses: StatusStore, kube: Kube, timeout: float) -> None:
        self._catalog = catalog
        self._statuses = statuses
        self._kube = kube
        self._timeout = timeout
        self._queue = WorkQueue("gates", self._reconcile, workers=16, min_interval=0.2)
        self._waiting: set[str] = set()

    async def run(self) -> None:
        for pod in self._catalog.pods.values():
            self._on_pod(pod)
        with (
            self._catalog.pod_changed.subscribed(self._on_pod),
            self._catalog.entry_changed.subscribed(self._on_source),
            self._statuses.changed.subscribed(self._on_source),
        ):
            try:
                await self._queue.run()
            finally:
                metrics.GATES_WAITING.set(0)

    def _on_pod(self, pod: Pod) -> None:
        self._waiting.discard(pod.uid)
        if pod.uid in self._catalog.pods and gates.is_waiting(pod):
            self._waiting.add(pod.uid)
            self._queue.add(pod.uid)
        metrics.GATES_WAITING.set(len(self._waiting))

    def _on_source(self, key: SourceKey) -> None:
        if entry := self._catalog.entries.get(key):
            for uid in entry.members.keys() & self._waiting:
                self._queue.add(uid)

    async def _reconcile(self, uid: str) -> bool:
        if uid not in self._waiting:
            return False
        pod = self._catalog.pods[uid]
        keys = sorted(self._catalog.selected_by(pod))
        sources = [self._catalog.entries[key].source for key in keys]
        keys = [source.key for source in sources if not source.paused]
        if any(source.paused and source.cloud_map for source in sources):
            # App Mesh's gate is still its controller's to open.
            pod = pod._replace(closed_gates=tuple(g for g in pod.closed_gates if g[0] == GATE))
            if not (pod.closed_gates and keys):
                return False
        if patch := self._decide(pod, keys):
            await self._kube.patch(gates.path(pod), patch, "strategic-merge-patch")
        return patch is not None

    def _decide(self, pod: Pod, keys: list[SourceKey]) -> Body | None:
        every = [each for key in keys for each in self._statuses.gate_status(key, pod)] or [
            _NO_SOURCE
        ]
        obstacles = [verdict for verdict in every if verdict.reason != "Registered"]
        if not obstacles:
            return gates.opening(pod, every[0], time.time())
        if self._has_waited_for_aws(pod, keys, obstacles):
            why = Problem("TimedOut", f"Opened by --gate-timeout. {obstacles[0].message}")
            return gates.opening(pod, why, time.time())
        return gates.explaining(pod, obstacles[0], time.time())

    def _has_waited_for_aws(
        self, pod: Pod, keys: list[SourceKey], obstacles: list[Problem]
    ) -> bool:
        """A mistake of the user's never opens a gate: the rollout is right to stop."""
        if (
            not self._timeout
            or not {each.reason for each in obstacles} <= AWS_REASONS | PASSING_REASONS
        ):
            return False
        since = self._catalog.entries[keys[0]].members[pod.uid].registrable_changed or pod.created
        remaining = since + self._timeout - time.time()
        if remaining > 0:
            self._queue.add_after(pod.uid, remaining)
        return remaining <= 0
