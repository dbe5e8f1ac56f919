"""Which displaced instances stay for now: make before break, and protection. No I/O.

An instance is *displaced* when its pod is still registrable, but its source no longer wants it in
the service. One that stays goes on following its pod, so a dead or unready pod is never held.
"""

import enum
from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.actions import Step
from rollcall.publish.cloudmap.attributes import full_name, pod_of, stands_for
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.desired import DesiredService, UnwantedPod
from rollcall.publish.cloudmap.state import InstanceState, ServiceState
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.sorted_list import SortedList


class _Part(enum.Enum):
    """The part that an instance plays in those rules."""

    HEALTHY = enum.auto()
    """It is confirmed, gets traffic, and is not displaced."""
    ARRIVING = enum.auto()
    """Its registration is under way, or is being retried for a cause that will pass."""
    REFUSED = enum.auto()
    """Its registration waits for room in a quota."""
    UNSUITABLE = enum.auto()
    """It is a machine or a load balancer that the service cannot hold, which is a mistake."""
    DISPLACED = enum.auto()
    DEPARTING = enum.auto()
    """It is displaced, and its deregistration has been sent."""


class _Casting(NamedTuple):
    part: _Part | None
    sources: tuple[SourceKey, ...] = ()
    pod: UnwantedPod | None = None
    follows: str = ""
    """The NAMESPACE/NAME of an unwanted instance's pod, which no source reports changes to."""


_Rank = tuple[bool, str]
"""Whether an instance may be gone already, and its ID. The lowest stay the longest."""


@dataclass
class _Displaced:
    """One source's displaced instances. Each that is kept ranks before each that is not."""

    kept: SortedList[_Rank] = field(default_factory=SortedList)
    going: SortedList[_Rank] = field(default_factory=SortedList)

    def __len__(self) -> int:
        return len(self.kept) + len(self.going)

    def add(self, rank: _Rank) -> None:
        ranks = self.kept if self.kept and rank < self.kept[-1] else self.going
        ranks.add(rank)

    def discard(self, instance_id: str) -> None:
        for ranks in (self.kept, self.going):
            ranks.discard((False, instance_id))
            ranks.discard((True, instance_id))

    def keep(self, count: int) -> list[str]:
        """Keep this many, and return the IDs of those for which that is a change."""
        if count < len(self.kept):
            moved = self.kept[count:]
            self.going[:0] = moved
            del self.kept[count:]
        else:
            moved = self.going[: count - len(self.kept)]
            self.kept += moved
            del self.going[: len(moved)]
        return [instance_id for _, instance_id in moved]


class Displacements:
    """One service's, kept up to date one instance at a time. It lasts as long as its schedule."""

    def __init__(self) -> None:
        self.protected: dict[SourceKey, int] = {}
        """For each source that has displaced instances, how many only protection keeps."""
        self._protecting: set[SourceKey] = set()  # even while successors are arriving
        self._castings: dict[str, _Casting] = {}
        self._counts: Counter[tuple[_Part | None, SourceKey | None]] = Counter()
        self._displaced: dict[SourceKey, _Displaced] = {}
        self._followed: MultiMap[str, str] = MultiMap()  # instance IDs by their pods' names

    def pod_of(self, instance_id: str) -> UnwantedPod | None:
        casting = self._castings.get(instance_id)
        return casting.pod if casting else None

    def followed_by(self, instance_id: str) -> str:
        casting = self._castings.get(instance_id)
        return casting.follows if casting else ""

    def instances_of(self, pods: Iterable[str]) -> set[str]:
        return {instance_id for name in pods for instance_id in self._followed[name]}

    def is_kept(self, instance_id: str) -> bool:
        casting = self._castings.get(instance_id)
        if casting is None or casting.part is not _Part.DISPLACED:
            return False
        kept = self._displaced[casting.sources[0]].kept
        return kept.has((False, instance_id)) or kept.has((True, instance_id))

    def kept_by_protection(self) -> set[str]:
        return {each for key in self._protecting for _, each in self._displaced[key].kept}

    def has_any(self, key: SourceKey) -> bool:
        """Whether a source has displaced instances, counting those that are on their way out."""
        return bool(self._counts[_Part.DISPLACED, key] or self._counts[_Part.DEPARTING, key])

    def note(
        self,
        instance_id: str,
        step: Step | None,
        desired: DesiredService,
        state: ServiceState,
        now: float,
    ) -> None:
        """Take in an instance, with the step that it needs when it is taken alone."""
        if before := self._castings.pop(instance_id, None):
            self._count(before, -1)
            self._followed.discard(before.follows, instance_id)
            if before.part is _Part.DISPLACED:
                self._displaced[before.sources[0]].discard(instance_id)
        if (casting := _casting(instance_id, step, desired, state, now)) is None:
            return
        self._castings[instance_id] = casting
        self._count(casting, +1)
        if casting.follows:
            self._followed.add(casting.follows, instance_id)
        if casting.part is _Part.DISPLACED:
            rank = state.instance(instance_id).uncertain is not None, instance_id
            self._displaced.setdefault(casting.sources[0], _Displaced()).add(rank)

    def decide(self, desired: DesiredService, releasing: Set[SourceKey]) -> list[str]:
        """Settle which stay, and return the IDs of those for which that has changed."""
        self._displaced = {key: each for key, each in self._displaced.items() if each}
        self.protected, self._protecting, changed = {}, set(), []
        for key, displaced in self._displaced.items():
            source, count = desired.sources[key], len(displaced)
            is_last_resort = not self._counts[_Part.HEALTHY, None] and key not in releasing
            protects = is_last_resort and source.protected
            is_stuck = source.role <= Role.FROZEN and desired.problem is not None
            is_in_doubt = source.awaits_crd or is_stuck or self._counts[_Part.UNSUITABLE, key]
            if protects or (is_last_resort and is_in_doubt):
                kept = max(count - self._must_give_way(key), 1)
            else:
                kept = self._awaiting_successors(source)
            changed += displaced.keep(kept)
            is_replacing = self._counts[_Part.ARRIVING, key] > 0
            self.protected[key] = kept if protects and not is_replacing else 0
            if protects:
                self._protecting.add(key)
        return changed

    def _awaiting_successors(self, source: BoundSource) -> int:
        """How many of a source's stay because registrations that will replace them are coming."""
        key = source.key
        coming = self._counts[_Part.ARRIVING, key] + self._counts[_Part.REFUSED, key]
        return min(len(self._displaced[key]) - self._must_give_way(key), coming)

    def _must_give_way(self, key: SourceKey) -> bool:
        """At a quota, one instance must go before the next can come."""
        is_moving = self._counts[_Part.ARRIVING, key] or self._counts[_Part.DEPARTING, key]
        return bool(self._counts[_Part.REFUSED, key] and not is_moving)

    def _count(self, casting: _Casting, sign: int) -> None:
        for source in casting.sources or [None]:
            self._counts[casting.part, source] += sign


_HEALTHY = _Casting(_Part.HEALTHY)


def _casting(
    instance_id: str, step: Step | None, desired: DesiredService, state: ServiceState, now: float
) -> _Casting | None:
    instance = state.instance(instance_id)
    if instance.is_foreign or not state.is_listed:
        return None
    if step and isinstance(step.action, actions.Deregister):
        return _unwanted(instance, desired.unwanted_pod(instance_id, instance, now), now)
    every = desired.instances.get(instance_id, ())
    wanted = [each for each in every if each.member.registrable]
    found = instance.observed
    # With nothing desired and no removal planned, its owner is not ours to speak for.
    stays = found and (not every or any(stands_for(found.attributes, e.member.pod) for e in wanted))
    if stays and _is_healthy(instance, state):
        return _HEALTHY
    if unsuitable := {e.source.key for e in wanted if e.problem and e.source.addresses}:
        return _Casting(_Part.UNSUITABLE, tuple(unsuitable))
    sources = tuple({each.source.key for each in wanted if each.description})
    retry = instance.retry
    if not sources or (retry and retry.is_lasting):
        return None
    refused = retry and retry.awaits_room and not instance.operation
    return _Casting(_Part.REFUSED if refused else _Part.ARRIVING, sources)


def _unwanted(instance: InstanceState, pod: UnwantedPod | None, now: float) -> _Casting:
    found = instance.presumed
    name = full_name(pod.member.pod) if pod else pod_of(found.attributes) if found else ""
    if pod is None or not (pod.member.registrable or pod.is_held(now)):
        return _Casting(None, follows=name)
    is_sent = isinstance(instance.operation, actions.Deregister)
    return _Casting(_Part.DEPARTING if is_sent else _Part.DISPLACED, (pod.owner,), pod, name)


def _is_healthy(instance: InstanceState, state: ServiceState) -> bool:
    if instance.uncertain or isinstance(instance.operation, actions.Deregister):
        return False
    if not (state.service and state.service.custom_health):
        return True
    # If health cannot be read, what Cloud Map was told has to do.
    shown = instance.health or state.health_problem is not None
    return shown and instance.expected_health is True
