"""An xDS client that sends exactly what a test tells it to."""

import queue
import threading

import grpc
from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.service.discovery.v3 import discovery_pb2

MESSAGES = {
    f"type.googleapis.com/{each.DESCRIPTOR.full_name}": each
    for each in (Cluster, ClusterLoadAssignment, Listener, RouteConfiguration)
}
CDS, EDS, LDS, RDS = MESSAGES
ADS = "/envoy.service.discovery.v3.AggregatedDiscoveryService/"


def request(url, *names, **fields):
    fields.setdefault("node", {"id": "test"})
    return discovery_pb2.DiscoveryRequest(type_url=url, resource_names=names, **fields)


def unpacked(body):
    return MESSAGES[body.type_url].FromString(body.value)


def addresses(assignment):
    sockets = (
        each.endpoint.address.socket_address
        for locality in assignment.endpoints
        for each in locality.lb_endpoints
    )
    return [f"{each.address}:{each.port_value}" for each in sockets]


def channel(port, ca=None, identity=None):
    # Channels would otherwise share a connection, and so a handshake.
    address, options = f"127.0.0.1:{port}", [("grpc.use_local_subchannel_pool", 1)]
    if ca is None:
        return grpc.insecure_channel(address, options)
    own = (identity.key.read_bytes(), identity.cert.read_bytes()) if identity else ()
    return grpc.secure_channel(
        address, grpc.ssl_channel_credentials(ca.read_bytes(), *own), options
    )


class Client:
    """State of the world."""

    def __init__(self, channel):
        self._channel = channel
        self._requests, self.responses = queue.Queue(), queue.Queue()
        method = channel.stream_stream(ADS + "StreamAggregatedResources")
        self._call = method(iter(self._requests.get, None))
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message):
        self._requests.put(message if isinstance(message, bytes) else message.SerializeToString())

    def receive(self):
        """The next response, or the error that has ended the stream."""
        return self.responses.get(timeout=30)

    def ask(self, message):
        self.send(message)
        return self.receive()

    def finish(self):
        self._requests.put(None)

    def close(self):
        self.finish()
        self._channel.close()

    def _read(self):
        try:
            for data in self._call:
                self.responses.put(discovery_pb2.DiscoveryResponse.FromString(data))
            self.responses.put(None)
        except grpc.RpcError as error:
            self.responses.put(error)
