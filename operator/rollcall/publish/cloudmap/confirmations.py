"""Follows each change to a source until Cloud Map has confirmed the instances that it touched."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Entry
from rollcall.catalog.triggers import Change, TriggerTracker
from rollcall.model.members import Member
from rollcall.model.sources import SourceKey
from rollcall.publish.latency import Latency


@dataclass
class _SourceChanges:
    unplanned: Change | None = None
    under_way: list[tuple[Change, Set[str]]] = field(default_factory=list)
    """Each with the IDs of the instances that it still waits for."""
    flips: dict[str, tuple[bool, float | None]] = field(default_factory=dict)
    """By pod UID: whether it is registrable, and since when."""

    def flip_times(self, members: Iterable[Member]) -> dict[str, float]:
        """When each pod last became registrable or stopped being so, by the pod's name.

        A condition that changes without changing `registrable`, as when our own gate opens, is no
        trigger.
        """
        before, self.flips, times = self.flips, {}, {}
        for member in members:
            was, since = before.get(member.pod.uid, (False, None))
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

    def expect(self, key: SourceKey, change: Change) -> None:
        changes = self._sources.setdefault(key, _SourceChanges())
        changes.unplanned = change.merge(changes.unplanned or Change())

    def forget(self, key: SourceKey) -> None:
        self._tracker.forget(key)
        if self._sources.pop(key, None):
            self._statuses.confirmed.emit((key, None))

    def check(self, entry: Entry, unconfirmed: Set[str]) -> None:
        """Take in which of the source's instances are still to change."""
        source = entry.source
        if (changes := self._sources.get(source.key)) is None:
            return
        if change := changes.unplanned:
            changes.unplanned = None
            times = changes.flip_times(entry.members.values())
            trigger = self._tracker.observe(source.key, source.created, times)
            if touched := set(unconfirmed).difference(*(ids for _, ids in changes.under_way)):
                changes.under_way.append((change.merge(Change(trigger)), touched))
        waiting = [(change, ids & unconfirmed) for change, ids in changes.under_way]
        changes.under_way = [(change, ids) for change, ids in waiting if ids]
        for change in (change for change, ids in waiting if not ids):
            self._latency.published(change)
            self._statuses.confirmed.emit((source.key, change.trigger))
