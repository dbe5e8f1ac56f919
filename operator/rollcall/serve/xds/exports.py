"""This cluster's exports, as the resources that peers subscribe to."""

import asyncio
import contextlib
import itertools
import math
import secrets
from collections.abc import Callable, Iterator
from typing import NoReturn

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
        dirty, self._dirty = self._dirty, set()
        self._outdated.clear()
        for key in dirty:
            export = self._exports.get(key)
            self.cache.replace(key, _resources(export) if export else ())
        self.cache.replace(None, [Resource.of("heartbeat", Offer(heartbeat=self._heartbeat()))])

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


def _resources(export: Export) -> Iterator[Resource]:
    key, digest = export.contract.key, export.contract.digest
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
    yield Resource.of(f"contract/{key}", Offer(contract=contract))
    yield Resource.of(f"endpoints/{key}", Offer(endpoints=endpoints))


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
