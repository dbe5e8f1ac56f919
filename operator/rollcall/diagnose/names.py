"""Why a source or a Cloud Map service has the endpoints that it has."""

from collections import defaultdict
from collections.abc import Set

from rollcall.catalog.store import Catalog, Entry
from rollcall.diagnose.advice import advice
from rollcall.diagnose.cloudmap import cloud_map_for, with_own_credentials
from rollcall.diagnose.listings import Lister, Listing, describe_listing
from rollcall.diagnose.multicluster import describe_multicluster
from rollcall.diagnose.overview import output_states
from rollcall.diagnose.pods import Miss, gate_message, is_gated, near_miss, why
from rollcall.diagnose.routes import describe_routes
from rollcall.diagnose.served import in_names, in_slices
from rollcall.diagnose.subjects import SourceName, did_you_mean
from rollcall.diagnose.survey import Survey, Unchecked
from rollcall.model.bodies import Body
from rollcall.model.cloudmap import Target
from rollcall.model.exports import exporter_keys, set_key
from rollcall.model.imports import CloudMapImport, cloud_map_service_of
from rollcall.model.kinds import kind_of
from rollcall.model.multicluster.objects import derived_key
from rollcall.model.outputs import SLICES
from rollcall.model.problems import RollcallError, some_of
from rollcall.model.routes.route import ROUTE_KINDS, Route, RouteKey
from rollcall.model.services import SERVICES
from rollcall.model.sources import CLUSTER_SET, Source, SourceKey, name_of

Subject = SourceKey | RouteKey | Target


def find_source(survey: Survey, name: SourceName) -> SourceKey | RouteKey:
    """Return the one route or source in the survey that has this name, even if it is gone."""
    catalog, routes = survey.catalog, (route.key for route in survey.routes)
    known: set[SourceKey | RouteKey] = {*catalog.entries, *survey.departed(), *routes}
    if name.kind == CLUSTER_SET:  # which only a peer may export
        known = {set_key(key) for key, entry in catalog.entries.items() if entry.source.exported}
        known.update(e.key for e in (*survey.multicluster.exports, *survey.multicluster.imports))
        known.update(SourceKey(name.kind, each, name.name) for each in catalog.scope.namespaces)
    found = sorted(key for key in known if (key.kind, key.name) == name)
    if len(found) == 1:
        return found[0]
    if found:
        homes = some_of([key.namespace for key in found])
        raise RollcallError("NotFound", f"{name} is in {homes}; choose with -n.")
    where = some_of(sorted(catalog.scope.namespaces)) or "any namespace"
    message = f"There is no {name} in {where}.{did_you_mean(str(name), map(name_of, known))}"
    is_route = name.kind in ROUTE_KINDS and survey.operator.settings.routes
    if not (is_route or name.kind in catalog.scope.kinds):
        message = f"Rollcall does not serve the kind {name.kind} here."
    raise RollcallError(
        "NotFound", "\nNot checked: ".join([message, *map(str, survey.unchecked())])
    )


async def explain(survey: Survey, subject: Subject) -> Body:
    """Return the sources behind a name, what each output has, and what to do about it."""
    unchecked, settings = survey.unchecked(), survey.operator.settings
    keys = _behind(survey, subject, _recorded_aliases(survey, subject))
    if isinstance(subject, Target) and (seen := survey.catalog.scope.namespaces):
        why_not = f"Only {some_of(sorted(seen))} was looked at."
        unchecked.append(Unchecked("Its sources in other namespaces", why_not))
    listings: list[Listing] = []
    try:
        keys, listings = await _in_cloud_map(survey, subject, keys)
    except RollcallError as error:
        unchecked.append(Unchecked("The instances in Cloud Map", with_own_credentials(error)))
    published = [
        each for service in _services(survey, keys) for each in await in_slices(survey, service)
    ]
    served, unasked = await in_names(survey, _with_names(survey, keys))
    imports = [each for each in _sources(survey, keys) if isinstance(each, CloudMapImport)]
    found = {
        "name": str(subject),
        "leader": survey.operator.leader,
        "sources": [_describe(survey, key) for key in keys if key.kind != CLUSTER_SET],
        "cloudMap": [describe_listing(each, imports, settings.import_cidr) for each in listings],
        "routes": describe_routes(survey, _routes(survey, subject, keys)),
        "multicluster": describe_multicluster(survey, _with_names(survey, keys)),
        "published": [each._asdict() for each in (*published, *served)],
        "unchecked": [each._asdict() for each in (*unchecked, *unasked)],
    }
    first = [] if keys or found["routes"] else [_unnamed(survey, subject)]
    stopped = not (survey.operator.leader or survey.operator.hidden)
    return found | {"advice": first + advice(found, stopped=stopped)}


async def _in_cloud_map(
    survey: Survey, subject: Subject, keys: list[SourceKey]
) -> tuple[list[SourceKey], list[Listing]]:
    """List the services concerned. Cloud Map's other name for one can bring more sources."""
    if not (isinstance(subject, Target) or any(_targets(survey, key) for key in keys)):
        return keys, []
    with cloud_map_for(survey) as cloud_map:
        lister, targets = Lister(survey, cloud_map), set()
        if isinstance(subject, Target):
            keys = _behind(survey, subject, await lister.aliases(subject))
            targets.add(subject)
        targets.update(filter(None, map(cloud_map_service_of, _sources(survey, keys))))
        return keys, await lister.read(set(keys), targets)


def _behind(survey: Survey, subject: Subject, aliases: Set[Target]) -> list[SourceKey]:
    """Return the sources that a name stands for, and then their backends."""
    entries = survey.catalog.entries
    if isinstance(subject, Target):
        recorded = (r for r in survey.records if r.target in aliases)
        bound = {key for record in recorded for key in record.sources}
        keys = {
            key for key, entry in entries.items() if cloud_map_service_of(entry.source) in aliases
        }
        found = sorted(keys | (bound & {*entries, *survey.departed()}))
    elif isinstance(subject, RouteKey):
        routes = _routes(survey, subject, [])
        found = [key for route in routes for key in route.sources if _may_exist(key, survey)]
    else:
        routes = [r for r in survey.routes if any(each.key == subject for each in r.parents)]
        found = [
            subject,
            *(key for route in routes for key in route.backends if _may_exist(key, survey)),
        ]
    found += [b for each in _sources(survey, found) for b in each.backends if _may_exist(b, survey)]
    exporters = (each for key in found if key.kind == CLUSTER_SET for each in exporter_keys(key))
    found += [key for key in exporters if _is_exported(survey, key)]
    return list(dict.fromkeys(found))


def _routes(survey: Survey, subject: Subject, keys: list[SourceKey]) -> list[Route]:
    """Return the route that is asked about, or those that refer to any of these sources."""
    if isinstance(subject, RouteKey):
        return [route for route in survey.routes if route.key == subject]
    return [route for route in survey.routes if not set(keys).isdisjoint(route.sources)]


def _may_exist(backend: SourceKey, survey: Survey) -> bool:
    return backend.kind == CLUSTER_SET or backend in survey.catalog.entries


def _recorded_aliases(survey: Survey, subject: Subject) -> set[Target]:
    """Return a service's names, as far as they can be known without asking AWS."""
    if not isinstance(subject, Target):
        return set()
    pairs = ({r.target, Target(r.namespace_arn, r.target.service)} for r in survey.records)
    return {subject}.union(*(pair for pair in pairs if subject in pair))


def _sources(survey: Survey, keys: list[SourceKey]) -> list[Source]:
    return [entry.source for entry in map(survey.catalog.entries.get, keys) if entry]


def _targets(survey: Survey, key: SourceKey) -> list[str]:
    """Return the service that a source names, and any that it has yet to leave."""
    named = filter(None, map(cloud_map_service_of, _sources(survey, [key])))
    recorded = (record.target for record in survey.records if key in record.sources)
    return list(dict.fromkeys(map(str, (*named, *recorded))))


def _is_exported(survey: Survey, key: SourceKey) -> bool:
    entry = survey.catalog.entries.get(key)
    standard = key.kind == SERVICES.name and survey.multicluster.exports.get(set_key(key))
    return bool(entry and (entry.source.exported or standard))


def _services(survey: Survey, keys: list[SourceKey]) -> list[SourceKey]:
    """Return the Services among the sources, and those that stand for one of them."""
    catalog, derived = survey.catalog, (derived_key(k) for k in keys if k.kind == CLUSTER_SET)
    present = (key for key in (*keys, *derived) if key in catalog.entries)
    own = [key for key in present if SLICES in kind_of(key).outputs]
    users = {service for key in keys for service in catalog.services_using(key)}
    return list(dict.fromkeys([*own, *sorted(users)]))


def _with_names(survey: Survey, keys: list[SourceKey]) -> list[SourceKey]:
    """Return the keys under which DNS and xDS may have something, the cluster set's included."""
    present = [key for key in keys if key in survey.catalog.entries or key.kind == CLUSTER_SET]
    exported = (key for key in keys if _is_exported(survey, key))
    return list(dict.fromkeys([*present, *map(set_key, exported)]))


def _unnamed(survey: Survey, subject: Subject) -> str:
    """Say that nothing names a service, and what comes closest. Either may have the typo."""
    if isinstance(subject, RouteKey):
        return "Rollcall serves a route only for a parent that is a Service or a VirtualNode."
    entries, scope = survey.catalog.entries, survey.catalog.scope
    named = {
        str(t): key for key, entry in entries.items() if (t := cloud_map_service_of(entry.source))
    }
    where = f" in {some_of(sorted(scope.namespaces))}" if scope.namespaces else ""
    guess = did_you_mean(str(subject), [*named, *map(name_of, entries)])
    return f"No source{where} publishes to {subject}, or imports from it.{guess}"


def _describe(survey: Survey, key: SourceKey) -> Body:
    entry = survey.catalog.entries.get(key)
    source = entry.source if entry else None
    problem = survey.problem_of(source) if source else None
    selector = source.selector if source else None
    return {
        **key._asdict(),
        "gone": source is None,
        "selector": None if selector is None else ",".join(map(str, selector.requirements)),
        "backends": [name_of(each) for each in source.backends] if source else [],
        "cloudMapServices": _targets(survey, key),
        "pods": _pods(survey.catalog, entry) if entry else [],
        "nearMisses": _near_misses(survey.catalog, entry) if entry else [],
        "outputs": output_states(survey, source) if source else {},
        "problem": problem.message if problem else None,
    }


def _pods(catalog: Catalog, entry: Entry) -> list[Body]:
    return [
        {
            "name": member.pod.name,
            "ips": member.pod.ips,
            "node": member.pod.node,
            "state": member.state.label,
            "why": why(member),
            "gate": gate_message(member.pod, catalog) if is_gated(member) else None,
        }
        for member in sorted(entry.members.values(), key=lambda each: each.pod.name)
    ]


def _near_misses(catalog: Catalog, entry: Entry) -> list[Body]:
    """Return the pods that one more label would bring in, by that label, the nearest first."""
    selector = entry.source.selector
    if selector is None:
        return []
    pods: dict[Miss, list[str]] = defaultdict(list)
    for pod in catalog.pods_in(entry.source.key.namespace):
        if not pod.finished and (miss := near_miss(selector, pod.labels)):
            pods[miss].append(pod.name)
    # Every other pod is one label away from a selector that has only one.
    worth_listing = len(selector.requirements) > 1 or not entry.members
    misses = (miss for miss in pods if worth_listing or miss.is_likely_typo)
    return [
        {"wants": miss.wants, "has": miss.has, "pods": sorted(pods[miss])}
        for miss in sorted(misses, key=lambda miss: (-miss.likeness, miss.has or "~"))
    ]
