"""Follows each change to a source until Cloud Map has confirmed the instances that it touched."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Entry
from rollcall.catalog.triggers import Change, TriggerTracker
from rollcall.model.members import Member
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.progress import measure
from rollcall.publish.cloudmap.registry import Registry
from rollcall.publish.latency import Latency


@dataclass
class _Trail:
    unplanned: Change | None = None
    under_way: list[tuple[Change, set[str]]] = field(default_factory=list)
    """Each with the IDs of the instances that it still waits for."""
    flips: dict[str, tuple[bool, float | None]] = field(default_factory=dict)
    """By pod UID: whether it is registrable, and since when."""

    def flip_times(self, members: Iterable[Member]) -> dict[str, float]:
        """A condition that changes without changing `registrable`, as when our own gate opens, is
        no trigger."""
        before, self.flips, times = self.flips, {}, {}
        for member in members:
            was, since = before.get(member.pod.uid, (False, None))
            since = since if was == member.registrable else member.registrable_changed
            self.flips[member.pod.uid] = member.registrable, since
            if since is not None:
                times[member.pod.name] = since
        return times


class Confirmations:
    def __init__(self, statuses: StatusStore) -> None:
        self._statuses = statuses
        self._tracker = TriggerTracker()
        self._latency = Latency("cloud-map")
        self._trails: dict[SourceKey, _Trail] = {}

    def expect(self, key: SourceKey, change: Change) -> None:
        trail = self._trails.setdefault(key, _Trail())
        trail.unplanned = change.merge(trail.unplanned or Change())

    def forget(self, key: SourceKey) -> None:
        self._tracker.forget(key)
        if self._trails.pop(key, None):
            self._statuses.confirmed.emit((key, None))

    def check(self, entry: Entry, registry: Registry) -> None:
        key = entry.source.key
        trail = self._trails[key]
        if trail.unplanned:
            self._follow(entry, registry, trail, trail.unplanned)
        for change, waiting in trail.under_way:
            waiting -= {instance_id for instance_id in waiting if registry.is_final(instance_id)}
            if not waiting:
                self._latency.published(change)
                self._statuses.confirmed.emit((key, change.trigger))
        trail.under_way = [(change, waiting) for change, waiting in trail.under_way if waiting]

    def _follow(self, entry: Entry, registry: Registry, trail: _Trail, change: Change) -> None:
        source, trail.unplanned = entry.source, None
        times = trail.flip_times(entry.members.values())
        trigger = self._tracker.observe(source.key, source.created, times)
        progress = measure(source.key, registry)
        touched = {*progress.pending, *progress.held}.difference(*(w for _, w in trail.under_way))
        if touched:
            trail.under_way.append((change.merge(Change(trigger)), touched))
