"""What Cloud Map has been told of each instance's custom health, and what it shows.

A report takes effect about 30 s later, so the two differ for a while after each.
"""

import math
from typing import NamedTuple

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.model.aws import Service
from rollcall.model.problems import Problem
from rollcall.runtime.pacing import now

_EFFECT_TIME = 45.0


class _Told(NamedTuple):
    healthy: bool | None
    """None after a lost reply, or a re-registration, which may or may not reset it."""
    at: float


class Health:
    def __init__(self, cloud_map: CloudMap, service: Service) -> None:
        self.problem: Problem | None = None
        self._cloud_map = cloud_map
        self._service = service
        self._shown: dict[str, bool] = {}
        self._told: dict[str, _Told] = {}
        self._read = -math.inf
        self._recheck: float | None = None

    @property
    def due_in(self) -> float:
        """Until the next look. Reports are looked for often at first, and then every 3 s."""
        latest = max(
            (told.at for told in self._told.values() if told.healthy is not None), default=None
        )
        due = self._recheck if self._recheck and self._recheck > self._read else math.inf
        if latest is not None:
            pause = 3.0 if self.problem else min(max((now() - latest) / 4, 0.25), 3.0)
            due = min(due, self._read + pause)
        return due - now()

    def believed(self, instance_id: str) -> bool | None:
        told = self._told.get(instance_id)
        return told.healthy if told else self._shown.get(instance_id)

    def is_shown(self, instance_id: str) -> bool:
        return instance_id not in self._told

    def tell(self, instance_id: str, healthy: bool | None) -> None:
        self._told[instance_id] = _Told(healthy, now())

    def forget(self, instance_id: str) -> None:
        self._told.pop(instance_id, None)
        self._shown.pop(instance_id, None)

    async def read(self) -> None:
        began = now()
        # A predecessor's last reports may not have taken effect yet.
        self._recheck = self._recheck or began + _EFFECT_TIME
        try:
            self._shown, self.problem = await self._cloud_map.health(self._service), None
        except AwsError as error:
            # A new service or instance has no status for a while.
            not_yet = error.code in ("InstanceNotFound", "ServiceNotFound")
            self.problem = None if not_yet else error.problem
        else:
            self._told = {i: t for i, t in self._told.items() if self._is_open(i, t, began)}
        self._read = now()

    def _is_open(self, instance_id: str, told: _Told, began: float) -> bool:
        """A report that has had no effect for too long is forgotten, and so is sent again."""
        if told.healthy is None or told.at > began:
            return True
        return self._shown.get(instance_id) != told.healthy and began - told.at < 2 * _EFFECT_TIME
