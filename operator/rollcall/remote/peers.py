"""Subscribing to each peer's xDS server."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

import grpc
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest

from rollcall.catalog.clusterset import ClusterSet
from rollcall.model.bodies import Body
from rollcall.model.problems import RollcallError
from rollcall.remote.lease import PeerLease
from rollcall.remote.messages import Message, Origin, Refusal, decode, oversized, summary_of
from rollcall.runtime import metrics
from rollcall.runtime.pacing import backoff
from rollcall.runtime.settings import Settings
from rollcall.runtime.values import Peer
from rollcall.wire import peering
from rollcall.wire.peering_pb2 import Heartbeat
from rollcall.wire.tls import Certificates

log = logging.getLogger(__name__)

_REFUSALS = "AddressRefused", "InvalidMessage", "Oversized", "WrongCluster"
_LEFT_OUT = (
    ("endpoint", "AddressRefused"),
    ("endpoint", "InvalidMessage"),
    ("export", "InvalidMessage"),
    ("export", "Oversized"),
)
# Each attempt is a new connection, to any of the name's addresses, and so may find another replica.
_OPTIONS = {
    "grpc.use_local_subchannel_pool": 1,
    "grpc.service_config": json.dumps(
        {"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]}
    ),
    "grpc.service_config_disable_resolution": 1,
    "grpc.enable_http_proxy": 0,  # a proxy in the environment is there for AWS or Kubernetes
    "grpc.max_receive_message_length": peering.MAX_MESSAGE_BYTES,
}


class Peers:
    """Keeps a subscription to each peer."""

    def __init__(self, settings: Settings, cluster_name: str, cluster_set: ClusterSet) -> None:
        """Raises RollcallError if the flags do not fit together."""
        _check(settings, cluster_name)
        self.ready = True  # two clusters that each waited for the other would never start
        self.admin_routes = {"/peers": self._describe}
        files = settings.tls_files if settings.has_mutual_tls else None
        certificates = Certificates(*files, metrics.count_tls_reload) if files else None
        node = f"{cluster_name}/{socket.gethostname()}"
        self._links = [_Link(p, node, settings, certificates, cluster_set) for p in settings.peer]

    async def run(self, _: Callable[[], Awaitable[None]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for link in self._links:
                tasks.create_task(link.subscribe())
                tasks.create_task(link.expire_when_silent())

    def _describe(self, _: Mapping[str, str]) -> list[Body]:
        return [link.describe() for link in self._links]


class _Link:
    """The subscription to one peer, which reconnects for as long as it runs."""

    def __init__(
        self,
        peer: Peer,
        node: str,
        settings: Settings,
        certificates: Certificates | None,
        cluster_set: ClusterSet,
    ) -> None:
        origin = Origin(peer.name, [each for name, each in settings.peer_cidr if name == peer.name])
        self._lease = lease = PeerLease(origin, settings.peer_lease, cluster_set)
        self._peer = peer
        self._node = node
        self._certificates = certificates
        self._timeout = max(settings.peer_lease / 3, peering.HEARTBEAT_PERIOD * 2)
        self._failures = 0
        self._last_error: str | None = None
        metrics.PEER_LEASE.labels(peer.name).set_function(lambda: lease.remaining)
        metrics.PEER_STALE.labels(peer.name).set_function(lambda: lease.state == "Stale")
        metrics.PEER_ENDPOINTS.labels(peer.name).set_function(self._endpoints)
        for reason in _REFUSALS:
            metrics.PEER_REFUSALS.labels(peer.name, reason)
        for part, reason in _LEFT_OUT:
            count = partial(self._left_out, part, reason)
            metrics.PEER_LEFT_OUT.labels(peer.name, part, reason).set_function(count)

    async def expire_when_silent(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._lease.remaining or peering.HEARTBEAT_PERIOD)
            if not self._lease.remaining:
                self._lease.expire()

    async def subscribe(self) -> NoReturn:
        while True:
            try:
                async with self._channel() as channel:
                    failure = await self._listen(channel)
            except RollcallError as error:
                metrics.PEER_REFUSALS.labels(self._peer.name, error.problem.reason).inc()
                failure = f"Its message is refused. {error}"
            except (TimeoutError, asyncio.InvalidStateError):
                failure = "It has stopped answering."
            except grpc.aio.AioRpcError as error:
                failure = f"Cannot subscribe: {(error.details() or error.code().name)[:500]}"
            if failure != self._last_error:
                log.warning("The peer %s at %s: %r", self._peer.name, self._peer.address, failure)
            self._last_error, self._failures = failure, self._failures + 1
            await asyncio.sleep(
                backoff(self._failures, first=0.05, limit=min(self._timeout / 4, 3))
            )

    def describe(self) -> Body:
        return {
            "name": self._peer.name,
            "address": str(self._peer.address),
            "state": self._lease.state,
            "leaseSeconds": round(self._lease.remaining),
            "exports": len(self._lease.published),
            "endpoints": self._endpoints(),
            "leftOutExports": self._left_out("export"),
            "leftOutEndpoints": self._left_out("endpoint"),
            "problem": self._last_error or summary_of(self._refusals()) or None,
        }

    def _refusals(self) -> Iterator[Refusal]:
        return (each for refusals in self._lease.refusals.values() for each in refusals)

    def _left_out(self, part: str, reason: str | None = None) -> int:
        of_part = (each for each in self._refusals() if each.part == part)
        return sum(each.number for each in of_part if reason in (None, each.problem.reason))

    def _count_refusals(self, message: Message) -> None:
        """Count a message once for each reason for which a part of it is left out."""
        sent, refusals = {*message.contracts, *message.endpoints}, self._lease.refusals
        for reason in {each.problem.reason for key in sent for each in refusals.get(key, ())}:
            metrics.PEER_REFUSALS.labels(self._peer.name, reason).inc()

    def _endpoints(self) -> int:
        return sum(len(export.backends) for export in self._lease.published.values())

    async def _listen(self, channel: grpc.aio.Channel) -> str:
        """Read one stream until it ends, and return why it did.

        A refused message ends the stream too: only a new one, which starts with the whole state,
        can then be trusted.
        """
        call: Any = channel.stream_stream(f"/{peering.ADS}/DeltaAggregatedResources")()
        request = DeltaDiscoveryRequest(node={"id": self._node}, type_url=peering.TYPE_URL)
        while data := await self._exchange(call, request.SerializeToString()):
            message = decode(data)
            self._lease.apply(message, whole=request.HasField("node"))
            self._count_refusals(message)
            if message.heartbeat.view != Heartbeat.CURRENT:
                return "Its replica cannot watch its cluster, so another is being looked for."
            self._last_error, self._failures = None, 0
            request = DeltaDiscoveryRequest(type_url=peering.TYPE_URL, response_nonce=message.nonce)
        return "It has ended the stream."

    async def _exchange(self, call: Any, request: bytes) -> bytes | None:
        try:
            async with asyncio.timeout(self._timeout):
                await call.write(request)
                data = await call.read()
        except grpc.aio.AioRpcError as error:
            if "larger than max" in (error.details() or ""):
                raise oversized(f"It is over {peering.MAX_MESSAGE_BYTES >> 20} MiB.") from error
            raise
        return data if isinstance(data, bytes) else None

    def _channel(self) -> grpc.aio.Channel:
        target, options = f"dns:///{self._peer.address}", list(_OPTIONS.items())
        if not self._certificates:
            return grpc.aio.insecure_channel(target, options)
        self._certificates.refresh()
        chain, key, authorities = self._certificates.pems
        credentials = grpc.ssl_channel_credentials(authorities, key, chain)
        named = "grpc.ssl_target_name_override", self._peer.name
        return grpc.aio.secure_channel(target, credentials, [*options, named])


def _check(settings: Settings, cluster_name: str) -> None:
    names = [cluster_name.lower(), *(peer.name.lower() for peer in settings.peer)]
    ranged = {name for name, _ in settings.peer_cidr}
    for name, address in settings.peer:
        if names.count(name.lower()) > 1:
            raise RollcallError(
                "InvalidPeer", f"Two clusters are named {name}; each needs its own."
            )
        if name not in ranged:
            cause = f"Say which addresses the peer {name} may send, with --peer-cidr {name}=CIDR."
            raise RollcallError("InvalidPeer", cause)
        if not (address.is_loopback or settings.has_mutual_tls):
            raise RollcallError(
                "InvalidPeer",
                f"The peer {name} is not on loopback, so it needs mutual TLS: give --xds-tls-cert, "
                "--xds-tls-key and --xds-tls-ca (xds.tlsSecret in the chart).",
            )
