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
from rollcall.watch.appmesh import controller_feed, mesh_feeds
from rollcall.watch.feed import Feed


def feeds_for(settings: Settings, catalog: Catalog, slices: Slices, tables: Tables) -> list[Feed]:
    feeds = [
        Feed(bodies.POD, lambda body: catalog.put_pod(parse_pod(body)), catalog.drop_pod),
        Feed(bodies.NODE, lambda body: catalog.put_node(parse_node(body)), catalog.drop_node),
        _source_feed(catalog, bodies.SERVICE, parse_service),
        _source_feed(catalog, bodies.VIRTUAL_NODE, parse_virtual_node),
    ]
    if settings.endpoint_slices:
        ours = f"{MANAGED_BY}={MANAGER}"
        feeds.append(
            Feed(
                bodies.ENDPOINT_SLICE,
                lambda b: slices.put(parse_slice(b)),
                slices.drop,
                label_selector=ours,
            )
        )
    if settings.identity:
        feeds.append(
            Feed(bodies.LOCAL_INSTANCES, lambda b: tables.put(parse_table(b)), tables.drop)
        )
    if settings.app_mesh:
        feeds += [
            _source_feed(catalog, bodies.APP_MESH_NODE, parse_app_mesh_node),
            *mesh_feeds(catalog.meshes),
        ]
        if not settings.dry_run:  # which is to show what would happen once the controller stops
            feeds.append(controller_feed(catalog.meshes))
    return feeds


def _source_feed(catalog: Catalog, kind: Kind, parse: Callable[[Body], Source]) -> Feed:
    def put(body: Body) -> None:
        catalog.put_source(parse(body), parse_stored(body))

    return Feed(kind, put, catalog.drop_source)
