"""Which sources have business in which Cloud Map services."""

import enum
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from rollcall.catalog.store import Catalog
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.members import Member
from rollcall.model.problems import Problem
from rollcall.model.sources import Source, SourceKey
from rollcall.model.tenancy import AllowRule, denied_reason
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
        self.catalog = catalog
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
        if self.is_unknown(key):
            return
        if target := self.named(key):
            self.enrol(key, target)
            self._left.discard((key, target))
        self._left.update((key, t) for t in self._targets[key] if not self.claim(key, t))

    def inherit(self, source: Source) -> None:
        """An App Mesh source may have instances from before our time, even if it is deleted."""
        if source.cloud_map and source.cloud_map.app_mesh and not source.paused:
            self.enrol(source.key, source.cloud_map.target)

    def is_allowed(self, key: SourceKey, target: Target) -> bool:
        return denied_reason(self._rules, key.namespace, target) is None

    def is_unknown(self, key: SourceKey) -> bool:
        """What the source wants is not for this process to say, so its instances must stay."""
        entry = self.catalog.entries.get(key)
        return not self.catalog.scope.covers(key) or (entry is not None and entry.source.paused)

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
        return denied_reason(self._rules, source.key.namespace, source.cloud_map.target)

    def claim(self, key: SourceKey, target: Target) -> Claim | None:
        source = self._live(key)
        if source is None or (key, target) in self._left:
            return None
        if source.cloud_map is None:
            return Claim(source, Standing.FROZEN) if source.problem else None
        if source.problem or not self.is_allowed(key, target):
            return Claim(source, Standing.FROZEN)
        named = source.cloud_map.target == target
        return Claim(source, Standing.ACTIVE if named else Standing.LEAVING)

    def on(self, spellings: Iterable[Target]) -> list[tuple[Claim, list[Member]]]:
        """Every claim on one service, with the pods that it is for."""
        claims = (self.claim(key, target) for target in spellings for key in self._parties[target])
        return [(claim, self.members(claim.source)) for claim in claims if claim]

    def naming(self, target: Target) -> dict[SourceKey, tuple[Source, CloudMapSpec]]:
        """The parties whose spec has this target, even if deleted or invalid, oldest first."""
        entries = (self.catalog.entries.get(key) for key in self._parties[target])
        sources = (entry.source for entry in entries if entry and not entry.source.paused)
        return {
            source.key: (source, source.cloud_map)
            for source in sorted(sources, key=lambda source: (source.created, source.key))
            if source.cloud_map and source.cloud_map.target == target
        }

    def specs(self, target: Target) -> list[CloudMapSpec]:
        """Those of the sources that ask for the service and may have it, the oldest first."""
        return [spec for key, (_, spec) in self.naming(target).items() if self.named(key)]

    def ttl(self, spellings: Iterable[Target]) -> int | None:
        """One answer for a service, however its sources spell it."""
        specs = (spec for target in sorted(spellings) for spec in self.specs(target))
        return next((spec.ttl for spec in specs if spec.ttl is not None), None)

    def app_mesh_sources(self, target: Target) -> list[Source]:
        return [source for source, spec in self.naming(target).values() if spec.app_mesh]

    def members(self, source: Source) -> list[Member]:
        if source.selector_invalid:  # any pod of its namespace may be its own
            return list(self.catalog.members_in(source.key.namespace, source.key.kind))
        return list(self.catalog.entries[source.key].members.values())

    def _live(self, key: SourceKey) -> Source | None:
        entry = self.catalog.entries.get(key)
        live = entry and entry.source.deleted is None and not entry.source.paused
        return entry.source if entry and live else None
