"""Looking at a service's own settings again: for a TTL that a source asks for, and for drift."""

from collections.abc import Callable

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap, Service
from rollcall.model.problems import Problem
from rollcall.runtime.pacing import now


class Review:
    def __init__(self, cloud_map: CloudMap, service: Service, resync: float) -> None:
        self.note: Problem | None = None
        """Why the TTL is not the one that was asked for. The instances are none the worse."""
        self._cloud_map = cloud_map
        self._service = service
        self._resync = resync
        self._ttl = service.ttl
        self._last = now()

    def lags(self, ttl: int | None) -> bool:
        return self._service.ttl is not None and ttl not in (None, self._ttl)

    def is_due(self, ttl: int | None) -> bool:
        # Well within the jitter, so that it goes with each resync's listing.
        return self.lags(ttl) or now() - self._last > self._resync * 0.75

    async def take(self, ttl: int | None, is_ours: Callable[[Service], bool]) -> bool:
        """Return False if the service has been made anew, with other settings and the same ID."""
        found = await self._cloud_map.describe(self._service)
        if (found.record_types, found.custom_health) != (
            self._service.record_types,
            self._service.custom_health,
        ):
            return False
        self.note = None
        if ttl is not None and found.ttl not in (None, ttl):
            obstacle = (
                await self._update(found, ttl) if is_ours(found) else "Rollcall did not create it."
            )
            if obstacle:
                self.note = Problem(
                    "TtlNotUpdated", f"The service's TTL stays {found.ttl}. {obstacle}"
                )
        self._ttl, self._last = found.ttl if ttl is None else ttl, now()
        return True

    async def _update(self, service: Service, ttl: int) -> str | None:
        try:
            await self._cloud_map.update_ttl(service, ttl)
        except AwsError as error:
            if error.problem.reason != "AccessDenied":
                raise
            return str(error)
        return None
