"""What one Cloud Map service is believed to hold, and when that belief must be checked."""

import math
from collections.abc import Mapping

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import Attributes, CloudMap, Service
from rollcall.runtime.pacing import jittered, now
from rollcall.runtime.settings import Settings

# Without permission to ask whether operations are still running, this many settle times must do.
_BLIND_WAIT = 6


class Listing:
    """The last listing, corrected by our own writes.

    Operations outlive the process that began them, and a lost reply hides one. After either, the
    listing is in doubt until one has been taken with no such operation left.
    """

    def __init__(self, cloud_map: CloudMap, service: Service, settings: Settings) -> None:
        self.taken = False
        self._cloud_map = cloud_map
        self._service = service
        self._settle_time = settings.cloud_map_settle_time
        self._resync = settings.cloud_map_resync
        self._instances: dict[str, Attributes] = {}
        self._written: dict[str, float] = {}
        self._due = -math.inf
        self._doubted: float | None = None
        self._stragglers: set[str] | None = None

    @property
    def instances(self) -> Mapping[str, Attributes]:
        return self._instances

    @property
    def settled(self) -> bool:
        return self.taken and self._doubted is None

    @property
    def due_in(self) -> float:
        return self._due - now()

    def doubt(self) -> None:
        self._doubted, self._stragglers = now(), None
        self.take_soon()

    def take_soon(self) -> None:
        self._due = min(self._due, now() + self._settle_time)

    def note(self, instance_id: str, attributes: Attributes | None) -> None:
        """Record what an instance has just been seen, or made, to be."""
        self._written[instance_id] = now()
        if attributes is None:
            self._instances.pop(instance_id, None)
        else:
            self._instances[instance_id] = attributes

    def is_fresh(self, instance_id: str) -> bool:
        """Cloud Map's reads may not show our last write to this instance yet."""
        return now() - self._written.get(instance_id, -math.inf) < self._settle_time

    async def take(self) -> None:
        doubted = self._doubted
        quiet = await self._is_quiet()
        began = now()
        listed = await self._cloud_map.instances(self._service)
        self._written = {i: t for i, t in self._written.items() if began - t < self._settle_time}
        kept = {i: self._instances[i] for i in self._written if i in self._instances}
        self._instances = {i: a for i, a in listed.items() if i not in self._written} | kept
        self.taken = True
        if quiet and self._doubted == doubted:
            self._doubted = None
        self._due = now() + (jittered(self._resync) if self.settled else self._settle_time)

    async def _is_quiet(self) -> bool:
        """Whether every operation that the doubt is about ended at least a settle time ago."""
        if self._doubted is None or self._stragglers == set():
            return True
        doubted = self._doubted
        if now() - doubted < self._settle_time * 0.9:
            return False
        try:
            running = await self._cloud_map.unfinished_operations(self._service)
        except AwsError:
            return now() - doubted >= self._settle_time * _BLIND_WAIT
        if self._doubted != doubted:
            return False
        # Only those seen the first time count, or a busy service would never settle.
        first = self._stragglers is None
        self._stragglers = running if self._stragglers is None else self._stragglers & running
        return first and not running
