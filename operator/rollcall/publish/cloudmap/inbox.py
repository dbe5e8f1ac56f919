"""What has changed for each service since it was last reconciled. Noting a change queues it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.cloudmap import Target
from rollcall.model.pods import Pod
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.attributes import full_name
from rollcall.publish.cloudmap.bindings import target_to_bind
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.state import ServiceKey
from rollcall.publish.cloudmap.status import was_synced
from rollcall.publish.cloudmap.statuses import SourceStatuses
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.queue import WorkQueue


@dataclass
class Changes:
    sources: set[SourceKey] = field(default_factory=set)
    """Those that have been created, edited or deleted."""
    pods: set[str] = field(default_factory=set)
    """By UID."""
    followed: set[str] = field(default_factory=set)
    """The pods, by NAMESPACE/NAME, that the service has asked to hear of."""
    revised: set[SourceKey] = field(default_factory=set)
    """The sources whose statuses are of an old revision."""
    released: set[SourceKey] = field(default_factory=set)
    resync: bool = False
    everything: bool = False
    freed: int = 0
    """How many places our deregistrations have made in the namespace's quota."""
    urgent: bool = False


class Interest(NamedTuple):
    """Something that a service must hear of, besides its own sources and their pods."""

    what: Literal["pod", "any IP", "quota"]
    which: str = ""
    """A pod's NAMESPACE/NAME, or for quota, a Cloud Map namespace."""


class Inbox:
    def __init__(
        self,
        catalog: Catalog,
        config: ControllerConfig,
        statuses: SourceStatuses,
        queue: WorkQueue[ServiceKey],
    ) -> None:
        self._catalog = catalog
        self._config = config
        self._statuses = statuses
        self._queue = queue
        self._changes: dict[ServiceKey, Changes] = {}
        self._keys: dict[Target, ServiceKey] = {}
        self._aliases: MultiMap[ServiceKey, Target] = MultiMap()
        self._interests: dict[ServiceKey, set[Interest]] = {}
        self._interested: MultiMap[Interest, ServiceKey] = MultiMap()

    def key_of(self, target: Target) -> ServiceKey:
        return self._keys.get(target, target)

    def set_alias(self, target: Target, key: ServiceKey) -> None:
        """Send the sources that use this alias to the state with this key."""
        self._aliases.discard(self.key_of(target), target)
        self._keys[target] = key
        self._aliases.add(key, target)

    def set_interests(self, key: ServiceKey, interests: set[Interest]) -> None:
        for interest in self._interests.pop(key, ()):
            self._interested.discard(interest, key)
        for interest in interests:
            self._interested.add(interest, key)
        if interests:
            self._interests[key] = interests

    def follow(self, key: ServiceKey, pod: str) -> None:
        """Tell the service of the pod with this name too, until its interests are next set."""
        interest = Interest("pod", pod)
        self._interests.setdefault(key, set()).add(interest)
        self._interested.add(interest, key)

    def set_waits_for_quota(self, key: ServiceKey, *, waits: bool) -> None:
        interest = Interest("quota", key.namespace)
        self._interested.discard(interest, key)
        if waits:
            self._interested.add(interest, key)

    def forget(self, key: ServiceKey) -> None:
        self.set_interests(key, set())
        self.set_waits_for_quota(key, waits=False)
        for target in list(self._aliases[key]):
            self._aliases.discard(key, target)
            del self._keys[target]

    def take(self, key: ServiceKey) -> Changes:
        return self._changes.pop(key, None) or Changes()

    def note(self, key: ServiceKey, *, urgent: bool = False) -> Changes:
        """Queue a service, and return its changes for the caller to add to."""
        changes = self._changes.setdefault(key, Changes())
        changes.urgent |= urgent
        if changes.urgent:
            self._queue.add(key)
        else:
            self._queue.add_routine(key)
        return changes

    def note_source(self, source: SourceKey, *, urgent: bool = True) -> None:
        entry = self._catalog.entries.get(source)
        if entry and (target := target_to_bind(entry.source, self._config)):
            self._statuses.expect(source, self.key_of(target))
        for key in self._statuses.services_of(source):
            self.note(key, urgent=urgent).sources.add(source)

    def note_bindings(self, key: ServiceKey) -> None:
        """Have a service see whether it can drain or unbind a source."""
        self.note(key).everything = True
        self._queue.add(key)

    def note_existing_sources(self) -> None:
        """Note every source at the start of a term, first those that are likely to have changed.

        A pod that was replaced while there was no leader leaves the status looking right, so
        the rest go by how recently a pod of theirs changed.
        """
        ranked = []
        for key, entry in self._catalog.entries.items():
            target = target_to_bind(entry.source, self._config)
            if target or self._statuses.services_of(key):
                status = self._catalog.stored(entry.source).status
                quiet = target is not None and was_synced(entry, status, target)
                times = (member.registrable_changed or 0 for member in entry.members.values())
                ranked.append((quiet, -max(times, default=0), key))
        for quiet, _, key in sorted(ranked):
            self.note_source(key, urgent=not quiet)

    def note_freed(self, key: ServiceKey) -> None:
        """Give a place that a service has freed to one that waits for quota: itself, if it does.

        Otherwise they take turns, since each reconcile puts a service at the back.
        """
        waiting = self._interested[Interest("quota", key.namespace)]
        if chosen := key if key in waiting else next(iter(waiting), None):
            self.note(chosen, urgent=True).freed += 1

    @contextlib.contextmanager
    def subscribed(self) -> Iterator[None]:
        with (
            self._catalog.redefined.subscribed(self.note_source),
            self._catalog.member_changed.subscribed(self._on_member),
            self._catalog.entry_changed.subscribed(self._on_entry),
            self._catalog.pod_changed.subscribed(self._on_pod),
            self._catalog.node_changed.subscribed(self._on_node),
        ):
            yield

    def _on_member(self, change: tuple[SourceKey, Pod]) -> None:
        source, pod = change
        for key in self._statuses.services_of(source):
            self.note(key, urgent=True).pods.add(pod.uid)

    def _on_entry(self, source: SourceKey) -> None:
        """Whatever has changed, the source's statuses are now of an old revision."""
        for key in self._statuses.services_of(source):
            self.note(key).revised.add(source)
            self._queue.add(key)

    def _on_pod(self, pod: Pod) -> None:
        for key in self._interested[Interest("pod", full_name(pod))]:
            changes = self.note(key)
            changes.pods.add(pod.uid)
            changes.followed.add(full_name(pod))
            self._queue.add(key)
        if pod.ips:
            for key in self._interested[Interest("any IP")]:
                self.note(key, urgent=True).everything = True

    def _on_node(self, name: str) -> None:
        for pod in self._catalog.pods_on(name):
            self._on_pod(pod)
