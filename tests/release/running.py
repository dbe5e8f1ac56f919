"""A cluster and an operator, set up alike to capture the release's state and to replay it."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest

from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness import xds
from tests.harness.operator import STATE_NAMESPACE, Operator
from tests.harness.waiting import eventually

NAMESPACE = "shop"
PEER_MESSAGE = Path(__file__).with_name("peer-message.bin")
# In an order in which they can be created.
COLLECTIONS = {
    "mesh": "/apis/appmesh.k8s.aws/v1beta2/meshes",
    "pod": f"/api/v1/namespaces/{NAMESPACE}/pods",
    "virtualnode": f"/apis/rollcall.dev/v1/namespaces/{NAMESPACE}/virtualnodes",
    "appmesh-virtualnode": f"/apis/appmesh.k8s.aws/v1beta2/namespaces/{NAMESPACE}/virtualnodes",
    "cloudmapimport": f"/apis/rollcall.dev/v1/namespaces/{NAMESPACE}/cloudmapimports",
    "service": f"/api/v1/namespaces/{NAMESPACE}/services",
    "endpointslice": f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices",
    "localinstances": "/apis/rollcall.dev/v1/localinstances",
    "lease": f"/apis/coordination.k8s.io/v1/namespaces/{STATE_NAMESPACE}/leases",
    "configmap": f"/api/v1/namespaces/{STATE_NAMESPACE}/configmaps",
}
SOURCES = "virtualnode", "appmesh-virtualnode", "cloudmapimport", "service"
_ONLY_OURS = {
    "endpointslice": {"labelSelector": "endpointslice.kubernetes.io/managed-by=rollcall.dev"},
    "configmap": {"labelSelector": "app.kubernetes.io/name=rollcall"},
}


def objects(cluster, kind):
    return cluster.api.list(COLLECTIONS[kind], **_ONLY_OURS.get(kind, {}))


class Running:
    """An operator with every output on, whose peer "west" says what the release once said."""

    def __init__(self, cluster, peer_port, program):
        self.cluster = cluster
        self.dns_port, self.xds_port = free_ports(2)
        self.operator = Operator(cluster, "operator")
        self.operator.program = program
        self.operator.start(
            "--app-mesh",
            "--cloud-map-resync=2s",
            f"--dns-listen=127.0.0.1:{self.dns_port}",
            "--dns-zone=shop.internal",
            f"--xds-listen=127.0.0.1:{self.xds_port}",
            f"--peer=west=127.0.0.1:{peer_port}",
            "--peer-cidr=west=198.19.9.0/24",
            "--peer-lease=1h",
        )

    def json_of(self, command):
        done = self.cluster.rollcall(*command.split())
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def wait_until_settled(self, services):
        """Wait until it has acted on a listing of each service, as the next listings show."""

        def listings():
            calls = self.cluster.emulator.journal()
            listed = [call["service"] for call in calls if call["operation"] == "ListInstances"]
            return {service: listed.count(service) for service in services}

        before = listings()
        eventually(lambda: [s for s, count in listings().items() if count < before[s] + 3], [])
        eventually(lambda: self.operator.metric("rollcall_peer_endpoints"), 2)
        eventually(lambda: self.operator.metric("rollcall_imports", state="unknown"), 0)


@contextlib.contextmanager
def running(cluster, program=ROLLCALL):
    with _replayed_peer() as port:
        started = Running(cluster, port, program)
        try:
            yield started
        finally:
            started.operator.stop()
            print(log := started.operator.log())
    assert "Traceback" not in log
    assert "Grant that through RBAC" not in log


def message_of(xds_port):
    """The first message that a peer would get, as it is on the wire."""
    url = "type.googleapis.com/rollcall.peering.v1.Offer"
    request = DeltaDiscoveryRequest(node={"id": "peer"}, type_url=url).SerializeToString()
    answered = threading.Event()

    def requests():
        yield request
        answered.wait()

    with xds.channel(xds_port) as channel:
        call = channel.stream_stream(xds.ADS + "DeltaAggregatedResources")
        try:
            return next(call(requests(), timeout=30))
        finally:
            answered.set()


@contextlib.contextmanager
def _replayed_peer():
    def answer(requests, _):
        next(requests)
        yield PEER_MESSAGE.read_bytes()
        with contextlib.suppress(grpc.RpcError):
            list(requests)  # keeps the stream open until the subscriber leaves

    methods = {"DeltaAggregatedResources": grpc.stream_stream_rpc_method_handler(answer)}
    handler = grpc.method_handlers_generic_handler(xds.ADS.strip("/"), methods)
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool, [handler])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()
