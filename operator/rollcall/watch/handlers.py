"""What each watched kind becomes in the catalog. Handlers only record: none does any I/O."""

from collections.abc import Callable

from rollcall.catalog.exports import Exports
from rollcall.catalog.state import State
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
from rollcall.watch.appmesh import controller_subject, mesh_subjects
from rollcall.watch.feed import Subject

DRAINING = "rollcall-draining"
"""While a ConfigMap with this name is in the state namespace, peers withdraw our endpoints."""


def subjects_for(settings: Settings, state: State, state_namespace: str) -> list[Subject]:
    catalog, slices, tables = state.catalog, state.slices, state.tables
    core = [
        Subject(bodies.POD, lambda body: catalog.put_pod(parse_pod(body)), catalog.drop_pod),
        Subject(
            bodies.NODE,
            lambda body: catalog.put_node(parse_node(body)),
            catalog.drop_node,
            namespaced=False,
        ),
        _source_subject(catalog, bodies.SERVICE, parse_service),
        _source_subject(catalog, bodies.VIRTUAL_NODE, parse_virtual_node),
    ]
    subjects = [
        *(each._replace(exported=True) for each in core),
        # An installation whose CRDs or roles are kept by hand may have been upgraded without it.
        _source_subject(catalog, bodies.CLOUD_MAP_IMPORT, parse_import)._replace(
            absent=state.shards.imports.set_unwatched
        ),
    ]
    if not settings.export_obstacle:
        subjects.append(_draining_subject(state.shards.exports, state_namespace))
    if settings.endpoint_slices or settings.serves_names:
        # Kubernetes' own are by far the most, and say nothing that the pods do not.
        wanted = "!=endpointslice-controller.k8s.io" if settings.serves_names else f"={MANAGER}"
        subjects.append(
            Subject(
                bodies.ENDPOINT_SLICE,
                lambda b: slices.put(parse_slice(b)),
                slices.drop,
                label_selector=MANAGED_BY + wanted,
            )
        )
    if settings.identity:
        subjects.append(
            Subject(
                bodies.LOCAL_INSTANCES,
                lambda b: tables.put(parse_table(b)),
                tables.drop,
                namespaced=False,
            )
        )
    if settings.app_mesh:
        subjects += [
            _source_subject(catalog, bodies.APP_MESH_NODE, parse_app_mesh_node),
            *mesh_subjects(catalog.meshes),
        ]
        if not settings.dry_run:  # which is to show what would happen once the controller stops
            subjects.append(controller_subject(catalog.meshes))
    return subjects


def _draining_subject(exports: Exports, namespace: str) -> Subject:
    present: set[str] = set()  # a new one can be heard of before its predecessor's deletion is

    def note(change: Callable[[str], None], uid: str) -> None:
        change(uid)
        exports.set_draining(bool(present))

    return Subject(
        bodies.CONFIG_MAP,
        lambda body: note(present.add, body["metadata"]["uid"]),
        lambda uid: note(present.discard, uid),
        namespaced=False,
        field_selector=f"metadata.name={DRAINING}",
        only_in=namespace,
    )


def _source_subject(catalog: Catalog, kind: Kind, parse: Callable[[Body], Source]) -> Subject:
    def put(body: Body) -> None:
        catalog.put_source(parse(body), parse_stored(body))

    return Subject(kind, put, catalog.drop_source)
