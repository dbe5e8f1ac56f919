"""The slow side of a Cloud Map service: recording, finding, listing and finally leaving it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from rollcall.clients.aws import AwsError
from rollcall.model.aws import Service
from rollcall.model.cloudmap import Target
from rollcall.model.problems import RollcallError, count_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.adoption import adoptable
from rollcall.publish.cloudmap.claims import Claims
from rollcall.publish.cloudmap.lifecycle import Lifecycle, no_namespace, no_service
from rollcall.publish.cloudmap.record import ServiceRecord, ServiceRecords
from rollcall.publish.cloudmap.registries import Registries
from rollcall.publish.cloudmap.registry import Registry

log = logging.getLogger(__name__)


@dataclass
class Upkeep:
    """Does no I/O for a target that is in order, so it can be run on any change."""

    claims: Claims
    registries: Registries
    lifecycle: Lifecycle
    records: ServiceRecords
    only_cluster: bool
    source_changed: Callable[[SourceKey], None]
    _inherited: set[Target] = field(default_factory=set)

    def __post_init__(self) -> None:
        for target, record in self.records.known.items():
            self._inherited.add(target)
            for key in record.sources:
                self.claims.enrol(key, target)

    async def attend(self, target: Target) -> Registry | None:
        """Return the target's registry, if it still has one."""
        registry = self.registries.get(target)
        if registry and registry.gone:
            self._close(target)
        try:
            registry = self.registries.get(target) or await self._open(target)
        except RollcallError:
            self._strike_strangers(target)
            raise
        if registry is None:
            return None
        try:
            await self._tend(target, registry)
        except AwsError as error:
            if error.code == "ServiceNotFound":
                registry.gone = True
                self._close(target)
            raise
        return self.registries.get(target)

    async def _tend(self, target: Target, registry: Registry) -> None:
        await self._look(target, registry)
        await self._record(target)  # while a source that is leaving can still say Retain
        self._strike_finished(target, registry)
        if self.claims.parties(target):
            await self._record(target)
            await self._review(target, registry)
        elif registry.listing.settled and not registry.busy:
            await self._retire(target, registry)

    async def _open(self, target: Target) -> Registry | None:
        if not (
            self.claims.specs(target)
            or self.claims.app_mesh_sources(target)
            or await self._can_clean(target)
        ):
            self.records.disown(target)
        elif service := await self._find_or_create(target):
            registry = self.registries.open(target, service)
            registry.listing.adoptions.by_id.update(self.records.known[target].adopted)
            if target in self._inherited or self.claims.app_mesh_sources(target):
                self._inherited.discard(target)
                registry.listing.doubt()
            return registry
        for key in list(self.claims.parties(target)):
            if self.claims.named(key) != target:
                self._strike(key, target)
        self._inherited.discard(target)
        await self.records.remove(target)
        return None

    async def _can_clean(self, target: Target) -> bool:
        # With no record, nothing was ever written, and AWS need not be asked.
        if (record := self.records.known.get(target)) is None:
            return False
        if not (seen := await self.lifecycle.directory.sees_account_of(record.namespace_arn)):
            log.warning(
                "Leaving the record of %s alone: %s is not in sight.", target, record.namespace_arn
            )
        return seen

    async def _find_or_create(self, target: Target) -> Service | None:
        directory, record = self.lifecycle.directory, self.records.known.get(target)
        namespace = await directory.namespace(
            target.namespace, record.namespace_arn if record else None
        )
        service = await directory.service(namespace, target.service) if namespace else None
        specs = self.claims.specs(target)
        if not (service or specs):
            return None
        if namespace is None:
            raise no_namespace(target, self.registries.cloud_map.region)
        if not (service or all(spec.create_service for spec in specs)):
            raise no_service(target)
        await self._record(target, namespace.arn)
        return service or await self.lifecycle.create(namespace, specs[0])

    async def _look(self, target: Target, registry: Registry) -> None:
        if registry.listing.due_in <= 0.01:
            await self._list(target, registry)
        elif (health := registry.listing.health) and health.due_in <= 0.01:
            await health.read()
            self.registries.replan(target)

    async def _review(self, target: Target, registry: Registry) -> None:
        ttl, record = self.claims.ttl(self.registries.spellings(target)), self.records.known[target]
        if registry.review.is_due(ttl):
            if not await registry.review.take(ttl, partial(self.lifecycle.is_ours, record=record)):
                registry.gone = True
            self.registries.replan(target)

    async def _list(self, target: Target, registry: Registry) -> None:
        await registry.listing.take()
        self._adopt(target, registry)
        # A record can be lost, or lag. An instance's own mark is the last word on whose it is.
        parties = {key for t in self.registries.spellings(target) for key in self.claims.parties(t)}
        for owner in registry.owners() - parties:
            self.claims.enrol(owner, target)
            self.source_changed(owner)
        self.registries.replan(target)

    def _adopt(self, target: Target, registry: Registry) -> None:
        listing = registry.listing
        if found := adoptable(
            target, listing.instances, self.claims, only_cluster=self.only_cluster
        ):
            listing.adopt(found)
            log.info("Adopted %s in %s.", count_of(len(found), "instance"), target)

    def _strike_strangers(self, target: Target) -> None:
        """With no record nothing was ever written, so a source need not wait for AWS to leave."""
        if target not in self.records.known:
            heirs = {source.key for source in self.claims.app_mesh_sources(target)}
            for key in self.claims.parties(target) - heirs:
                if self.claims.named(key) != target:
                    self._strike(key, target)

    def _strike_finished(self, target: Target, registry: Registry) -> None:
        settled = filter(registry.listing.is_settled_for, self.claims.parties(target))
        known = (key for key in settled if not self.claims.is_unknown(key))
        if not (leavers := [key for key in known if not self.claims.claim(key, target)]):
            return
        owners = registry.owners()
        for key in leavers:
            if key not in owners or self.claims.named(key) in self.registries.spellings(target):
                self._strike(key, target)

    async def _retire(self, target: Target, registry: Registry) -> None:
        def unwanted() -> bool:
            return not self.claims.parties(target)

        if len(self.registries.spellings(target)) == 1:
            await self._list(target, registry)
            if registry.ours() or not unwanted():
                return
            record = self.records.known[target]
            if not registry.listing.instances and not record.retained_by:
                registry.gone = await self.lifecycle.delete_if_ours(
                    registry.service, record, unwanted
                )
            if not registry.gone and (registry.owners() or not unwanted()):
                return  # a source has come, if only for a moment, while AWS was asked
        self._close(target)
        await self.records.remove(target)

    async def _record(self, target: Target, namespace_arn: str | None = None) -> None:
        before = self.records.known.get(target) or ServiceRecord(target)
        naming, registry = self.claims.naming(target), self.registries.get(target)
        retaining = {key for key, (_, spec) in naming.items() if spec.retain}
        record = ServiceRecord(
            target=target,
            namespace_arn=namespace_arn or before.namespace_arn,
            sources=frozenset(self.claims.parties(target)),
            retained_by=before.retained_by.difference(naming) | retaining,
            app_mesh_uids=before.app_mesh_uids.union(
                s.uid
                for s in self.claims.app_mesh_sources(target)
                if self.claims.is_allowed(s.key, target)
            ),
            adopted=dict(registry.listing.adoptions.by_id) if registry else before.adopted,
        )
        await self.records.save(target, record)

    def _strike(self, key: SourceKey, target: Target) -> None:
        self.claims.strike(key, target)
        self.source_changed(key)

    def _close(self, target: Target) -> None:
        if (registry := self.registries.get(target)) and registry.gone:
            self.lifecycle.directory.expire()
        self.registries.close(target)
