"""Comparing the catalog with Cloud Map, through the publisher's own plan."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rollcall.clients.aws import Aws, find_region
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.directory import Directory
from rollcall.diagnose.survey import Operator, Survey
from rollcall.model.aws import Attributes, Service, health_status
from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem, RollcallError, some_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import attributes
from rollcall.publish.cloudmap.adoption import Adoptions, adoptable
from rollcall.publish.cloudmap.claims import Claims
from rollcall.publish.cloudmap.lifecycle import no_namespace
from rollcall.publish.cloudmap.listing import Listing
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.plan import (
    Deregister,
    Desired,
    Found,
    Register,
    ReportHealth,
    Step,
    desire,
    next_step,
)
from rollcall.publish.cloudmap.record import ServiceRecord, service_records
from rollcall.runtime.rates import DEFAULT_RATES


class Difference(NamedTuple):
    service: str
    instance: str
    kind: str
    detail: str


@dataclass
class Comparison:
    target: Target
    service: Service | None = None
    listing: Listing | None = None
    problem: Problem | None = None
    differences: tuple[Difference, ...] = ()

    @property
    def instances(self) -> dict[str, Attributes]:
        return dict(self.listing.instances) if self.listing else {}


@contextlib.contextmanager
def cloud_map_of(region: str | None) -> Iterator[CloudMap]:
    """In the operator's region, with the credentials of whoever runs the command."""
    with contextlib.closing(Aws(region or find_region(), DEFAULT_RATES)) as aws:
        yield CloudMap(aws)


@dataclass
class Inspector:
    operator: Operator
    cloud_map: CloudMap

    def __post_init__(self) -> None:
        self._directory = Directory(self.cloud_map)

    async def look(self, record: ServiceRecord) -> Comparison:
        """What a service holds, with adopted instances read as ours."""
        target, settings = record.target, self.operator.settings
        try:
            namespace = await self._directory.namespace(target.namespace, record.namespace_arn)
            if namespace is None:
                raise no_namespace(target, self.cloud_map.region)
            if (service := await self._directory.service(namespace, target.service)) is None:
                return Comparison(target)
            adoptions = Adoptions(self.operator.installation)
            adoptions.by_id.update(record.adopted)
            listing = Listing(self.cloud_map, service, settings, adoptions)
            await listing.take()
        except RollcallError as error:
            return Comparison(target, problem=error.problem)
        return Comparison(target, service, listing)

    async def is_gone(self, record: ServiceRecord, problem: Problem) -> bool:
        """Whether the namespace has been deleted, and is not merely in another account."""
        missing = problem.reason == "NamespaceNotFound"
        return missing and await self._directory.sees_account_of(record.namespace_arn)


async def compare(
    survey: Survey, cloud_map: CloudMap, only: set[SourceKey] | None = None
) -> list[Comparison]:
    """One for each service that a source in scope, or one of `only`, has business in."""
    operator, catalog = survey.operator, survey.catalog
    records = service_records(
        survey.store, operator.installation.cluster_uid, cloud_map.region
    ).known
    claims = Claims(catalog, operator.settings.cloud_map_allow)
    keys = {key for record in records.values() for key in record.sources} | set(catalog.entries)
    for target, record in records.items():
        for key in record.sources:
            claims.enrol(key, target)
    for entry in catalog.entries.values():
        claims.inherit(entry.source)
        claims.update(entry.source.key)
    keys = {key for key in keys if catalog.scope.covers(key)} if only is None else only
    targets = sorted({target for key in keys for target in claims.targets(key)})
    inspector = Inspector(operator, cloud_map)
    found = await asyncio.gather(
        *(inspector.look(records.get(t) or ServiceRecord(t)) for t in targets)
    )
    for each in found:
        spellings = [
            o.target
            for o in found
            if o.service and each.service and o.service.arn == each.service.arn
        ]
        each.differences = tuple(_differences(each, spellings, claims, survey))
    return found


def _differences(
    found: Comparison, spellings: list[Target], claims: Claims, survey: Survey
) -> Iterator[Difference]:
    name, settings = str(found.target), survey.operator.settings
    if not (found.service and found.listing):
        missing = not found.problem or found.problem.reason == "NamespaceNotFound"
        if missing and claims.specs(found.target):
            yield Difference(
                name,
                "",
                "missing",
                "the namespace does not exist" if found.problem else "the service does not exist",
            )
        return
    only_cluster = settings.app_mesh_only_cluster
    found.listing.adopt(adoptable(found.target, found.instances, claims, only_cluster=only_cluster))
    desired, instances = _desire(found.service, spellings, claims, survey), found.instances
    for problems in desired.problems.values():
        yield from (Difference(name, i, "missing", each.message) for i, each in problems.items())
    for each in sorted({*desired.wishes, *instances}):
        wishes, there = desired.wishes.get(each, ()), instances.get(each)
        if there is not None and not attributes.is_ours(
            there, survey.operator.installation.cluster_uid
        ):
            if any(wish.description for wish in wishes):
                yield Difference(name, each, "clash", "someone else's instance has this ID")
            continue
        healthy = found.listing.health.believed(each) if found.listing.health else None
        ours = Found(there, healthy=healthy) if there else None
        if (step := next_step(wishes, ours, found.service, claims.is_unknown)) is not None:
            yield Difference(name, each, *_describe(step, there or {}))


def _desire(service: Service, spellings: list[Target], claims: Claims, survey: Survey) -> Desired:
    members = claims.on(spellings)
    node_loss = NodeLoss(survey.catalog, survey.operator.settings.node_loss_threshold, delay=0)
    node_loss.reassess()
    held = node_loss.holds(member for _, each in members for member in each)
    return desire(members, held, service, survey.operator.installation)


def _describe(step: Step, there: Attributes) -> tuple[str, str]:
    match step:
        case Register(wanted) if not there:
            return "missing", f"pod {wanted[attributes.POD_NAME]}"
        case Register(wanted):
            keys = (wanted.keys() | there.keys()) - {attributes.INITIAL_HEALTH}
            return "outdated", some_of(
                sorted(key for key in keys if wanted.get(key) != there.get(key))
            )
        case ReportHealth(healthy):
            return "health", f"should be {health_status(healthy)}"
        case Deregister():
            return "stale", f"pod {there.get(attributes.POD_NAME, 'unknown')}"
