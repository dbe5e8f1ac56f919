"""This cluster's exports, as the resources that peers subscribe to."""

import asyncio
import contextlib
import itertools
import math
import secrets
from collections.abc import Callable
from typing import NoReturn

from rollcall.catalog.export_limits import Size, Sizes
from rollcall.catalog.exports import Exports
from rollcall.model.backends import Backend
from rollcall.model.contracts import ContractPort
from rollcall.model.exports import Export
from rollcall.model.sources import SourceKey
from rollcall.serve.xds.cache import TypeCache
from rollcall.serve.xds.resources import Resource, ResourceType
from rollcall.wire.peering import HEARTBEAT_PERIOD, TYPE_URL
from rollcall.wire.peering_pb2 import Contract, Endpoints, Heartbeat, Offer

EXPORTS = ResourceType(TYPE_URL, "Export", wildcard=True, complete=True)

_MIN_INTERVAL = 0.02
_FRAMING_BYTES = 400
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
        self._dirty = set(exports.marked())
        self._sizes = Sizes()
        self._outdated = asyncio.Event()
        exports.changed.subscribe(self._touch)
        exports.drained.subscribe(lambda _: self._outdated.set())

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_PERIOD):
                    await self._outdated.wait()
            self.rebuild()
            await asyncio.sleep(_MIN_INTERVAL)

    def rebuild(self) -> None:
        """Rebuild the changed exports and the heartbeat.

        They change in one step, so that no response has a change without a heartbeat.
        """
        offers = self._measure() if self._dirty else {}
        dirty, self._dirty = self._dirty, set()
        self._outdated.clear()
        for key in dirty:
            resources = []
            if export := self._exports.get(key):
                contract, endpoints = offers.get(key) or _offers(export)
                resources.append(Resource.of(f"contract/{key}", contract))
                resources.append(Resource.of(f"endpoints/{key}", endpoints))
            self.cache.replace(key, resources)
        self.cache.replace(None, [Resource.of("heartbeat", Offer(heartbeat=self._heartbeat()))])

    def _measure(self) -> dict[SourceKey, tuple[Offer, Offer]]:
        """Return the offers of the changed exports, having held back any that do not fit.

        An export that gains or loses its room is then among the changed ones.
        """
        offers = {}
        for key in self._dirty:
            if export := self._exports.candidate(key):
                offers[key] = _offers(export)
                self._sizes.put(key, _size(key, *offers[key]))
            else:
                self._sizes.drop(key)
        self._exports.hold_back(self._sizes.over_limits())
        return offers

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


def _size(key: SourceKey, contract: Offer, endpoints: Offer) -> Size:
    """Return the room that an export needs.

    Its age is not measured: holding an export back changes that, which must not let it in again.
    """
    ports = Contract(ports=contract.contract.ports).ByteSize()
    total = _FRAMING_BYTES + 2 * len(str(key)) + ports + endpoints.ByteSize()
    return Size(len(endpoints.endpoints.ready), total)


def _offers(export: Export) -> tuple[Offer, Offer]:
    """Return an export's contract and its endpoints."""
    digest = export.contract.digest
    # A digest disregards the order of the ports, on which the endpoints depend.
    ports = sorted(export.contract.ports)
    contract = Contract(
        ports=[
            Contract.Port(
                name=p.name,
                number=int(p.port.port),
                protocol=p.port.protocol,
                app_protocol=p.app_protocol,
            )
            for p in ports
        ],
        digest=digest,
        since=int(export.since) if math.isfinite(export.since) else 0,
    )
    endpoints = Endpoints(
        digest=digest, unknown=export.unknown, ready=[_endpoint(b, ports) for b in export.backends]
    )
    return Offer(contract=contract), Offer(endpoints=endpoints)


def _endpoint(backend: Backend, ports: list[ContractPort]) -> Endpoints.Endpoint:
    return Endpoints.Endpoint(
        uid=backend.uid,
        addresses=backend.ips,
        ports=[backend.ports.get(port, 0) for port in ports],
        hostname=backend.hostname,
        region=backend.region,
        zone=backend.zone,
        labels=backend.labels,
        service_account=backend.service_account,
    )
