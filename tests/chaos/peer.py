"""A peer cluster that is only a script. It speaks the protocol, and some of what it says is bad."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryResponse

from rollcall.model.contracts import Contract, ContractPort
from rollcall.model.pods import PortRef
from rollcall.model.sources import SourceKey
from rollcall.wire.peering import ADS, TYPE_URL
from rollcall.wire.peering_pb2 import Offer

RANGE = "198.19.220.0/22"


def export(namespace, name, ips, *, ports=(("http", 80),), digest=None):
    """Return the two resources of an exported Service, by name."""
    key = SourceKey("service", namespace, name)
    contract = Contract(key, tuple(ContractPort(p, PortRef(n, "TCP"), "") for p, n in ports))
    digest = digest or contract.digest
    described = [{"name": p, "number": n, "protocol": "TCP"} for p, n in ports]
    ready = [{"uid": ip, "addresses": [ip], "ports": [8080] * len(ports)} for ip in ips]
    offers = {
        f"contract/{key}": Offer(contract={"ports": described, "digest": digest, "since": 1}),
        f"endpoints/{key}": Offer(endpoints={"digest": digest, "ready": ready}),
    }
    return {name: offer.SerializeToString() for name, offer in offers.items()}


class Peer:
    """Sends each subscriber what has changed, with a heartbeat at least once a second."""

    NAME = "west"

    def __init__(self):
        self._resources, self._changed = {}, threading.Condition()
        self._session, self._outages, self._sequence = 1, 0, itertools.count(1)
        method = grpc.stream_stream_rpc_method_handler(self._stream)
        handler = grpc.method_handlers_generic_handler(ADS, {"DeltaAggregatedResources": method})
        self._server = grpc.server(ThreadPoolExecutor(16), [handler])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()

    def offer(self, resources):
        with self._changed:
            self._resources = self._resources | resources
            self._changed.notify_all()

    def withdraw(self, names):
        with self._changed:
            self._resources = {k: v for k, v in self._resources.items() if k not in names}
            self._changed.notify_all()

    def go_away(self):
        """End every stream and refuse new ones. It comes back as another replica would."""
        self._outages += 1

    def come_back(self):
        self._session += 1
        self._outages -= 1

    def _stream(self, requests, _):
        session, sent = self._session, {}
        for _ in requests:
            with self._changed:
                self._changed.wait_for(lambda sent=sent: self._resources != sent, 1)
                resources = self._resources
            if self._outages or session != self._session:
                return
            yield self._message(session, resources, sent)
            sent = resources

    def _message(self, session, resources, sent):
        sequence = next(self._sequence)
        beat = {"cluster": self.NAME, "cluster_uid": "1", "session": str(session)}
        changed = {name: value for name, value in resources.items() if sent.get(name) != value}
        changed["heartbeat"] = Offer(heartbeat=beat | {"sequence": sequence}).SerializeToString()
        return DeltaDiscoveryResponse(
            type_url=TYPE_URL,
            nonce=str(sequence),
            resources=[
                {"name": name, "resource": {"type_url": TYPE_URL, "value": value}}
                for name, value in changed.items()
            ],
            removed_resources=sent.keys() - resources.keys(),
        ).SerializeToString()
