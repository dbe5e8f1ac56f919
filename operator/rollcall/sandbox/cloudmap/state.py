"""What the emulator holds. Time passes only when a request arrives, through `World.advance`."""

import heapq
import itertools
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rollcall.model.bodies import Body
from rollcall.sandbox.cloudmap.validation import Refusal

ACCOUNT = "123456789012"


@dataclass
class Tuning:
    """Times are in seconds."""

    operation_delay: float = 0.3
    read_lag: float = 0.0
    health_delay: float = 1.0
    page_size: int = 100
    instances_per_service: int = 1000
    instances_per_namespace: int = 2000


@dataclass
class Instance:
    attributes: dict[str, str]
    health: str
    reported: object = None
    """The health report that has yet to take effect."""


@dataclass
class Service:
    description: dict[str, Any]
    namespace: dict[str, Any]
    instances: dict[str, Instance] = field(default_factory=dict)
    visible: dict[str, Instance] = field(default_factory=dict)
    """What reads see, which lags behind `instances`."""
    running: dict[str, str] = field(default_factory=dict)
    """The operation under way for each instance."""
    unshown: list[Callable[[], None]] = field(default_factory=list)
    revision: int = 0
    tags: list[Body] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.namespace['Name']}/{self.description['Name']}"

    @property
    def has_custom_health(self) -> bool:
        return "HealthCheckCustomConfig" in self.description


@dataclass
class World:
    clock: Callable[[], float] = time.monotonic
    tuning: Tuning = field(default_factory=Tuning)
    namespaces: dict[str, dict[str, Any]] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)
    operations: dict[str, dict[str, Any]] = field(default_factory=dict)
    _agenda: list[tuple[float, int, Callable[[], None]]] = field(default_factory=list)
    _order: "itertools.count[int]" = field(default_factory=itertools.count)
    _now: float = 0.0

    def advance(self) -> None:
        present = self.clock()
        while self._agenda and self._agenda[0][0] <= present:
            self._now, _, effect = heapq.heappop(self._agenda)
            effect()
        self._now = present

    def after(self, delay: float, effect: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self._now + delay, next(self._order), effect))

    def namespace(self, reference: str) -> dict[str, Any]:
        found = self.namespaces.get(reference.rpartition("/")[2])
        if found is None or not _answers_to(found, reference):
            raise Refusal("NamespaceNotFound", f"no namespace {reference}")
        return found

    def service(self, reference: str, error: str = "ServiceNotFound") -> Service:
        found = self.services.get(reference.rpartition("/")[2])
        if found is None or not _answers_to(found.description, reference):
            raise Refusal(error, f"no service {reference}")
        return found

    def services_in(self, namespace: Body) -> list[Service]:
        return [service for service in self.services.values() if service.namespace is namespace]


def identity(prefix: str, resource: str, region: str, owner: str) -> dict[str, Any]:
    name = f"{prefix}-{uuid.uuid4().hex[:16]}"
    arn = f"arn:aws:servicediscovery:{region}:{owner}:{resource}/{name}"
    return {"Id": name, "Arn": arn, "ResourceOwner": owner, "CreateDate": time.time()}


def _answers_to(resource: Body, reference: str) -> bool:
    """What another account shares can be named only by its ARN."""
    by_id = reference == resource["Id"] and resource["ResourceOwner"] == ACCOUNT
    return bool(by_id or reference == resource["Arn"])
