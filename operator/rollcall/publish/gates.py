"""Opens a pod's readiness gates once Cloud Map has it, and until then says what they wait for."""

import time
from dataclasses import dataclass

from rollcall.catalog.store import Catalog
from rollcall.clients.aws import AWS_REASONS
from rollcall.clients.kube import Kube
from rollcall.model import gates
from rollcall.model.bodies import Body
from rollcall.model.pods import GATE, Pod
from rollcall.model.problems import Problem
from rollcall.model.sources import APP_MESH, SourceKey
from rollcall.publish.cloudmap.statuses import SourceStatuses
from rollcall.publish.conditions import PASSING_REASONS
from rollcall.runtime import metrics
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.pacing import now
from rollcall.runtime.queue import WorkQueue

_NO_SOURCE = Problem(
    "NoSource",
    "Waiting for a VirtualNode or an annotated Service to select this pod for Cloud Map. "
    "Apply one, or remove the readiness gate.",
)
_NOT_SELECTED = Problem(
    "NotSelected", "Opened because it was injected, and nothing puts this pod in Cloud Map."
)
# A source that is applied along with its workload can be heard of after the pods.
_SOURCE_WAIT = 3.0


@dataclass(slots=True)
class _FaultTimer:
    """Adds up the time for which an AWS fault was all that kept a pod's gates shut."""

    total: float = 0.0
    running_since: float | None = None

    def update(self, *, running: bool) -> float:
        if self.running_since is not None:
            self.total += now() - self.running_since
        self.running_since = now() if running else None
        return self.total


class GatePublisher:
    def __init__(
        self, catalog: Catalog, statuses: SourceStatuses, kube: Kube, timeout: float
    ) -> None:
        self._catalog = catalog
        self._statuses = statuses
        self._kube = kube
        self._timeout = timeout
        self._queue = WorkQueue("gates", self._reconcile, workers=16, min_interval=0.2)
        self._waiting: dict[str, _FaultTimer] = {}  # by pod UID
        self._unselected_since: dict[str, float] = {}  # for those with an injected gate
        self._left_alone: set[str] = set()  # those among them that wait on App Mesh's controller
        self._put_off: MultiMap[SourceKey, str] = MultiMap()  # until the source's status is current

    async def run(self) -> None:
        for pod in self._catalog.pods.values():
            self._on_pod(pod)
        with (
            self._catalog.pod_changed.subscribed(self._on_pod),
            self._catalog.member_changed.subscribed(lambda change: self._add(change[1].uid)),
            self._catalog.redefined.subscribed(self._on_source),
            self._statuses.changed.subscribed(self._on_status),
            self._statuses.gate_changed.subscribed(self._add),
        ):
            try:
                await self._queue.run()
            finally:
                metrics.GATES_WAITING.set(0)

    def _on_pod(self, pod: Pod) -> None:
        if pod.uid in self._catalog.pods and gates.is_waiting(pod):
            self._waiting.setdefault(pod.uid, _FaultTimer())
            self._queue.add(pod.uid)
        else:
            self._waiting.pop(pod.uid, None)
            self._unselected_since.pop(pod.uid, None)
            self._count(pod.uid, left_alone=False)

    def _on_source(self, key: SourceKey) -> None:
        if entry := self._catalog.entries.get(key):
            for uid in entry.members:
                self._add(uid)

    def _on_status(self, key: SourceKey) -> None:
        for uid in list(self._put_off[key]):
            self._put_off.discard(key, uid)
            self._add(uid)

    def _add(self, uid: str) -> None:
        if uid in self._waiting:
            self._queue.add(uid)

    def _count(self, uid: str, *, left_alone: bool) -> None:
        if left_alone:
            self._left_alone.add(uid)
        else:
            self._left_alone.discard(uid)
        metrics.GATES_WAITING.set(len(self._waiting) - len(self._left_alone))

    async def _reconcile(self, uid: str) -> bool:
        if uid not in self._waiting:
            return False
        pod = self._catalog.pods[uid]
        sources = [self._catalog.entries[key].source for key in self._catalog.selected_by(pod)]
        keys = sorted(source.key for source in sources if not source.paused)
        if outdated := [key for key in keys if not self._statuses.is_current(key)]:
            self._put_off.add(outdated[0], uid)
            return False
        results = [each for key in keys for each in self._statuses.gate_status(key, pod)]
        own_gate = tuple(each for each in pod.closed_gates if each[0] == GATE)
        if pod.gate_injected and own_gate and not results:
            return await self._let_through(pod._replace(closed_gates=own_gate))
        self._unselected_since.pop(uid, None)
        paused = any(source.paused and source.cloud_map for source in sources)
        if paused or not (results or self._catalog.is_serving(APP_MESH)):
            # App Mesh's gate is its controller's to write.
            pod = pod._replace(closed_gates=own_gate)
        left_alone = not pod.closed_gates or (paused and not keys)
        self._count(uid, left_alone=left_alone)
        if left_alone or (patch := self._decide(pod, results or [_NO_SOURCE])) is None:
            return False
        await self._kube.patch(gates.path(pod), patch, "strategic-merge-patch")
        return True

    async def _let_through(self, pod: Pod) -> bool:
        remaining = self._unselected_since.setdefault(pod.uid, now()) + _SOURCE_WAIT - now()
        if remaining > 0:
            self._queue.add_after(pod.uid, max(remaining, 0.001))
            return False
        patch = gates.opening(pod, _NOT_SELECTED, time.time())
        await self._kube.patch(gates.path(pod), patch, "strategic-merge-patch")
        return True

    def _decide(self, pod: Pod, results: list[Problem]) -> Body | None:
        unmet = [each for each in results if each.reason != "Registered"]
        if self._has_timed_out(pod, unmet):
            fault = next(each for each in unmet if each.reason in AWS_REASONS)
            why = Problem("TimedOut", f"Opened by --gate-timeout. {fault.message}")
            return gates.opening(pod, why, time.time())
        if unmet:
            return gates.explaining(pod, unmet[0], time.time())
        return gates.opening(pod, results[0], time.time())

    def _has_timed_out(self, pod: Pod, unmet: list[Problem]) -> bool:
        """Only an AWS fault counts. After a mistake of the user's, the rollout is right to stop."""
        lasting = {each.reason for each in unmet} - PASSING_REASONS
        aws_is_to_blame = bool(lasting) and lasting <= AWS_REASONS
        remaining = self._timeout - self._waiting[pod.uid].update(running=aws_is_to_blame)
        if not (self._timeout and aws_is_to_blame):
            return False
        if remaining > 0:
            self._queue.add_after(pod.uid, max(remaining, 0.001))
        return remaining <= 0
