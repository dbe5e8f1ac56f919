"""The Cloud Map services in hand, each kept converging on what its claimants want."""

import asyncio
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from functools import partial

from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import Installation
from rollcall.model.aws import Service
from rollcall.model.cloudmap import Target
from rollcall.publish.cloudmap.adoption import Adoptions
from rollcall.publish.cloudmap.claims import Claims
from rollcall.publish.cloudmap.flights import Runways
from rollcall.publish.cloudmap.listing import Listing
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.plan import Desired, desire
from rollcall.publish.cloudmap.registry import Registry
from rollcall.publish.cloudmap.review import Review
from rollcall.runtime.multimap import MultiMap
from rollcall.runtime.queue import WorkQueue
from rollcall.runtime.settings import Settings


@dataclass
class Registries:
    """Keyed by ARN underneath, because two targets can be spellings of one service."""

    cloud_map: CloudMap
    claims: Claims
    node_loss: NodeLoss
    settings: Settings
    installation: Installation
    changed: Callable[[Target], None]
    _tasks: asyncio.TaskGroup = field(default_factory=asyncio.TaskGroup)
    _by_arn: dict[str, Registry] = field(default_factory=dict)
    _arns: dict[Target, str] = field(default_factory=dict)
    _targets: MultiMap[str, Target] = field(default_factory=MultiMap)
    _desired: dict[str, Desired] = field(default_factory=dict)
    _unconverged: set[str] = field(default_factory=set)
    _holding: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._queue = WorkQueue("cloud-map-instances", self._reconcile, min_interval=0.02)
        self._runways = Runways(self._tasks)

    async def run(self) -> None:
        async with self._tasks:
            await self._queue.run()

    def get(self, target: Target) -> Registry | None:
        """The target's registry, with every step that the present state needs under way."""
        if (arn := self._arns.get(target)) is None:
            return None
        self._converge(arn)
        return self._by_arn[arn]

    def listed(self, target: Target) -> Registry | None:
        """The same, but only once what the service holds is known."""
        registry = self.get(target)
        return registry if registry and registry.listing.taken and not registry.gone else None

    def spellings(self, target: Target) -> Set[Target]:
        return self._targets[self._arns.get(target, "")]

    def open(self, target: Target, service: Service) -> Registry:
        arn = self._arns[target] = service.arn
        self._targets.add(arn, target)
        if arn not in self._by_arn:
            self._by_arn[arn] = Registry(
                service,
                Listing(self.cloud_map, service, self.settings, Adoptions(self.installation)),
                Review(
                    self.cloud_map,
                    service,
                    self.settings.cloud_map_resync,
                    self._tasks,
                    partial(self._announce, arn),
                ),
                cloud_map=self.cloud_map,
                cluster_uid=self.installation.cluster_uid,
                runways=self._runways,
                is_unknown=self.claims.is_unknown,
                desired=partial(self._desire, service),
                changed=partial(self._announce, arn),
            )
        self.replan(target)
        return self._by_arn[arn]

    def close(self, target: Target) -> None:
        """Let go of a target. If its service is gone, let go of every spelling of it."""
        if (arn := self._arns.get(target)) is None:
            return
        registry = self._by_arn[arn]
        for each in list(self._targets[arn]) if registry.gone else [target]:
            self._targets.discard(arn, each)
            del self._arns[each]
            self.changed(each)
        self._desired.pop(arn, None)
        if self._targets[arn]:
            self._invalidate(arn)
        else:
            del self._by_arn[arn]
            self._unconverged.discard(arn)
            self._holding.discard(arn)
            registry.abandon()

    def list_again(self, targets: Iterable[Target]) -> None:
        for arn in filter(None, map(self._arns.get, targets)):
            self._by_arn[arn].listing.expire()

    def replan(self, target: Target) -> None:
        if arn := self._arns.get(target):
            self._invalidate(arn)

    def replan_all(self) -> None:
        for arn in self._by_arn:
            self._invalidate(arn)

    def _invalidate(self, arn: str) -> None:
        self._desired.pop(arn, None)
        self._unconverged.add(arn)
        self._queue.add(arn)

    async def _reconcile(self, arn: str) -> bool:
        if arn not in self._by_arn:
            return False
        if arn in self._holding:  # a hold may have ended since it was worked out
            self._desired.pop(arn, None)
            self._unconverged.add(arn)
        self._converge(arn)
        self._announce(arn)
        return True

    def _converge(self, arn: str) -> None:
        if arn in self._unconverged:
            self._unconverged.remove(arn)
            self._by_arn[arn].converge()

    def _announce(self, arn: str) -> None:
        for target in self._targets[arn]:
            self.changed(target)

    def _desire(self, service: Service) -> Desired:
        arn = service.arn
        if arn not in self._desired:
            members = self.claims.on(self._targets[arn])
            holds = self.node_loss.holds(member for _, each in members for member in each)
            (self._holding.add if holds else self._holding.discard)(arn)
            if holds:
                self._queue.add_after(arn, min(holds.values()))
            self._desired[arn] = desire(members, holds, service, self.installation)
        return self._desired[arn]
