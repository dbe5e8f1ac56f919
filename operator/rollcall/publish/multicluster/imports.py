"""Keeps a ServiceImport, and the Service derived from it, for each name that some cluster exports.

A reconcile writes what it can from what the watches show, and each write's echo brings the next.
"""

import re
import time
from collections.abc import Sequence

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import Condition
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import SERVICE, SERVICE_IMPORT, Body
from rollcall.model.conditions import READY
from rollcall.model.exports import Shard, agreement_of
from rollcall.model.multicluster.objects import NOT_OURS, ServiceImport, derived_key
from rollcall.model.multicluster.terms import Agreement
from rollcall.model.pods import family_of
from rollcall.model.problems import Problem
from rollcall.model.services import Service
from rollcall.model.sources import SourceKey
from rollcall.publish.conditions import as_written, beside_others
from rollcall.publish.events import Events
from rollcall.publish.multicluster import plan
from rollcall.publish.multicluster.slices import ImportSlices
from rollcall.publish.multicluster.view import View
from rollcall.publish.multicluster.writer import Writer
from rollcall.runtime.pacing import now
from rollcall.runtime.queue import WorkQueue

_RETRY_DELAY = 0.5
_ADDRESS_TIMEOUT = 5.0
"""For how long an import's address is refused before it is taken to have gone to another."""
_UNSUPPORTED_FAMILY = re.compile(r'"(IPv[46])": not configured on this cluster')


class ImportPublisher:
    def __init__(self, state: ClusterState, view: View, slices: ImportSlices, kube: Kube) -> None:
        self._state = state
        self._multicluster = state.multicluster
        self._view = view
        self._slices = slices
        self._kube = kube
        self._writer = Writer(kube)
        self._events = Events(kube)
        self._queue = WorkQueue("service-imports", self._reconcile, workers=8, min_interval=0.05)
        self._unsupported: set[str] = set()  # the IP families that this cluster has refused
        self._clashes: dict[SourceKey, str] = {}  # the UID of each import that has been reported
        self._refused_since: dict[SourceKey, float] = {}  # of the address that each import has

    async def run(self) -> None:
        for key in self._view.names():
            self._queue.add_routine(key)
        with (
            self._view.changed.subscribed(self._queue.add_routine),
            self._slices.reported.subscribed(self._queue.add_routine),
        ):
            await self._queue.run()

    async def _reconcile(self, key: SourceKey) -> bool:
        try:
            return await self._converge(key)
        except KubeError as error:
            if error.status != 409:
                raise
            self._queue.add_after(key, _RETRY_DELAY)  # our view was behind
            return True

    async def _converge(self, key: SourceKey) -> bool:
        api, shards = await self._writer.served(SERVICE_IMPORT), self._view.shards(key)
        agreement, found = agreement_of(shards), self._multicluster.imports.get(key)
        reported = self._clashes.pop(key, None)
        if not self._state.catalog.scope.has(key.namespace):
            return False
        if agreement is None:
            return await self._remove(key)
        if found is None:
            if key.namespace not in self._multicluster.namespaces:
                return False
            await self._kube.create(api.path(key.namespace), plan.new_import(api, key, agreement))
            return True
        if not found.is_ours:
            self._clashes[key] = found.uid
            if reported != found.uid:
                await self._events.warn_of(api, key, found.uid, NOT_OURS)
            return False
        return not found.deleting and await self._update(found, agreement, shards)

    async def _remove(self, key: SourceKey) -> bool:
        """The garbage collector takes the slices with their Service."""
        self._writer.forget(key)
        self._refused_since.pop(key, None)
        if ours := self._multicluster.our_import(key):
            await self._writer.delete(await self._path(key), ours.stored.version)
        if derived := self._view.derived_service(key):
            await self._delete(derived)
        return bool(ours or derived)

    async def _update(
        self, ours: ServiceImport, agreement: Agreement, shards: Sequence[Shard]
    ) -> bool:
        key, path, version = ours.key, await self._path(ours.key), ours.stored.version
        derived = self._view.derived_service(key)
        if await self._writer.patch(
            key, path, version, plan.import_patch(ours, agreement, derived)
        ):
            return True
        try:
            problem = await self._sync_service(ours, agreement, derived)
        except KubeError as error:
            if error.unavailable or error.status == 409:
                raise
            problem = self._refusal(key, error)
        problem = problem or self._slices.problems.get(key)
        problem = problem or self._state.shards.refused_reason(key)
        listed = {each["cluster"] for each in ours.stored.status.get("clusters") or ()}
        clusters = {each.cluster for each in shards} | (listed & self._view.awaited_peers)
        status = _status(ours, sorted(clusters), problem)
        return await self._writer.patch(key, f"{path}/status", version, status)

    async def _sync_service(
        self, ours: ServiceImport, agreement: Agreement, derived: Service | None
    ) -> Problem | None:
        """Write the derived Service, and return any reason why the import does not work yet."""
        api, terms, key = await self._writer.served(SERVICE_IMPORT), agreement.terms, ours.key
        pending = Problem("Pending", f"Writing the Service {derived_key(key).name}.")
        if derived is None and (other := self._view.service_for(key)):
            message = f"Someone else's Service has the name {other.key.name}, which it needs."
            return Problem(NOT_OURS.reason, message)
        present = derived.families if derived else list(map(family_of, ours.ips))
        families = plan.families_for(terms, present, self._unsupported)
        # A Service cannot gain or lose its address in place.
        if derived and (derived.headless != terms.headless or derived.external_name is not None):
            await self._delete(derived)
            return pending
        if derived:
            patch = plan.service_patch(api, ours, agreement, families, derived)
            version = self._state.catalog.stored(derived).version
            await self._writer.patch(key, SERVICE.path(*derived.key[1:]), version, patch)
        elif families:
            await self._create_service(ours, agreement, families)
            return pending
        if set(families).isdisjoint(terms.families):
            message = f"It is exported as {' and '.join(terms.families)}, which this cluster lacks."
            return Problem("IPFamilyNotSupported", message)
        return None

    async def _create_service(
        self, ours: ServiceImport, agreement: Agreement, families: Sequence[str]
    ) -> None:
        api, path = await self._writer.served(SERVICE_IMPORT), SERVICE.path(ours.key.namespace)
        body = plan.new_service(api, ours, agreement, families, reuse=True)
        try:
            await self._kube.create(path, body)
        except KubeError as error:
            if not (ours.ips and error.status == 422 and "spec.clusterIP" in str(error)):
                raise
            # The API server frees an address only after it has told of its Service's deletion.
            if now() - self._refused_since.setdefault(ours.key, now()) < _ADDRESS_TIMEOUT:
                self._queue.add_after(ours.key, _RETRY_DELAY)
                return
            body = plan.new_service(api, ours, agreement, families, reuse=False)
            await self._kube.create(path, body)
        self._refused_since.pop(ours.key, None)

    def _refusal(self, key: SourceKey, error: KubeError) -> Problem:
        """Plan to try again. Nothing but a refusal tells which IP families a cluster has."""
        if families := set(_UNSUPPORTED_FAMILY.findall(str(error))):
            self._unsupported |= families
            self._queue.add_routine(key)
            return Problem("Pending", str(error))
        self._queue.add_after(key, 15)
        return error.problem

    async def _delete(self, derived: Service) -> None:
        version = self._state.catalog.stored(derived).version
        await self._writer.delete(SERVICE.path(*derived.key[1:]), version)

    async def _path(self, key: SourceKey) -> str:
        return (await self._writer.served(SERVICE_IMPORT)).path(key.namespace, key.name)


def _status(ours: ServiceImport, clusters: Sequence[str], problem: Problem | None) -> Body:
    """Return the patch for an import's status, which is empty if that is right."""
    before = ours.stored.status
    ready = Condition(READY, not problem, *(problem or ("Ready", "It leads to its exports.")))
    after = beside_others(as_written([ready], ours.generation, before, time.time()), set(), before)
    after = {**after, "clusters": [{"cluster": each} for each in clusters]}
    if after == before:
        return {}
    # Only the newest CRD keeps this last field, so its absence calls for no write.
    return {"status": {**after, "endpointSliceObjects": "Present"}}
