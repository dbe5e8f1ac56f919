"""When the pods of a lost Node may be withdrawn."""

import logging
import math
from collections.abc import Iterable

from rollcall.catalog.store import Catalog
from rollcall.model.members import Member, PodState
from rollcall.model.pods import Pod
from rollcall.runtime import metrics
from rollcall.runtime.pacing import now

log = logging.getLogger(__name__)

_FEWEST_NODES = 3
_WATCH_SKEW = 1.0  # a pod's change can be heard of before the change to its Node that caused it


class NodeLoss:
    """When most Nodes go quiet, the control plane has more likely lost sight of them than they
    have died, and their pods are still serving.

    The node controller marks Nodes one by one, on the way down and on the way up. So a withdrawal
    waits a little for the others to follow, and for kubelets to report back afterwards.
    """

    def __init__(self, catalog: Catalog, threshold: float, delay: float) -> None:
        self.widespread = False
        self._catalog = catalog
        self._threshold = threshold
        self._delay = delay
        self._recovered = -math.inf
        self._stranded_since: dict[str, float] = {}
        metrics.WITHDRAWALS_HELD.set(0)

    def reassess(self) -> bool:
        """Return whether `widespread` changed."""
        lost, total = len(self._catalog.unready_nodes), len(self._catalog.nodes)
        widespread = lost >= _FEWEST_NODES and lost > self._threshold * total
        if widespread == self.widespread:
            return False
        self.widespread, self._recovered = widespread, now()
        metrics.WITHDRAWALS_HELD.set(widespread)
        verdict = "are held in Cloud Map" if widespread else "will no longer be held"
        log.warning("%d of %d Nodes are not Ready: their pods %s.", lost, total, verdict)
        return True

    def forget(self, pod: Pod) -> None:
        self._stranded_since.pop(pod.uid, None)

    def holds(self, members: Iterable[Member]) -> dict[str, float]:
        """By UID, of the pods that are held."""
        stranded = (member for member in members if member.state is PodState.NODE_LOST)
        return {member.pod.uid: hold for member in stranded if (hold := self.hold(member)) > 0}

    def hold(self, member: Member) -> float:
        """For how many more seconds a stranded pod's instance must stay."""
        if self.widespread:
            return math.inf
        since = self._stranded_since.setdefault(member.pod.uid, now())
        lost = member.node is not None and not member.node.ready
        patience = self._delay if lost else min(self._delay, _WATCH_SKEW)
        return max(since + patience, self._recovered + self._delay) - now()
