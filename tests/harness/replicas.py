"""Passes one cluster's exports to another's lease, with no gRPC between them."""

import ipaddress

from envoy.service.discovery.v3 import discovery_pb2

from rollcall.model.sources import SourceKey
from rollcall.remote.lease import PeerLease
from rollcall.remote.messages import Origin, decode
from rollcall.serve.xds.cache import Cache
from rollcall.serve.xds.exports import ExportResources
from rollcall.serve.xds.stream import Stream
from rollcall.serve.xds.subscription import Delta
from rollcall.wire import peering
from rollcall.wire.peering_pb2 import Offer

WEB = SourceKey("clusterset", "shop", "web")
NAME = "web.shop.svc.clusterset.local"
ENDPOINTS, CONTRACT = (f"{part}/service/shop/web" for part in ("endpoints", "contract"))
RANGES = [ipaddress.ip_network("10.0.0.0/8")]


class Replica:
    """One of an exporting cluster's, with one subscriber."""

    def __init__(self, world, uid=None):
        self.staleness = None
        exports = world.shards.exports
        self.offers = ExportResources(exports, uid or exports.cluster, lambda: self.staleness, 60)
        self.reconnect()

    def reconnect(self):
        self.stream, self.nonce = Stream(Cache([], self.offers.cache), Delta, "", lambda: None), ""

    def message(self):
        self.offers.rebuild()
        asked = {"node": {"id": "x"}, "type_url": peering.TYPE_URL, "response_nonce": self.nonce}
        self.stream.receive(discovery_pb2.DeltaDiscoveryRequest(**asked).SerializeToString())
        [data] = self.stream.responses()
        self.nonce = discovery_pb2.DeltaDiscoveryResponse.FromString(data).nonce
        return data

    def tell(self, lease):
        whole = not self.nonce
        lease.apply(message := decode(self.message()), whole=whole)
        return message


def lease_on(name, world):
    return PeerLease(Origin(name, RANGES), 35, world.shards.cluster_set)


def ips(world):
    merged = world.shards.merged(WEB)
    return merged and sorted(ip for backend in merged.backends for ip in backend.ips)


def edited(data, name, edit):
    response = discovery_pb2.DeltaDiscoveryResponse.FromString(data)
    [resource] = (each for each in response.resources if each.name == name)
    edit(offer := Offer.FromString(resource.resource.value), resource)
    resource.resource.value = offer.SerializeToString()
    return response.SerializeToString()
