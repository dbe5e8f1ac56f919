"""One peer's exports, which stand for only as long as it keeps saying so. No I/O."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal

from rollcall.catalog.clusterset import ClusterSet
from rollcall.model.exports import Export
from rollcall.model.problems import RollcallError
from rollcall.model.sources import SourceKey
from rollcall.remote.messages import Message, Origin, Received, Refusal, applied, summary_of
from rollcall.runtime.pacing import now
from rollcall.wire.peering_pb2 import Heartbeat

log = logging.getLogger(__name__)

PeerState = Literal["Unknown", "Live", "Stale", "Draining", "Expired"]


class PeerLease:
    """Applies a peer's messages to the cluster set, and withdraws them when they stop."""

    def __init__(self, origin: Origin, duration: float, cluster_set: ClusterSet) -> None:
        self.state: PeerState = "Unknown"
        self.published: Mapping[SourceKey, Export] = {}
        self.refusals: Mapping[SourceKey, Sequence[Refusal]] = {}
        """What would be published too, if it had no fault."""
        self._origin = origin
        self._duration = duration
        self._cluster_set = cluster_set
        self._began = self._renewed = now()
        self._last = Heartbeat()
        self._received = Received()  # as of `_last`, even once withdrawn

    @property
    def remaining(self) -> float:
        return max(self._renewed + self._duration - now(), 0)

    def apply(self, message: Message, *, whole: bool) -> None:
        """Apply one message, and renew the lease.

        `whole` is for the first message of a stream. Raises RollcallError, having changed nothing.
        """
        beat, last = message.heartbeat, self._last
        self._check_sender(beat)
        continued = beat.session == last.session
        if beat.view == Heartbeat.TOO_STALE or (continued and beat.sequence <= last.sequence):
            return
        received = applied(message, self._received, self._origin, whole=whole or not continued)
        current = beat.view == Heartbeat.CURRENT
        # What another replica has told us is likely to be newer than a stale one's view.
        if current or continued or not self._is_held():
            self._last, self._received = beat, received
        self._renewed = now()
        if beat.draining or self._last.draining:
            self._publish("Draining")
        elif current:
            self._publish("Live")
        # And so is what was published before this process started.
        elif self.state != "Unknown" or now() - self._began >= self._duration:
            self._publish("Stale")

    def expire(self) -> None:
        self._publish("Expired")

    def _is_held(self) -> bool:
        return self.state not in ("Unknown", "Expired")

    def _check_sender(self, beat: Heartbeat) -> None:
        name = self._origin.cluster
        if beat.cluster != name:
            cause = f"Its --cluster-name is {beat.cluster[:100]!r}, and --peer calls it {name}."
            raise RollcallError("WrongCluster", cause)
        if self._is_held() and beat.cluster_uid != self._last.cluster_uid:
            raise RollcallError("WrongCluster", f"A second cluster answers to the name {name}.")

    def _set_refusals(self, new: Mapping[SourceKey, Sequence[Refusal]]) -> None:
        if new == self.refusals:
            return
        news = [r for key, each in new.items() for r in each if r not in self.refusals.get(key, ())]
        if news:
            log.warning("The peer %s: %s", self._origin.cluster, summary_of(news))
        self.refusals = new
        problems = {key: each[0].problem for key, each in new.items()}
        self._cluster_set.set_refused(self._origin.cluster, problems)

    def _publish(self, state: PeerState) -> None:
        if state != self.state:  # that, and no pod's change, is why its endpoints now come or go
            untimed = {
                key: each._replace(trigger=None) for key, each in self._received.exports.items()
            }
            self._received = self._received._replace(exports=untimed)
        old, new = self.published, {} if state == "Expired" else self._received.exports
        # A draining peer's contracts stay, or clusters would differ on who owns a name.
        if state == "Draining":
            new = {key: export._replace(backends=()) for key, export in new.items()}
        changed = {key: new.get(key) for key in {*old, *new} if old.get(key) is not new.get(key)}
        self.published = new
        self._set_refusals({} if state in ("Expired", "Draining") else self._received.refusals)
        self._cluster_set.update(
            self._origin.cluster,
            changed,
            unusable=self._received.offered.keys() - self._received.exports.keys(),
            is_complete=state in ("Live", "Draining") and self._last.view == Heartbeat.CURRENT,
        )
        if state != self.state:
            level = logging.WARNING if state in ("Stale", "Expired") else logging.INFO
            log.log(level, "The peer %s is %s.", self._origin.cluster, state.lower())
            self.state = state
