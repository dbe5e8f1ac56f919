"""What some Cloud Map services hold, and whose each instance is."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from types import MappingProxyType
from typing import NamedTuple

from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.directory import Directory
from rollcall.diagnose.cloudmap import Difference, Inspection, compare, differences_of
from rollcall.diagnose.survey import Survey
from rollcall.model.addresses import ANYWHERE, Network
from rollcall.model.aws import Service
from rollcall.model.bodies import Body
from rollcall.model.cloudmap import CLUSTER_UID, OWNER, POD_NAME, Target
from rollcall.model.contracts import usable_contract_of
from rollcall.model.imports import CloudMapImport, usable_instances
from rollcall.model.problems import RollcallError
from rollcall.model.sources import SourceKey, name_of
from rollcall.publish.cloudmap.attributes import pod_of
from rollcall.publish.cloudmap.ownership import ObservedInstance, identify


class Listing(NamedTuple):
    """One Cloud Map service, as the user's own credentials show it."""

    target: Target
    aliases: Set[Target]
    service: Service | None = None
    """None if it does not exist."""
    instances: Mapping[str, ObservedInstance] = MappingProxyType({})
    health: Mapping[str, bool] = MappingProxyType({})
    protected: Set[str] = frozenset()
    differences: Sequence[Difference] = ()


class Lister:
    """Reads services. Each method raises RollcallError if Cloud Map cannot be read."""

    def __init__(self, survey: Survey, cloud_map: CloudMap) -> None:
        self._survey = survey
        self._cloud_map = cloud_map
        self._directory = Directory(cloud_map)

    async def aliases(self, target: Target) -> set[Target]:
        """Return the service's names, with its namespace's name and with its ARN."""
        namespace, region, _ = await self._directory.namespace(target.namespace)
        is_local = region == self._cloud_map.region  # a name means one of this region
        spellings = (namespace.name, namespace.arn) if namespace and is_local else ()
        return {target, *(Target(each, target.service) for each in spellings)}

    async def read(self, sources: Set[SourceKey], targets: Collection[Target]) -> list[Listing]:
        """List the services that these sources are bound to, and any others of `targets`."""
        listings = list(map(_inspected, await compare(self._survey, self._cloud_map, sources)))
        for target in sorted(targets):
            if not any(target in each.aliases for each in listings):
                aliases = await self.aliases(target)
                if all(aliases.isdisjoint(each.aliases) for each in listings):
                    listings.append(await self._unbound(target, aliases))
        return [await self._with_health(each) for each in listings]

    async def _unbound(self, target: Target, aliases: Set[Target]) -> Listing:
        namespace = (await self._directory.namespace(target.namespace)).namespace
        found = await self._directory.service(namespace, target.service, 0) if namespace else None
        if not (found and found.service):
            return Listing(target, aliases)
        installation = self._survey.operator.installation
        listed = await self._cloud_map.instances(found.service)
        instances = {i: identify(attributes, installation) for i, attributes in listed.items()}
        return Listing(target, aliases, found.service, instances)

    async def _with_health(self, listing: Listing) -> Listing:
        service = listing.service
        if service and listing.instances and (service.custom_health or service.route53_health):
            return listing._replace(health=await self._cloud_map.health(service))
        return listing


def _inspected(inspection: Inspection) -> Listing:
    if (problem := inspection.problem) and problem.reason != "NamespaceNotFound":
        raise RollcallError(*problem)
    state = inspection.state
    aliases = {state.key, *state.aliases}
    if state.namespace:
        aliases.add(Target(state.namespace.name, state.key.service))
    return Listing(
        target=inspection.target,
        aliases=aliases,
        service=state.service,
        instances={i: each.observed for i, each in state.instances.items() if each.observed},
        protected=inspection.protected,
        differences=differences_of(inspection),
    )


def describe_listing(
    listing: Listing, imports: Sequence[CloudMapImport], ranges: Sequence[Network]
) -> Body:
    """Return a service's instances and how it differs from the cluster, as `explain` gives them."""
    importers = [each for each in imports if each.query.target in listing.aliases]
    return {
        "service": str(listing.target),
        "exists": listing.service is not None,
        "instances": [
            {
                "id": instance_id,
                "pod": pod_of(found.attributes) if POD_NAME in found.attributes else None,
                "owner": _owner(found, protected=instance_id in listing.protected),
                "source": str(found.owner) if found.owner else None,
                "cluster": _cluster(found),
                "healthy": listing.health.get(instance_id),
                "notImported": dict(_not_imported(listing, instance_id, importers, ranges)),
            }
            for instance_id, found in sorted(listing.instances.items())
        ],
        "differences": [
            {"instance": each.instance, "kind": each.kind, "detail": each.detail}
            for each in listing.differences
        ],
    }


def _owner(found: ObservedInstance, *, protected: bool) -> str:
    if found.ours:
        return "protected" if protected else "ours"
    return "otherCluster" if CLUSTER_UID in found.attributes else "foreign"


def _cluster(found: ObservedInstance) -> str | None:
    """Return the name of the cluster that has marked an instance, or else its UID."""
    uid = found.attributes.get(CLUSTER_UID)
    return uid and (found.attributes.get(OWNER, "").partition("/")[0] or uid)


def _not_imported(
    listing: Listing, instance_id: str, imports: Sequence[CloudMapImport], ranges: Sequence[Network]
) -> Iterator[tuple[str, str]]:
    """Yield each import that leaves an instance out, and why."""
    attributes = listing.instances[instance_id].attributes
    for each in imports:
        unmet = [f"{k}={v}" for k, v in each.query.attributes if attributes.get(k) != v]
        alone = {instance_id: attributes}
        if unmet:
            yield name_of(each.key), f"it lacks {', '.join(unmet)}"
        elif listing.health.get(instance_id) is False:
            yield name_of(each.key), "it is unhealthy"
        elif not any(usable_instances(usable_contract_of(each), alone, ranges or ANYWHERE)):
            yield name_of(each.key), "it has no usable address"
