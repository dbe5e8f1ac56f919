"""Everything that a replica knows."""

from rollcall.catalog.multicluster import Multicluster
from rollcall.catalog.routes import Routes
from rollcall.catalog.shards import Shards
from rollcall.catalog.slices import Slices
from rollcall.catalog.store import Catalog
from rollcall.catalog.tables import Tables
from rollcall.runtime.settings import Settings


class ClusterState:
    """The catalog and the stores beside it, which the watches fill and the outputs read."""

    def __init__(self, settings: Settings, cluster_name: str, cluster_uid: str = "") -> None:
        self.catalog = Catalog(settings.scope)
        self.slices = Slices(are_written=settings.endpoint_slices)
        self.slices.changed.subscribe(
            lambda key: self.catalog.set_hand_written(key, self.slices.hand_written(key))
        )
        self.tables = Tables()
        self.routes = Routes()
        self.multicluster = Multicluster(is_on=settings.multicluster)
        self.shards = Shards(
            self.catalog,
            self.slices,
            self.multicluster,
            cluster_name,
            (peer.name for peer in settings.peer),
            settings.import_cidr,
            settings.exports_disabled_reason,
            cluster_uid,
        )
