"""A catalog and what is served from it, for tests that have no API server."""

import itertools

from rollcall.catalog.names import Names
from rollcall.catalog.snapshots import Snapshots
from rollcall.catalog.state import ClusterState
from rollcall.model.routes.route import ROUTE_KINDS
from rollcall.runtime.pacing import finish
from rollcall.runtime.settings import Settings
from rollcall.serve.xds.cache import Cache
from rollcall.serve.xds.types import served_types
from tests.harness import records


class World:
    def __init__(self, name="here", **flags):
        self.settings = Settings.read(
            {"xds_listen": "127.0.0.1:0", "dns_zone": ["apps.internal"], **flags}
        )
        self.state, self.ips = ClusterState(self.settings, name), {}
        self.catalog, self.slices, self.shards = (
            self.state.catalog,
            self.state.slices,
            self.state.shards,
        )
        self.names = Names(self.catalog, self.settings.name_rules)
        self.snapshots = Snapshots(self.state, self.names, behind_cluster_ips=True)
        self.cache = Cache(served_types(self.settings))
        self._hosts, self._generations = itertools.count(1), itertools.count(1)
        for number, zone in ((1, "a"), (2, "b")):
            place = {"topology.kubernetes.io/region": "east", "topology.kubernetes.io/zone": zone}
            self.catalog.put_node(records.node(f"node-{number}", labels=place))

    def node(self, name, cloud_map=None, **options):
        self.catalog.put_source(
            *records.virtual_node(name, cloud_map, labels={"app": name}, **options)
        )

    def service(self, name, **options):
        options = {"selector": {"app": name}, "clusterIPs": ["10.96.0.1"], **options}
        self.catalog.put_source(*records.service(name, **{"uid": f"service-{name}", **options}))

    def pod(self, name, app, ip=None, **options):
        self.ips[name] = ip or f"10.0.0.{next(self._hosts)}"
        self.catalog.put_pod(
            records.pod(name, {"app": app}, **{"ips": [self.ips[name]], **options})
        )

    def route(self, body, **metadata):
        """Create or edit a route. Each edit has a generation of its own."""
        api = ROUTE_KINDS[body["kind"].lower()]
        self.state.routes.put(
            api, records.served(body, generation=next(self._generations), **metadata)
        )

    def settle(self):
        self.cache.update(self.snapshots.publish())
        finish(self.cache.refreshing())
