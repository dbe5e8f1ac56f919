"""Trigger times: when the change happened that an output is about to publish."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from rollcall.catalog.store import Catalog
from rollcall.model.members import Member
from rollcall.model.pods import Pod
from rollcall.model.sources import SourceKey


class TriggerTracker:
    """Works out `endpoints.kubernetes.io/last-change-trigger-time` by Kubernetes' rules."""

    def __init__(self) -> None:
        self._seen: dict[SourceKey, tuple[float, dict[str, float]]] = {}

    def observe(self, key: SourceKey, created: float, pods: Mapping[str, float]) -> float | None:
        """Return the earliest time that is new since the last call. `pods` is by pod name."""
        before = self._seen.get(key)
        self._seen[key] = created, dict(pods)
        if before is None:
            return created
        was_created, old = before
        new = _newer(pods, old)
        return min([*new, created] if created > was_created else new, default=None)

    def observe_some(
        self, key: SourceKey, names: Iterable[str], pods: Mapping[str, float]
    ) -> float | None:
        """Do as `observe` does, when only the pods with these names have changed."""
        _, known = self._seen[key]
        old = {name: known.pop(name) for name in names if name in known}
        known.update(pods)
        return min(_newer(pods, old), default=None)

    def forget(self, key: SourceKey) -> None:
        self._seen.pop(key, None)


def _newer(pods: Mapping[str, float], old: Mapping[str, float]) -> list[float]:
    return [moment for name, moment in pods.items() if name not in old or moment > old[name]]


def ready_times(members: Iterable[Member]) -> dict[str, float]:
    return {m.pod.name: m.pod.ready_changed for m in members if m.pod.ready_changed is not None}


class Change(NamedTuple):
    """A change on its way to an output. Either time may be unknown."""

    trigger: float | None = None
    """On the cluster's wall clocks, to the second."""
    received: float | None = None
    """When we heard of it, on our monotonic clock."""

    @classmethod
    def heard_now(cls) -> Self:
        return cls(received=time.monotonic())

    def merge(self, other: "Change") -> "Change":
        """Combine two changes into a batch, which is as old as the older one."""
        pairs = zip(self, other, strict=True)
        return Change(*(min((t for t in pair if t is not None), default=None) for pair in pairs))


class MemberTriggers:
    """Keeps the trigger time of the last change to a source's backends, once it is asked about."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tracker = TriggerTracker()
        self._changed: dict[SourceKey, dict[str, str]] = {}  # pods' names by UID
        self._last: dict[SourceKey, tuple[object, float | None]] = {}
        catalog.member_changed.subscribe(self._on_member)

    def of(self, key: SourceKey, backends: object) -> float | None:
        """`backends` are those that the source has now."""
        members, trigger = self._catalog.entries[key].members, None
        if (pods := self._changed.get(key)) is None:
            self._tracker.observe(key, 0, ready_times(members.values()))
        else:
            present = ready_times(filter(None, map(members.get, pods)))
            trigger = self._tracker.observe_some(key, pods.values(), present)
        self._changed[key] = {}
        if key not in self._last or self._last[key][0] is not backends:
            self._last[key] = backends, trigger
        return self._last[key][1]

    def forget(self, key: SourceKey) -> None:
        self._tracker.forget(key)
        self._changed.pop(key, None)
        self._last.pop(key, None)

    def _on_member(self, change: tuple[SourceKey, Pod]) -> None:
        key, pod = change
        if key in self._changed:
            self._changed[key][pod.uid] = pod.name
