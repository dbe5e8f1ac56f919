"""Follows each change to a source until Cloud Map has confirmed the instances that it touched."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Entry
from rollcall.catalog.triggers import Change, TriggerTracker
from rollcall.model.members import Member
from rollcall.model.pods import Pod
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.progress import InstanceStatus
from rollcall.publish.latency import Latency


@dataclass(slots=True)
class _UnderWay:
    change: Change
    instances: int
    """How many it still waits for."""


@dataclass(slots=True)
class _SourceChanges:
    unplanned: Change | None = None
    pods: dict[str, str] | None = None
    """The names, by UID, of the pods that `unplanned` is about. None if it may be about any."""
    under_way: dict[str, _UnderWay] = field(default_factory=dict)
    """By the ID of each instance that a change waits for."""
    flips: dict[str, tuple[bool, float | None]] = field(default_factory=dict)
    """By pod UID: whether it is registrable, and since when."""

    def flip_times(self, members: Iterable[Member]) -> dict[str, float]:
        """When each pod last became registrable or stopped being so, by the pod's name.

        A condition that changes without changing `registrable`, as when our own gate opens, is no
        trigger.
        """
        times = {}
        for member in members:
            was, since = self.flips.get(member.pod.uid, (False, None))
            since = since if was == member.registrable else member.registrable_changed
            self.flips[member.pod.uid] = member.registrable, since
            if since is not None:
                times[member.pod.name] = since
        return times


class Confirmations:
    """Measures how long changes take, and announces their trigger times."""

    def __init__(self, statuses: StatusStore) -> None:
        self._statuses = statuses
        self._tracker = TriggerTracker()
        self._latency = Latency("cloud-map")
        self._sources: dict[SourceKey, _SourceChanges] = {}

    def expect(self, key: SourceKey, change: Change, pod: Pod | None = None) -> None:
        """Begin to follow a change to one of a source's pods, or with none, to the source."""
        changes = self._sources.setdefault(key, _SourceChanges())
        changes.unplanned = change.merge(changes.unplanned or Change())
        if pod and changes.pods is not None:
            changes.pods[pod.uid] = pod.name
        else:
            changes.pods = None

    def forget(self, key: SourceKey) -> None:
        self._tracker.forget(key)
        if self._sources.pop(key, None):
            self._statuses.confirmed.emit((key, None))

    def check(
        self, entry: Entry, instances: Mapping[str, InstanceStatus], *, complete: bool
    ) -> None:
        """Take in the statuses of some of a source's instances, or of all."""
        key = entry.source.key
        if (changes := self._sources.get(key)) is None:
            return
        unconfirmed = {i for i, status in instances.items() if status.unconfirmed}
        if changes.unplanned:
            change = changes.unplanned.merge(Change(self._trigger(entry, changes)))
            changes.unplanned, changes.pods = None, {}
            touched = [i for i in unconfirmed if i not in changes.under_way]
            changes.under_way.update(dict.fromkeys(touched, _UnderWay(change, len(touched))))
        for instance_id in list(changes.under_way if complete else instances):
            if instance_id not in unconfirmed and instance_id in changes.under_way:
                self._confirm(key, changes.under_way.pop(instance_id))

    def _confirm(self, key: SourceKey, under_way: _UnderWay) -> None:
        under_way.instances -= 1
        if not under_way.instances:
            self._latency.published(under_way.change)
            self._statuses.confirmed.emit((key, under_way.change.trigger))

    def _trigger(self, entry: Entry, changes: _SourceChanges) -> float | None:
        source, members, pods = entry.source, entry.members, changes.pods
        for uid in [uid for uid in (changes.flips if pods is None else pods) if uid not in members]:
            changes.flips.pop(uid, None)
        if pods is None:
            times = changes.flip_times(members.values())
            return self._tracker.observe(source.key, source.created, times)
        times = changes.flip_times(members[uid] for uid in pods if uid in members)
        return self._tracker.observe_some(source.key, pods.values(), times)
