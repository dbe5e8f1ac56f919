"""What each watched kind becomes in the catalog. Handlers only record: none does any I/O."""

from collections.abc import Callable

from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog
from rollcall.catalog.tables import Tables
from rollcall.model import bodies
from rollcall.model.appmesh import parse_app_mesh_node
from rollcall.model.bodies import Body, Kind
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


def subjects_for(
    settings: Settings, catalog: Catalog, slices: Slices, tables: Tables
) -> list[Subject]:
    subjects = [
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


def _source_subject(catalog: Catalog, kind: Kind, parse: Callable[[Body], Source]) -> Subject:
    def put(body: Body) -> None:
        catalog.put_source(parse(body), parse_stored(body))

    return Subject(kind, put, catalog.drop_source)
