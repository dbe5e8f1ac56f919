"""When the pods of a lost Node may be withdrawn."""

import logging
import math

from rollcall.catalog.store import Catalog
from rollcall.model.members import Member, PodState
from rollcall.model.nodes import Node
from rollcall.runtime import metrics

log = logging.getLogger(__name__)

_FEWEST_NODES = 3
_WATCH_SKEW = 1.0  # a pod's change can be heard of before the change to its Node that caused it


class NodeLoss:
    """Holds back the withdrawal of pods whose Node is lost.

    When most Nodes go quiet, the control plane has more likely lost sight of them than they have
    died, and their pods are still serving. The node controller marks Nodes one by one, on the way
    down and on the way up. So a withdrawal waits a little for the others to follow, and for
    kubelets to report back afterwards.
    """

    def __init__(self, catalog: Catalog, threshold: float, delay: float) -> None:
        self.widespread = False
        self._catalog = catalog
        self._threshold = threshold
        self._delay = delay
        self._recovered_at = -math.inf
        self._lost_since: dict[str, tuple[Node | None, float]] = {}  # by pod UID
        metrics.WITHDRAWALS_HELD.set(0)

    def reassess(self, now: float) -> bool:
        """Count the Nodes again, and return whether `widespread` changed."""
        lost, total = len(self._catalog.unready_nodes), len(self._catalog.nodes)
        widespread = lost >= _FEWEST_NODES and lost > self._threshold * total
        if widespread == self.widespread:
            return False
        self.widespread, self._recovered_at = widespread, now
        metrics.WITHDRAWALS_HELD.set(widespread)
        effect = "are held in Cloud Map" if widespread else "will no longer be held"
        log.warning("%d of %d Nodes are not Ready: their pods %s.", lost, total, effect)
        return True

    def forget(self, uid: str) -> None:
        self._lost_since.pop(uid, None)

    def hold(self, member: Member, now: float) -> float:
        """Start a pod's hold if it has just been lost, and return when the hold ends.

        A change to its Node starts the hold again. A change to the pod, such as a label, does not.
        """
        uid, node = member.pod.uid, member.node
        if member.state is not PodState.NODE_LOST:
            if member.registrable or not member.pod.containers_ready:
                self.forget(uid)
            return -math.inf
        if self.widespread:
            return math.inf
        if uid not in self._lost_since or self._lost_since[uid][0] != node:
            self._lost_since[uid] = node, now
        confirmed = node is not None and not node.ready
        delay = self._delay if confirmed else min(self._delay, _WATCH_SKEW)
        return max(self._lost_since[uid][1] + delay, self._recovered_at + self._delay)
