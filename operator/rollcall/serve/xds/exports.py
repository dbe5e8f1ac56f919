"""This cluster's exports, as the resources that peers subscribe to."""

import asyncio
import contextlib
import itertools
import math
import secrets
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from rollcall.catalog.export_limits import Size, Sizes
from rollcall.catalog.exports import Exports
from rollcall.model.backends import Backend, Backends, order_of
from rollcall.model.exports import Export
from rollcall.model.sources import SourceKey
from rollcall.runtime.pacing import SERVING_RATE, Limiter, cooperatively
from rollcall.serve.xds.cache import Builder, TypeCache
from rollcall.serve.xds.pieces import Encoded, Follower, Pieces
from rollcall.serve.xds.resources import Payload, Resource, ResourceType
from rollcall.wire.peering import HEARTBEAT_PERIOD, TYPE_URL
from rollcall.wire.peering_pb2 import Contract, Endpoints, Heartbeat, Offer

EXPORTS = ResourceType(TYPE_URL, "Export", wildcard=True, complete=True)

_FRAMING_BYTES = 420
"""The most that an export's two resources take beside their key, ports and endpoints."""


class ExportResources:
    """Keeps the resources that peers subscribe to in step with the exports."""

    def __init__(
        self,
        exports: Exports,
        cluster_uid: str,
        staleness: Callable[[], float | None],
        limit: float,
    ) -> None:
        """`staleness` tells for how long the cluster has been out of sight, if it is."""
        self.cache = TypeCache(EXPORTS)
        self._exports = exports
        self._cluster_uid = cluster_uid
        self._staleness = staleness
        self._limit = limit
        self._session = secrets.token_hex(8)
        self._sequence = itertools.count(1)
        self._dirty = {*exports.marked(), *exports.standard()}
        self._offers: dict[SourceKey, _Offers] = {}
        self._sizes = Sizes()
        self._dormant: set[SourceKey] = set()
        self._announced_dormant: set[SourceKey] = set()
        self._outdated = asyncio.Event()
        exports.changed.subscribe(self._touch)
        exports.drained.subscribe(lambda _: self._outdated.set())

    async def run(self) -> NoReturn:
        limiter = Limiter(SERVING_RATE)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_PERIOD):
                    await self._outdated.wait()
            await self.prepare()
            self.rebuild()
            await limiter.acquire()

    async def prepare(self) -> None:
        """Do the bulk of the next `rebuild`, without holding up the event loop."""
        async for key in cooperatively(list(self._dirty)):
            self._measure(key)

    def rebuild(self) -> None:
        """Rebuild the changed exports and the heartbeat.

        They change in one step, so that no response has a change without a heartbeat.
        """
        if self._dirty:
            self._rebuild_exports()
        self._outdated.clear()
        self.cache.replace(None, [Resource.of("heartbeat", Offer(heartbeat=self._heartbeat()))])

    def _rebuild_exports(self) -> None:
        for key in self._dirty:
            self._measure(key)
        # An export that gains or loses its room is then among the changed ones.
        self._exports.hold_back(excess := self._sizes.over_limits())
        dirty, self._dirty = self._dirty, set()
        for key in dirty:
            export = self._exports.get(key)
            self.cache.offer(key, self._offers[key].resources(export) if export else {})
        self._dormant -= dirty
        self._dormant.update(filter(self._exports.is_dormant, dirty))
        self._announce_dormant(room=self._sizes.spare_bytes(excess) // _FRAMING_BYTES)

    def _announce_dormant(self, room: int) -> None:
        """They take only the room that is left, so that they never cost an export its place."""
        wanted = self._dormant if len(self._dormant) <= room else set(sorted(self._dormant)[:room])
        for key in wanted ^ self._announced_dormant:
            name = f"dormant/{key}"
            self.cache.put(name, Resource.of(name, Offer()) if key in wanted else None)
        self._announced_dormant = set(wanted)

    def _measure(self, key: SourceKey) -> None:
        offers = self._offers.pop(key, None)
        if export := self._exports.candidate(key):
            if offers is None or offers.contract != export.contract:
                offers = _Offers(export)
            self._sizes.put(key, offers.size(export))
            self._offers[key] = offers
        else:
            self._sizes.drop(key)

    def _touch(self, key: SourceKey) -> None:
        self._dirty.add(key)
        self._outdated.set()

    def _heartbeat(self) -> Heartbeat:
        view = Heartbeat.CURRENT
        if (staleness := self._staleness()) is not None:
            view = Heartbeat.STALE if staleness < self._limit else Heartbeat.TOO_STALE
        return Heartbeat(
            cluster=self._exports.cluster,
            cluster_uid=self._cluster_uid,
            session=self._session,
            sequence=next(self._sequence),
            view=view,
            draining=self._exports.draining,
        )


class _Offers(Follower[Encoded]):
    """An export's two resources, for as long as its contract stays the same."""

    def __init__(self, export: Export) -> None:
        self.contract = export.contract
        # A digest disregards the order of the ports, on which the endpoints depend.
        self._ports = sorted(export.contract.ports)
        self._listed_ports = Contract(
            ports=[
                Contract.Port(
                    name=p.name,
                    number=int(p.port.port),
                    protocol=p.port.protocol,
                    app_protocol=p.app_protocol,
                )
                for p in self._ports
            ]
        )
        self._endpoints = Pieces()

    def size(self, export: Export) -> Size:
        """Return the room that the export needs.

        Its age is not measured: holding it back changes that, which must not let it in again.
        """
        self.catch_up(Backends.joined(export.backends))
        fixed = _FRAMING_BYTES + 2 * len(str(self.contract.key)) + self._listed_ports.ByteSize()
        fixed += terms.ByteSize() if (terms := _terms(export)) else 0
        return Size(
            len(self._endpoints), fixed + self._head(export).ByteSize() + self._endpoints.size
        )

    def resources(self, export: Export) -> dict[str, Builder]:
        """Return builders, so that nothing is joined while no peer is connected."""
        contract, endpoints = (f"{part}/{self.contract.key}" for part in ("contract", "endpoints"))
        return {
            contract: partial(self._contract_resource, contract, export),
            endpoints: partial(self._endpoints_resource, endpoints, export),
        }

    def _contract_resource(self, name: str, export: Export) -> Resource:
        since = int(export.since) if math.isfinite(export.since) else 0
        contract = Contract(
            ports=self._listed_ports.ports,
            digest=self.contract.digest,
            since=since,
            terms=_terms(export),
        )
        return Resource.of(name, Offer(contract=contract))

    def _endpoints_resource(self, name: str, export: Export) -> Resource:
        head = self._head(export)
        head.trigger = int(export.trigger or 0)  # not measured, since replicas differ on it
        endpoints = Payload.of(head, self.made_from(Backends.joined(export.backends)))
        offer = Payload.of(Offer(), endpoints.message.as_field(Offer.ENDPOINTS_FIELD_NUMBER))
        return Resource.of(name, offer)

    def _head(self, export: Export) -> Endpoints:
        return Endpoints(digest=self.contract.digest, unknown=export.unknown)

    def _make(self) -> Encoded:
        return Encoded.joined(self._endpoints)

    def _add(self, backend: Backend) -> None:
        endpoint = Endpoints.Endpoint(
            uid=backend.uid,
            addresses=backend.ips,
            ports=[backend.ports.get(port, 0) for port in self._ports],
            hostname=backend.hostname,
            region=backend.region,
            zone=backend.zone,
            labels=backend.labels,
            service_account=backend.service_account,
        )
        piece = Endpoints(ready=[endpoint]).SerializeToString(deterministic=True)
        self._endpoints.put(order_of(backend), piece)

    def _remove(self, backend: Backend) -> None:
        self._endpoints.put(order_of(backend), b"")


def _terms(export: Export) -> Contract.Terms | None:
    if export.terms is None:
        return None
    return Contract.Terms(**export.terms._asdict(), annotated=export.annotated)
