"""The slow side of a Cloud Map service: recording, finding, listing and finally leaving it."""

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
        self._strike_finished(target, registry)
        if self.claims.parties(target):
            await self._record(target)
        elif registry.listing.settled and not registry.busy:
            await self._retire(target, registry)
        return self.registries.get(target)

    async def _open(self, target: Target) -> Registry | None:
        # With no record, nothing was ever written, and AWS need not be asked.
        wanted = self._specs(target) or target in self.records.known
        if service := wanted and await self._find_or_create(target):
            await self._record(target)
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

    async def _find_or_create(self, target: Target) -> Service | None:
        namespace, service = await self.lifecycle.find(target)
        if service or not (specs := self._specs(target)):
            return service
        if namespace is None:
            raise no_namespace(target, self.region)
        if not all(spec.create_service for spec in specs.values()):
            raise no_service(target)
        await self._record(target)
        return await self.lifecycle.create(namespace, next(iter(specs.values())))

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
        leavers = [k for k in self.claims.parties(target) if not self.claims.claim(k, target)]
        if not leavers or not registry.listing.settled:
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
        self._close(target)
        await self.records.remove(target)

    async def _record(self, target: Target) -> None:
        before, specs = self.records.known.get(target), self._specs(target)
        retained_by = (before.retained_by if before else frozenset()).difference(specs)
        retained_by |= {key for key, spec in specs.items() if spec.retain}
        parties = frozenset(self.claims.parties(target))
        await self.records.save(target, ServiceRecord(target, parties, retained_by))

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
