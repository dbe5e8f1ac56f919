"""The slow side of a Cloud Map service: recording, finding, listing and finally leaving it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import Service
from rollcall.model.cloudmap import CloudMapSpec, Target
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.claims import Claims, Standing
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
    region: str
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
        registry = self.registries.get(target) or await self._open(target)
        if registry is None:
            return None
        if registry.listing.due_in <= 0.01:
            await self._list(target, registry)
        await self._record(target)  # while a source that is leaving can still say Retain
        self._strike_finished(target, registry)
        if self.claims.parties(target):
            await self._record(target)
        elif registry.listing.settled and not registry.busy:
            await self._retire(target, registry)
        return self.registries.get(target)

    async def _open(self, target: Target) -> Registry | None:
        if not (self._specs(target) or await self._can_clean(target)):
            self.records.disown(target)
        elif service := await self._find_or_create(target):
            registry = self.registries.open(target, service)
            if target in self._inherited:
                self._inherited.remove(target)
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
        specs = self._specs(target)
        if not (service or specs):
            return None
        if namespace is None:
            raise no_namespace(target, self.region)
        if not (service or all(spec.create_service for spec in specs.values())):
            raise no_service(target)
        await self._record(target, namespace.arn)
        return service or await self.lifecycle.create(namespace, next(iter(specs.values())))

    async def _list(self, target: Target, registry: Registry) -> None:
        try:
            await registry.listing.take()
        except AwsError as error:
            if error.code == "ServiceNotFound":
                registry.gone = True
                self._close(target)
            raise
        # A record can be lost, or lag. An instance's own mark is the last word on whose it is.
        parties = {key for t in self.registries.spellings(target) for key in self.claims.parties(t)}
        for owner in registry.owners() - parties:
            self.claims.enrol(owner, target)
            self.source_changed(owner)
        self.registries.replan(target)

    def _strike_finished(self, target: Target, registry: Registry) -> None:
        settled = filter(registry.listing.is_settled_for, self.claims.parties(target))
        if not (leavers := [key for key in settled if not self.claims.claim(key, target)]):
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
            if not registry.listing.instances and not self.records.known[target].retained_by:
                registry.gone = await self.lifecycle.delete_if_ours(registry.service, unwanted)
            if not registry.gone and (registry.owners() or not unwanted()):
                return  # a source has come, if only for a moment, while AWS was asked
        self._close(target)
        await self.records.remove(target)

    async def _record(self, target: Target, namespace_arn: str | None = None) -> None:
        before = self.records.known.get(target) or ServiceRecord(
            target, "", frozenset(), frozenset()
        )
        retains = self.claims.retention(target)
        record = before._replace(
            namespace_arn=namespace_arn or before.namespace_arn,
            sources=frozenset(self.claims.parties(target)),
            retained_by=before.retained_by.difference(retains) | set(filter(retains.get, retains)),
        )
        await self.records.save(target, record)

    def _specs(self, target: Target) -> dict[SourceKey, CloudMapSpec]:
        """Those of the sources that name the target, the oldest first."""
        sources = (c.source for c in self.claims.on(target) if c.standing is Standing.ACTIVE)
        by_age = sorted(sources, key=lambda source: (source.created, source.key))
        return {source.key: source.cloud_map for source in by_age if source.cloud_map}

    def _strike(self, key: SourceKey, target: Target) -> None:
        self.claims.strike(key, target)
        self.source_changed(key)

    def _close(self, target: Target) -> None:
        if (registry := self.registries.get(target)) and registry.gone:
            self.lifecycle.directory.expire()
        self.registries.close(target)
