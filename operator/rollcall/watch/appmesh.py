"""The kinds that are watched with --app-mesh."""

import asyncio
import logging
import time

from rollcall.catalog.meshes import Meshes
from rollcall.model.appmesh import CONTROLLER_LEASE, parse_mesh
from rollcall.model.bodies import LEASE, MESH, NAMESPACE, Body
from rollcall.model.leases import renewed_at
from rollcall.runtime.signals import Signal
from rollcall.watch.informer import WatchSpec

log = logging.getLogger(__name__)

_LEADS = "holds its Lease; leaving its VirtualNodes alone"
_STOPPED = "has stopped; taking its VirtualNodes over"


def mesh_specs(meshes: Meshes) -> list[WatchSpec]:
    names: dict[str, str] = {}

    def put_namespace(body: Body) -> None:
        metadata = body["metadata"]
        names[metadata["uid"]] = metadata["name"]
        meshes.put_namespace(metadata["name"], metadata.get("labels") or {})

    def drop_namespace(uid: str) -> None:
        if (name := names.pop(uid, None)) and name not in names.values():
            meshes.drop_namespace(name)

    return [
        WatchSpec(
            MESH, lambda body: meshes.put_mesh(parse_mesh(body)), meshes.drop_mesh, namespaced=False
        ),
        WatchSpec(NAMESPACE, put_namespace, drop_namespace, namespaced=False),
    ]


def controller_spec(meshes: Meshes) -> WatchSpec:
    leases = _ControllerLeases(meshes)
    return WatchSpec(
        LEASE,
        leases.put,
        leases.drop,
        doubted=leases.doubted,
        namespaced=False,
        field_selector=f"metadata.name={CONTROLLER_LEASE}",
    )


class _ControllerLeases:
    """The App Mesh controller does not release its Lease, so its end is a renewal not coming.

    Silence could also be a stalled watch, so only a fresh listing settles it.
    """

    def __init__(self, meshes: Meshes) -> None:
        self.doubted: Signal[None] = Signal()
        self._meshes = meshes
        self._renewals: dict[str, float] = {}
        self._expiries: dict[str, asyncio.TimerHandle | None] = {}  # None once it is overdue
        self._leads = False

    def put(self, lease: Body) -> None:
        uid, spec, renewed = lease["metadata"]["uid"], lease["spec"], renewed_at(lease)
        before, self._renewals[uid] = self._renewals.get(uid), renewed
        remaining = spec.get("leaseDurationSeconds", 0)
        if before is None:  # only a first look has to trust the two machines' clocks
            remaining -= max(time.time() - renewed, 0)
        if not spec.get("holderIdentity") or (renewed == before and not self._expiries.get(uid)):
            self._hold(uid, 0)
        elif renewed != before:
            self._hold(uid, remaining)

    def drop(self, uid: str) -> None:
        self._renewals.pop(uid, None)
        self._hold(uid, 0)

    def _expire(self, uid: str) -> None:
        self._expiries[uid] = None
        self.doubted.emit(None)

    def _hold(self, uid: str, seconds: float) -> None:
        if timer := self._expiries.pop(uid, None):
            timer.cancel()
        if seconds > 0:
            self._expiries[uid] = asyncio.get_running_loop().call_later(seconds, self._expire, uid)
        if self._leads != bool(self._expiries):
            self._leads = not self._leads
            log.info("The App Mesh controller %s.", _LEADS if self._leads else _STOPPED)
            self._meshes.set_controller_leads(self._leads)
