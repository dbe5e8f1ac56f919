"""What each watched kind becomes in the catalog. Handlers only record: none does any I/O."""

from collections.abc import Callable

from rollcall.catalog.exports import Exports
from rollcall.catalog.state import ClusterState
from rollcall.catalog.store import Catalog
from rollcall.model import bodies
from rollcall.model.appmesh import parse_app_mesh_node
from rollcall.model.bodies import Body, Kind
from rollcall.model.imports import parse_import
from rollcall.model.nodes import parse_node
from rollcall.model.pods import parse_pod
from rollcall.model.services import parse_service
from rollcall.model.slices import MANAGED_BY, MANAGER, parse_slice
from rollcall.model.sources import Source, parse_stored
from rollcall.model.tables import parse_table
from rollcall.model.virtualnodes import parse_virtual_node
from rollcall.runtime.settings import Settings
from rollcall.watch.appmesh import controller_spec, mesh_specs
from rollcall.watch.informer import WatchSpec

DRAINING = "rollcall-draining"
"""While a ConfigMap with this name is in the state namespace, peers withdraw our endpoints."""


def watch_specs(settings: Settings, state: ClusterState, state_namespace: str) -> list[WatchSpec]:
    catalog, slices, tables = state.catalog, state.slices, state.tables
    core = [
        WatchSpec(bodies.POD, lambda body: catalog.put_pod(parse_pod(body)), catalog.drop_pod),
        WatchSpec(
            bodies.NODE,
            lambda body: catalog.put_node(parse_node(body)),
            catalog.drop_node,
            namespaced=False,
        ),
        _source_spec(catalog, bodies.SERVICE, parse_service),
        _source_spec(catalog, bodies.VIRTUAL_NODE, parse_virtual_node),
    ]
    specs = [
        *(each._replace(exported=True) for each in core),
        # An installation whose CRDs or roles are kept by hand may have been upgraded without it.
        _source_spec(catalog, bodies.CLOUD_MAP_IMPORT, parse_import)._replace(
            absent=state.shards.imports.set_unwatched
        ),
    ]
    if not settings.export_obstacle:
        specs.append(_draining_spec(state.shards.exports, state_namespace))
    if settings.endpoint_slices or settings.serves_names:
        # Kubernetes' own are by far the most, and say nothing that the pods do not.
        wanted = "!=endpointslice-controller.k8s.io" if settings.serves_names else f"={MANAGER}"
        specs.append(
            WatchSpec(
                bodies.ENDPOINT_SLICE,
                lambda b: slices.put(parse_slice(b)),
                slices.drop,
                label_selector=MANAGED_BY + wanted,
            )
        )
    if settings.identity:
        specs.append(
            WatchSpec(
                bodies.LOCAL_INSTANCES,
                lambda b: tables.put(parse_table(b)),
                tables.drop,
                namespaced=False,
            )
        )
    if settings.app_mesh:
        specs += [
            _source_spec(catalog, bodies.APP_MESH_NODE, parse_app_mesh_node),
            *mesh_specs(catalog.meshes),
        ]
        if not settings.dry_run:  # which is to show what would happen once the controller stops
            specs.append(controller_spec(catalog.meshes))
    return specs


def _draining_spec(exports: Exports, namespace: str) -> WatchSpec:
    present: set[str] = set()  # a new one can be heard of before its predecessor's deletion is

    def note(change: Callable[[str], None], uid: str) -> None:
        change(uid)
        exports.set_draining(bool(present))

    return WatchSpec(
        bodies.CONFIG_MAP,
        lambda body: note(present.add, body["metadata"]["uid"]),
        lambda uid: note(present.discard, uid),
        namespaced=False,
        field_selector=f"metadata.name={DRAINING}",
        only_in=namespace,
    )


def _source_spec(catalog: Catalog, kind: Kind, parse: Callable[[Body], Source]) -> WatchSpec:
    def put(body: Body) -> None:
        catalog.put_source(parse(body), parse_stored(body))

    return WatchSpec(kind, put, catalog.drop_source)
