"""Telling from outside whether an operator is at work, cheaply enough for every Node to ask."""

import time

from rollcall.clients.installation import find_leases
from rollcall.clients.kube import Kube, went_backward
from rollcall.model.bodies import LEASE, Body
from rollcall.model.leases import LEASE_NAME, renewed_at
from rollcall.runtime.signals import Signal


class Leadership:
    """Tells whether an operator is at work, from its Lease.

    The Lease is polled and never watched, because it changes every two seconds.
    """

    def __init__(self, kube: Kube) -> None:
        self.lease: Body | None = None
        self.lapsed = True
        """Nobody has held the Lease for longer than a failover takes."""
        self.restored: Signal[None] = Signal()
        """The Lease's version has gone backward, so etcd has been restored from a snapshot."""
        self._kube = kube
        self._renewed = 0.0

    async def poll(self) -> None:
        before, self.lease = self.lease, await self._read()
        if self.lease is None:
            self.lapsed = True
            return
        if went_backward(before, self.lease):
            self.restored.emit(None)
        if before is None:  # only this first look has to trust the two machines' clocks
            self._renewed = time.monotonic() - max(time.time() - renewed_at(self.lease), 0)
        elif renewed_at(self.lease) != renewed_at(before):
            self._renewed = time.monotonic()
        failover = 2 * self.lease["spec"].get("leaseDurationSeconds", 0)
        self.lapsed = time.monotonic() - self._renewed > failover

    async def _read(self) -> Body | None:
        if self.lease and not self.lapsed:
            return await self._kube.get(LEASE.path(self.lease["metadata"]["namespace"], LEASE_NAME))
        return next(iter(await find_leases(self._kube)), None)
