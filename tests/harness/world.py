"""A catalog and what is served from it, for tests that have no API server."""

import itertools

from rollcall.catalog.names import Names
from rollcall.catalog.slices import Slices
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.store import Catalog
from rollcall.model.names import NameRules
from rollcall.serve.xds.cache import Cache
from rollcall.serve.xds.types import TYPES
from tests.harness import records


class World:
    def __init__(self):
        self.catalog, self.slices, self.ips = Catalog(), Slices(), {}
        names = Names(self.catalog, NameRules("cluster.local", ["apps.internal"], []))
        self.snapshots = Snapshots(self.catalog, self.slices, names, behind_cluster_ips=True)
        self.cache = Cache(TYPES)
        self._hosts = itertools.count(1)
        for number, zone in ((1, "a"), (2, "b")):
            place = {"topology.kubernetes.io/region": "east", "topology.kubernetes.io/zone": zone}
            self.catalog.put_node(records.node(f"node-{number}", labels=place))

    def node(self, name, cloud_map=None, **options):
        self.catalog.put_source(
            *records.virtual_node(name, cloud_map, labels={"app": name}, **options)
        )

    def service(self, name, **options):
        options = {"selector": {"app": name}, "clusterIPs": ["10.96.0.1"], **options}
        self.catalog.put_source(*records.service(name, uid=f"service-{name}", **options))

    def pod(self, name, app, ip=None, **options):
        self.ips[name] = ip or f"10.0.0.{next(self._hosts)}"
        self.catalog.put_pod(
            records.pod(name, {"app": app}, **{"ips": [self.ips[name]], **options})
        )

    def settle(self):
        self.cache.update(self.snapshots.publish().changed)
