"""What each watched kind becomes in the catalog. Handlers only record: none does any I/O."""

from collections.abc import Callable

from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog
from rollcall.catalog.tables import Tables
from rollcall.model.bodies import (
    ENDPOINT_SLICE,
    LOCAL_INSTANCES,
    NODE,
    POD,
    SERVICE,
    VIRTUAL_NODE,
    Body,
    Kind,
)
from rollcall.model.nodes import parse_node
from rollcall.model.pods import parse_pod
from rollcall.model.services import parse_service
from rollcall.model.slices import MANAGED_BY, MANAGER, parse_slice
from rollcall.model.sources import Source, parse_stored
from rollcall.model.tables import parse_table
from rollcall.model.virtualnodes import parse_virtual_node
from rollcall.watch.feed import Feed


def catalog_feeds(catalog: Catalog) -> list[Feed]:
    return [
        Feed(POD, lambda body: catalog.put_pod(parse_pod(body)), catalog.drop_pod),
        Feed(NODE, lambda body: catalog.put_node(parse_node(body)), catalog.drop_node),
        _source_feed(catalog, SERVICE, parse_service),
        _source_feed(catalog, VIRTUAL_NODE, parse_virtual_node),
    ]


def slice_feed(slices: Slices) -> Feed:
    ours = f"{MANAGED_BY}={MANAGER}"
    return Feed(ENDPOINT_SLICE, lambda body: slices.put(parse_slice(body)), slices.drop, ours)


def table_feed(tables: Tables) -> Feed:
    return Feed(LOCAL_INSTANCES, lambda body: tables.put(parse_table(body)), tables.drop)


def _source_feed(catalog: Catalog, kind: Kind, parse: Callable[[Body], Source]) -> Feed:
    def put(body: Body) -> None:
        catalog.put_source(parse(body), parse_stored(body))

    return Feed(kind, put, catalog.drop_source)
