"""Leader election on a Lease. Only this process's monotonic clock is trusted."""

import asyncio
import contextlib
import logging
import math
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import NoReturn

from rollcall.clients.kube import Kube, KubeError, went_backward
from rollcall.model.bodies import LEASE, Body, format_time
from rollcall.model.leases import LEASE_NAME
from rollcall.model.problems import RollcallError
from rollcall.runtime import metrics
from rollcall.runtime.signals import Signal

log = logging.getLogger(__name__)


@dataclass
class Term:
    """One unbroken spell as leader."""

    began: float
    deadline: float
    unbroken_since: float
    """From then on the Lease was read often enough for a restore of etcd to have shown."""

    def check(self) -> None:
        """Raise if the term is over. Call this, from any thread, just before sending a write."""
        if time.monotonic() >= self.deadline:
            raise RollcallError("NotLeader", "This replica no longer holds the Lease.")


class Elector:
    """Competes for the Lease, renews it, and runs the leader's work while it is held."""

    def __init__(self, kube: Kube, namespace: str, duration: float, annotations: Body) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self.tried = asyncio.Event()
        """Set once the first attempt is over, won or lost."""
        self.restored: Signal[None] = Signal()
        """The Lease's version has gone backward, so etcd has been restored from a snapshot."""
        self._kube = kube
        self._namespace = namespace
        self._duration = duration
        self._annotations = annotations
        # The proportions of Kubernetes' own controllers: 15 s, 10 s and 2 s.
        self._renew_deadline = duration * 2 / 3
        self._retry_period = duration * 2 / 15
        self._lease: Body | None = None
        self._lease_changed = 0.0
        self._last_seen: Body | None = None  # kept while there is no Lease
        self._restores = 0
        self._last_read = self._unbroken_since = -math.inf
        self._barred_until = -math.inf

    async def run(self, lead: Callable[[Term], Coroutine[None, None, object]]) -> NoReturn:
        """Run `lead` during each term. On cancellation, hand the Lease back."""
        try:
            while True:
                term = await self._win()
                async with asyncio.TaskGroup() as tasks:
                    leading = tasks.create_task(lead(term))
                    await self._keep(term)
                    leading.cancel()
                log.warning("Lost the Lease; writing nothing until it is won again.")
        finally:
            await self._release()

    async def _win(self) -> Term:
        while True:
            sent = time.monotonic()
            won = await self._attempt(sent + self._renew_deadline)
            self.tried.set()
            if won:
                log.info("Holding the Lease %s/%s.", self._namespace, LEASE_NAME)
                return Term(time.monotonic(), sent + self._renew_deadline, self._unbroken_since)
            expires_in = self._expiry() - time.monotonic()
            await asyncio.sleep(min(self._retry_period, expires_in if expires_in > 0 else math.inf))

    async def _keep(self, term: Term) -> None:
        """Renew until the term is over. A restore ends it, and with it all that it remembers."""
        metrics.LEADER.set(1)
        restores = self._restores
        try:
            while self._holder() == self.identity and self._restores == restores:
                await asyncio.sleep(min(self._retry_period, term.deadline - time.monotonic()))
                sent = time.monotonic()
                if sent >= term.deadline:
                    return
                if await self._attempt(term.deadline) and time.monotonic() < term.deadline:
                    term.deadline = sent + self._renew_deadline
        finally:
            term.deadline = -math.inf
            metrics.LEADER.set(0)

    async def _attempt(self, deadline: float) -> bool:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                self._observe(await self._kube.get(LEASE.path(self._namespace, LEASE_NAME)))
                if self._holder() not in ("", self.identity) and time.monotonic() < self._expiry():
                    return False
                if time.monotonic() < self._barred_until:
                    return False
                await self._write(self.identity)
                return True
        except TimeoutError:
            log.warning("The API server did not answer in time about the Lease.")
        except RollcallError as error:
            if not (isinstance(error, KubeError) and error.status == 409):
                log.warning("Cannot take or renew the Lease: %s", error)
        return False

    async def _release(self) -> None:
        # A renewal that was cancelled may still have landed, so the Lease is read afresh.
        if self._holder() == self.identity:
            with contextlib.suppress(RollcallError, TimeoutError):
                async with asyncio.timeout(2):
                    self._observe(await self._kube.get(LEASE.path(self._namespace, LEASE_NAME)))
                    if self._holder() == self.identity:
                        await self._write("")

    async def _write(self, holder: str) -> None:
        moment = format_time(time.time(), "microseconds")
        spec = dict(self._lease["spec"]) if self._lease else {}
        if holder and holder != self._holder():
            spec |= {
                "acquireTime": moment,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        spec |= {"holderIdentity": holder, "leaseDurationSeconds": math.ceil(self._duration)}
        spec["renewTime"] = moment
        metadata: Body = self._lease["metadata"] if self._lease else {"name": LEASE_NAME}
        annotations = {**metadata.get("annotations", {}), **self._annotations}
        lease = LEASE.body({**metadata, "annotations": annotations}, spec=spec)
        if self._lease:
            self._observe(await self._kube.replace(LEASE.path(self._namespace, LEASE_NAME), lease))
        else:
            self._observe(await self._kube.create(LEASE.path(self._namespace), lease))

    def _observe(self, lease: Body | None) -> None:
        before, previous = self._holder(), self._lease
        if is_restored := went_backward(self._last_seen, lease):
            self._on_restore()
        if is_restored or time.monotonic() - self._last_read > self._renew_deadline:
            self._unbroken_since = time.monotonic()
        self._last_read = time.monotonic()
        self._lease, self._last_seen = lease, lease or self._last_seen
        if (lease and lease["spec"]) != (previous and previous["spec"]):
            self._lease_changed = time.monotonic()
        if self._holder() not in (before, self.identity, ""):
            log.info("Standing by: %s holds the Lease.", self._holder())

    def _on_restore(self) -> None:
        log.warning("Resource versions have gone backward, so etcd has been restored.")
        self._restores += 1
        if self._holder() != self.identity:
            # The Lease now names whoever led at the snapshot, but the last leader may be at work.
            self._barred_until = time.monotonic() + self._duration
        self.restored.emit(None)

    def _holder(self) -> str:
        return str(self._lease["spec"].get("holderIdentity") or "") if self._lease else ""

    def _expiry(self) -> float:
        duration: float = self._lease["spec"].get("leaseDurationSeconds", 0) if self._lease else 0
        return self._lease_changed + duration
