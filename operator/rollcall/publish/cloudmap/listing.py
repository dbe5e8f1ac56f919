"""What one Cloud Map service is believed to hold, and when that belief must be checked."""

import functools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.model.aws import Attributes, Service
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.adoption import Adoption, Adoptions
from rollcall.publish.cloudmap.health import Health
from rollcall.runtime import metrics
from rollcall.runtime.pacing import jittered, now
from rollcall.runtime.settings import Settings

log = logging.getLogger(__name__)

# Without permission to ask whether operations are still running, this many settle times must do.
_BLIND_WAIT = 5


@functools.lru_cache(maxsize=1)
def _report_once(denial: str) -> None:
    log.warning("Cleanup after a restart is slower without an optional permission. %s", denial)


@dataclass
class _Inquiry:
    """Into the doubts that were raised before it began."""

    began: float
    running: set[str] | None = None
    quiet_since: float = math.inf


class Listing:
    """The last listing, corrected by our own writes.

    Operations outlive the process that began them, and a lost reply hides one. After either, the
    listing is in doubt until those operations are over, and their effects have had time to show.
    """

    def __init__(
        self, cloud_map: CloudMap, service: Service, settings: Settings, adoptions: Adoptions
    ) -> None:
        self.adoptions = adoptions
        self.health = Health(cloud_map, service) if service.custom_health else None
        self.taken = False
        self._cloud_map = cloud_map
        self._service = service
        self._settle_time = settings.cloud_map_settle_time
        self._resync = settings.cloud_map_resync
        self._instances: dict[str, Attributes] = {}
        self._written: dict[str, float] = {}
        self._due = -math.inf
        self._doubts: dict[SourceKey | None, float] = {}
        self._inquiry: _Inquiry | None = None

    @property
    def instances(self) -> Mapping[str, Attributes]:
        return self._instances

    @property
    def settled(self) -> bool:
        return self.taken and not self._doubts

    @property
    def due_in(self) -> float:
        return self._due - now()

    def is_settled_for(self, key: SourceKey) -> bool:
        return self.taken and self._doubts.keys().isdisjoint({None, key})

    def doubt(self, about: SourceKey | None = None) -> None:
        """A doubt about one source's instances holds up no other source."""
        self._doubts[about] = now()
        self.take_soon()

    def expire(self) -> None:
        self._due = -math.inf

    def take_soon(self) -> None:
        self._due = min(self._due, now() + self._settle_time)

    def note(self, instance_id: str, attributes: Attributes | None) -> None:
        """Record what an instance has just been seen, or made, to be."""
        self._written[instance_id] = now()
        self.adoptions.by_id.pop(instance_id, None)
        if attributes is None:
            self._instances.pop(instance_id, None)
        else:
            self._instances[instance_id] = attributes

    def adopt(self, adoptions: Mapping[str, Adoption]) -> None:
        self.adoptions.by_id.update(adoptions)
        for instance_id in adoptions:
            self._instances[instance_id] = self.adoptions.marked(
                instance_id, self._instances[instance_id]
            )

    def is_fresh(self, instance_id: str) -> bool:
        """Cloud Map's reads may not show our last write to this instance yet."""
        return now() - self._written.get(instance_id, -math.inf) < self._settle_time

    async def take(self) -> None:
        began, self._due = now(), now()
        unmarked = await self._cloud_map.instances(self._service)
        if self.health:
            await self.health.read()
        listed = self.adoptions.mark_all(unmarked)
        self._written = {i: t for i, t in self._written.items() if began - t < self._settle_time}
        kept = {i: self._instances[i] for i in self._written if i in self._instances}
        self._instances = {i: a for i, a in listed.items() if i not in self._written} | kept
        if (inquiry := self._inquiry) and began >= inquiry.quiet_since + self._settle_time:
            self._doubts = {key: t for key, t in self._doubts.items() if t > inquiry.began}
            self._inquiry = None
        if self._doubts and self.taken:  # the first listing is waited for, so it asks no more
            await self._inquire()
        self.taken = True
        metrics.CLOUD_MAP_LAST_SYNC.set_to_current_time()
        if self._due > -math.inf:  # unless it has expired meanwhile
            self._due = now() + self._pause()

    async def _inquire(self) -> None:
        inquiry = self._inquiry = self._inquiry or _Inquiry(now())
        try:
            running = await self._cloud_map.unfinished_operations(self._service)
        except AwsError as error:
            if error.problem.reason == "AccessDenied":
                _report_once(error.problem.message)
            quiet = now() - inquiry.began >= self._settle_time * _BLIND_WAIT
        else:
            # Only those seen the first time count, or a busy service would never settle.
            inquiry.running = running if inquiry.running is None else inquiry.running & running
            quiet = not inquiry.running
        if quiet:
            inquiry.quiet_since = min(inquiry.quiet_since, now())

    def _pause(self) -> float:
        if not self._doubts:
            return jittered(self._resync)
        # A tenth more, because timers may fire a hair early.
        return self._settle_time * (1.1 if self._inquiry else 0.1)
