"""Looking at a service's own settings again: for a TTL that a source asks for, and for drift."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from rollcall.clients.cloudmap import CloudMap
from rollcall.model.aws import Service
from rollcall.model.problems import Problem, RollcallError
from rollcall.runtime.pacing import now


@dataclass
class Review:
    cloud_map: CloudMap
    service: Service
    resync: float
    tasks: asyncio.TaskGroup
    changed: Callable[[], None]
    note: Problem | None = None
    """Why the TTL is not the one that was asked for. The instances are none the worse."""
    _updating: bool = False
    _last: float = field(default_factory=now)

    def __post_init__(self) -> None:
        self._ttl = self.service.ttl

    def lags(self, ttl: int | None) -> bool:
        return self._updating or (self.service.ttl is not None and ttl not in (None, self._ttl))

    def is_due(self, ttl: int | None) -> bool:
        # Well within the jitter, so that it goes with each resync's listing.
        return not self._updating and (self.lags(ttl) or now() - self._last > self.resync * 0.75)

    async def take(self, ttl: int | None, is_ours: Callable[[Service], bool]) -> bool:
        """Return False if the service has been made anew, with other settings and the same ID."""
        found, before = await self.cloud_map.describe(self.service), self.service
        if (found.record_types, found.custom_health) != (before.record_types, before.custom_health):
            return False
        self._ttl, self._last = found.ttl if ttl is None else ttl, now()
        if ttl is None or found.ttl in (None, ttl):
            self.note = None
        elif not is_ours(found):
            self.note = _not_updated(found, "Rollcall did not create it.")
        elif not self._updating:
            self._updating = True
            self.tasks.create_task(self._update(found, ttl))
        return True

    async def _update(self, service: Service, ttl: int) -> None:
        """On its own, because it can be slow. If it fails, the next resync tries again."""
        try:
            await self.cloud_map.update_ttl(service, ttl)
            self.note = None
        except RollcallError as error:
            self.note = _not_updated(service, str(error))
        self._updating = False
        self.changed()


def _not_updated(service: Service, why: str) -> Problem:
    return Problem("TtlNotUpdated", f"The service's TTL stays {service.ttl}. {why}")
