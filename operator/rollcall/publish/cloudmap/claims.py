"""Which sources have business in which Cloud Map services."""

import enum
from collections.abc import Sequence, Set
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.cloudmap import Target
from rollcall.model.members import Member
from rollcall.model.problems import Problem
from rollcall.model.sources import Source, SourceKey
from rollcall.model.tenancy import AllowRule, refusal
from rollcall.runtime.multimap import MultiMap


class Standing(enum.IntEnum):
    ACTIVE = enum.auto()
    """The source names this service."""
    LEAVING = enum.auto()
    """It names another, which is not confirmed yet, so this one goes on following its pods."""
    FROZEN = enum.auto()
    """It is invalid or forbidden: it adds nothing, and loses an instance only with its pod."""


class Claim(NamedTuple):
    source: Source
    standing: Standing


class Claims:
    """A source is party to a service from naming it until nothing of its own is left there."""

    def __init__(self, catalog: Catalog, rules: Sequence[AllowRule]) -> None:
        self._catalog = catalog
        self._rules = rules
        self._parties: MultiMap[Target, SourceKey] = MultiMap()
        self._targets: MultiMap[SourceKey, Target] = MultiMap()
        # Remembered, or a hiccup in the new service would fill the old one again.
        self._left: set[tuple[SourceKey, Target]] = set()

    def parties(self, target: Target) -> Set[SourceKey]:
        return self._parties[target]

    def targets(self, key: SourceKey) -> Set[Target]:
        return self._targets[key]

    def enrol(self, key: SourceKey, target: Target) -> None:
        self._parties.add(target, key)
        self._targets.add(key, target)

    def strike(self, key: SourceKey, target: Target) -> None:
        self._parties.discard(target, key)
        self._targets.discard(key, target)
        self._left.discard((key, target))

    def update(self, key: SourceKey) -> None:
        """Take in a change to a source's spec."""
        if target := self.named(key):
            self.enrol(key, target)
            self._left.discard((key, target))
        self._left.update((key, t) for t in self._targets[key] if not self.claim(key, t))

    def hand_over(self, key: SourceKey) -> list[Target]:
        """End the source's claims on the services that it no longer names, and return those."""
        old = [t for t in self._targets[key] if t != self.named(key) and self.claim(key, t)]
        self._left.update((key, target) for target in old)
        return old

    def named(self, key: SourceKey) -> Target | None:
        """The service that the source asks for and may have."""
        source = self._live(key)
        if source and source.cloud_map and not self.obstacle(source):
            return source.cloud_map.target
        return None

    def obstacle(self, source: Source) -> Problem | None:
        if source.problem or not source.cloud_map:
            return source.problem
        return refusal(self._rules, source.key.namespace, source.cloud_map.target)

    def claim(self, key: SourceKey, target: Target) -> Claim | None:
        source = self._live(key)
        if source is None or (key, target) in self._left:
            return None
        if source.cloud_map is None:
            return Claim(source, Standing.FROZEN) if source.problem else None
        if source.problem or refusal(self._rules, key.namespace, target):
            return Claim(source, Standing.FROZEN)
        named = source.cloud_map.target == target
        return Claim(source, Standing.ACTIVE if named else Standing.LEAVING)

    def on(self, target: Target) -> list[Claim]:
        return [claim for key in self._parties[target] if (claim := self.claim(key, target))]

    def retention(self, target: Target) -> dict[SourceKey, bool]:
        """Whether each source that names the service would keep it, deleted sources included."""
        entries = (self._catalog.entries.get(key) for key in self._parties[target])
        specs = {entry.source.key: entry.source.cloud_map for entry in entries if entry}
        return {key: spec.retain for key, spec in specs.items() if spec and spec.target == target}

    def members(self, source: Source) -> list[Member]:
        if source.blind:  # any pod of its namespace may be its own
            return list(self._catalog.members_in(source.key.namespace))
        return list(self._catalog.entries[source.key].members.values())

    def _live(self, key: SourceKey) -> Source | None:
        entry = self._catalog.entries.get(key)
        return entry.source if entry and entry.source.deleted is None else None
