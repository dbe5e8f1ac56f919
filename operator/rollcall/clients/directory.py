"""Finding namespaces and services by name, with few calls however many are looked for."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from rollcall.clients.cloudmap import CloudMap
from rollcall.model.aws import Namespace, Service, account_of, region_of
from rollcall.model.problems import RollcallError, some_of
from rollcall.runtime.pacing import now

T = TypeVar("T")

_HIT_LIFETIME = 60.0


class NamespaceLookup(NamedTuple):
    namespace: Namespace | None
    region: str
    accounts: frozenset[str]
    """Those whose namespaces these credentials can see."""


class ServiceLookup(NamedTuple):
    service: Service | None
    listed_at: float
    """When the listing that gave this answer began."""


class _SharedListing(Generic[T]):
    """A listing that its callers share.

    A hit may come from one that ended earlier. A miss comes from one that is under way, or new.
    """

    def __init__(self, fetch: Callable[[], Awaitable[T]], empty: T) -> None:
        self._fetch = fetch
        self._listing = empty
        self._began = -math.inf
        self._error: RollcallError | None = None
        self._attempts = 0
        self._turn = asyncio.Lock()

    async def get(self, is_hit: Callable[[T], bool], since: float) -> tuple[T, float]:
        """A listing that began no earlier than `since`, and when it began."""
        if self._began >= max(since, now() - _HIT_LIFETIME) and is_hit(self._listing):
            return self._listing, self._began
        attempts = self._attempts
        async with self._turn:
            if self._attempts == attempts or (self._began < since and not self._error):
                await self._refresh()
        if self._error:
            raise self._error.with_traceback(None)
        return self._listing, self._began

    async def _refresh(self) -> None:
        began = now()
        try:
            self._listing, self._began, self._error = await self._fetch(), began, None
        except RollcallError as error:
            self._error = error
        self._attempts += 1


class Directory:
    def __init__(self, cloud_map: CloudMap) -> None:
        self._cloud_map = cloud_map
        self._namespaces: dict[str, _SharedListing[Sequence[Namespace]]] = {}  # by region
        self._services: dict[Namespace, _SharedListing[Mapping[str, Service]]] = {}

    async def namespace(
        self, name: str, recorded_arn: str = "", since: float = -math.inf
    ) -> NamespaceLookup:
        """Find a namespace by its name or ARN. Of several with one name, the recorded one wins."""

        def matches(listing: Sequence[Namespace]) -> list[Namespace]:
            named = [each for each in listing if name in (each.name, each.arn)]
            return [each for each in named if each.arn == recorded_arn] or named

        region = region_of(name) or self._cloud_map.region
        if region not in self._namespaces:
            self._namespaces[region] = _SharedListing(
                partial(self._cloud_map.namespaces, region), ()
            )
        listing, _ = await self._namespaces[region].get(lambda each: len(matches(each)) == 1, since)
        found = matches(listing)
        if len(found) > 1:
            raise RollcallError(
                "AmbiguousNamespace",
                f"{len(found)} Cloud Map namespaces are named {name}: "
                f"{some_of(sorted(each.arn for each in found))}. Name one by its ARN.",
            )
        namespace = next((each.by_arn() if each.arn == name else each for each in found), None)
        accounts = frozenset(account_of(each.arn) for each in listing)
        return NamespaceLookup(namespace, region, accounts)

    async def service(self, namespace: Namespace, name: str, since: float) -> ServiceLookup:
        if namespace not in self._services:
            self._services[namespace] = _SharedListing(partial(self._by_name, namespace), {})
        listing, began = await self._services[namespace].get(lambda each: name in each, since)
        return ServiceLookup(listing.get(name), began)

    async def _by_name(self, namespace: Namespace) -> Mapping[str, Service]:
        return {service.name: service for service in await self._cloud_map.services(namespace)}
