"""Watching the Lease of a source kind's predecessor, to pause the kind while that is held."""

import asyncio
import logging
import time
from collections.abc import Callable

from rollcall.catalog.dependencies import Dependencies
from rollcall.model.bodies import LEASE, Body
from rollcall.model.leases import renewed_at, seconds_left
from rollcall.model.source_kind import Predecessor, SourceKind
from rollcall.runtime.signals import Signal
from rollcall.watch.informer import WatchSpec

log = logging.getLogger(__name__)


def predecessor_spec(
    kind: SourceKind, predecessor: Predecessor, dependencies: Dependencies
) -> WatchSpec:
    def on_change(leads: bool) -> None:
        if leads:
            news = f"holds its Lease; leaving its {kind.api.name}s alone"
        else:
            news = f"has stopped; taking its {kind.api.name}s over"
        log.info("The %s controller %s.", predecessor.product, news)
        dependencies.set_paused(kind, leads)

    leases = _LeaseTracker(on_change)
    return WatchSpec(
        LEASE,
        leases.put,
        leases.drop,
        relist=leases.relist,
        namespaced=False,
        field_selector=predecessor.lease_selector,
    )


class _LeaseTracker:
    """Tracks whether any of a controller's Leases is held.

    The controller does not release its Lease, so its end shows as a renewal that does not come.
    Silence could also be a stalled watch, so only a fresh listing settles it.
    """

    def __init__(self, on_change: Callable[[bool], None]) -> None:
        self.relist: Signal[None] = Signal()
        self._on_change = on_change
        self._renewals: dict[str, float] = {}
        self._expiries: dict[str, asyncio.TimerHandle | None] = {}  # None once it is overdue
        self._leads = False

    def put(self, lease: Body) -> None:
        uid, renewed = lease["metadata"]["uid"], renewed_at(lease)
        before, self._renewals[uid] = self._renewals.get(uid), renewed
        # Only a first look has to trust the two machines' clocks: a later renewal is new.
        remaining = seconds_left(lease, time.time() if before is None else renewed)
        if renewed != before:
            self._hold(uid, remaining)
        elif remaining <= 0 or not self._expiries.get(uid):  # released, or confirmed as overdue
            self._hold(uid, 0)

    def drop(self, uid: str) -> None:
        self._renewals.pop(uid, None)
        self._hold(uid, 0)

    def _expire(self, uid: str) -> None:
        self._expiries[uid] = None
        self.relist.emit(None)

    def _hold(self, uid: str, seconds: float) -> None:
        if timer := self._expiries.pop(uid, None):
            timer.cancel()
        if seconds > 0:
            self._expiries[uid] = asyncio.get_running_loop().call_later(seconds, self._expire, uid)
        if self._leads != bool(self._expiries):
            self._leads = not self._leads
            self._on_change(self._leads)
