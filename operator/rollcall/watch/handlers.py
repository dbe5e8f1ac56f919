"""What each watched kind becomes in the catalog. Handlers only record: none does any I/O."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from rollcall.catalog.exports import Exports
from rollcall.catalog.state import ClusterState
from rollcall.model import bodies
from rollcall.model.bodies import Body, Kind
from rollcall.model.nodes import parse_node
from rollcall.model.outputs import DRAINING, ROUTES
from rollcall.model.pods import POD_FIELDS, parse_pod
from rollcall.model.slices import KUBERNETES_MANAGER, MANAGED_BY, MANAGER, parse_slice
from rollcall.model.source_kind import SourceKind
from rollcall.model.sources import parse_stored
from rollcall.model.tables import parse_table
from rollcall.runtime.settings import Settings
from rollcall.watch.informer import WatchSpec
from rollcall.watch.predecessor import predecessor_spec

T = TypeVar("T")


def watch_specs(settings: Settings, state: ClusterState, state_namespace: str) -> list[WatchSpec]:
    """Return all that is to be watched: pods, Nodes, and what the kinds and outputs ask for."""
    catalog = state.catalog
    specs = [
        WatchSpec(
            bodies.POD,
            lambda body: catalog.put_pod(parse_pod(body)),
            catalog.drop_pod,
            fields=POD_FIELDS,
            affects_exports=True,
        ),
        WatchSpec(
            bodies.NODE,
            lambda body: catalog.put_node(parse_node(body)),
            catalog.drop_node,
            namespaced=False,
            affects_exports=True,
        ),
    ]
    for kind in settings.source_kinds:
        specs += _source_specs(kind, settings, state)
    available = _output_specs(settings, state, state_namespace)
    wanted = dict.fromkeys(api for output in settings.outputs for api in output.watches)
    return _one_for_each_kind(specs + [available[api] for api in wanted])


def _one_for_each_kind(specs: list[WatchSpec]) -> list[WatchSpec]:
    """Have the parts that read the same objects, such as Namespaces, share one watch."""
    shared: dict[Kind, WatchSpec] = {}
    for spec in specs:
        if first := shared.get(spec.kind):
            spec = spec._replace(put=_both(first.put, spec.put), drop=_both(first.drop, spec.drop))
        shared[spec.kind] = spec
    return list(shared.values())


def _both(first: Callable[[T], None], second: Callable[[T], None]) -> Callable[[T], None]:
    def call(argument: T) -> None:
        first(argument)
        second(argument)

    return call


def _source_specs(kind: SourceKind, settings: Settings, state: ClusterState) -> Iterator[WatchSpec]:
    catalog, dependencies = state.catalog, state.catalog.dependencies
    yield WatchSpec(
        kind.api,
        lambda body: catalog.put_source(kind.parse(body), parse_stored(body)),
        catalog.drop_source,
        affects_exports=kind.is_exportable,
        on_unavailable=partial(catalog.set_unwatched, kind) if kind.optional else None,
        metric_label=kind.metric_label,
    )
    for each in kind.depends_on:
        put, drop = partial(dependencies.put, each), partial(dependencies.drop, each)
        yield WatchSpec(each.api, put, drop, namespaced=False)
    # A dry run is to show what would happen once the predecessor stops.
    if kind.predecessor and not settings.dry_run:
        yield predecessor_spec(kind, kind.predecessor, dependencies)


def _output_specs(
    settings: Settings, state: ClusterState, state_namespace: str
) -> dict[Kind, WatchSpec]:
    """Return the watch of each kind that an output can ask for."""
    # Kubernetes' own slices are by far the most, and say nothing that the pods do not.
    reads_others = settings.serves_names or settings.cloud_map or settings.multicluster
    managers = f"!={KUBERNETES_MANAGER}" if reads_others else f"={MANAGER}"
    exports, imports = state.multicluster.exports, state.multicluster.imports
    namespaces = state.multicluster.namespaces
    specs = [
        WatchSpec(
            bodies.ENDPOINT_SLICE,
            lambda body: state.slices.put(parse_slice(body)),
            state.slices.drop,
            label_selector=MANAGED_BY + managers,
        ),
        WatchSpec(
            bodies.LOCAL_INSTANCES,
            lambda body: state.tables.put(parse_table(body)),
            state.tables.drop,
            namespaced=False,
        ),
        *(
            WatchSpec(api, partial(state.routes.put, api), state.routes.drop)
            for api in ROUTES.watches
        ),
        WatchSpec(bodies.SERVICE_EXPORT, exports.put, exports.drop, affects_exports=True),
        WatchSpec(bodies.SERVICE_IMPORT, imports.put, imports.drop),
        WatchSpec(bodies.NAMESPACE, namespaces.put, namespaces.drop, namespaced=False),
        _draining_spec(state.shards.exports, state_namespace),
    ]
    return {spec.kind: spec for spec in specs}


def _draining_spec(exports: Exports, namespace: str) -> WatchSpec:
    present: set[str] = set()  # a new one can be heard of before its predecessor's deletion is

    def put(body: Body) -> None:
        present.add(body["metadata"]["uid"])
        exports.set_draining(True)

    def drop(uid: str) -> None:
        present.discard(uid)
        exports.set_draining(bool(present))

    return WatchSpec(
        bodies.CONFIG_MAP,
        put,
        drop,
        namespaced=False,
        field_selector=f"metadata.name={DRAINING}",
        only_in=namespace,
    )
