"""Finding namespaces and services by name, with few calls however many are looked for."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, TypeVar

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.model.aws import Namespace, NewService, Service
from rollcall.model.problems import RollcallError, some_of
from rollcall.runtime.pacing import now

T = TypeVar("T")

_HIT_LIFETIME = 60.0


class _SharedListing(Generic[T]):
    """A hit may come from an earlier listing. A miss never does. Callers share one in progress."""

    def __init__(self, fetch: Callable[[], Awaitable[list[T]]]) -> None:
        self._fetch = fetch
        self._items: list[T] = []
        self._error: RollcallError | None = None
        self._fetches = 0
        self._fetched = -math.inf
        self._turn = asyncio.Lock()

    async def find(self, matches: Callable[[T], bool]) -> list[T]:
        if now() - self._fetched < _HIT_LIFETIME and (hits := list(filter(matches, self._items))):
            return hits
        begun = self._fetches
        async with self._turn:
            if self._fetches == begun:
                await self._refresh()
        if self._error:
            raise self._error.with_traceback(None)
        return list(filter(matches, self._items))

    async def _refresh(self) -> None:
        self._fetches += 1
        try:
            self._items, self._fetched, self._error = await self._fetch(), now(), None
        except RollcallError as error:
            self._error = error


class Directory:
    def __init__(self, cloud_map: CloudMap) -> None:
        self._cloud_map = cloud_map
        self._namespaces = _SharedListing(cloud_map.namespaces)
        self._services: dict[Namespace, _SharedListing[Service]] = {}

    def expire(self) -> None:
        """Something that was listed has turned out to be gone."""
        self._namespaces = _SharedListing(self._cloud_map.namespaces)
        self._services.clear()

    async def sees_account_of(self, arn: str) -> bool:
        """If not, a namespace that seems gone may only be out of these credentials' sight."""
        account = arn.split(":")[:5]
        return bool(await self._namespaces.find(lambda each: each.arn.split(":")[:5] == account))

    async def namespace(self, name: str, used_before: str | None) -> Namespace | None:
        found = await self._namespaces.find(
            lambda namespace: name in (namespace.name, namespace.arn)
        )
        found = [namespace for namespace in found if namespace.arn == used_before] or found
        if len(found) > 1:
            self.expire()
            raise RollcallError(
                "AmbiguousNamespace",
                f"{len(found)} Cloud Map namespaces are named {name}: "
                f"{some_of(sorted(each.arn for each in found))}. Name one by its ARN.",
            )
        if not found:
            return None
        return found[0].by_arn() if found[0].arn == name else found[0]

    async def service(self, namespace: Namespace, name: str) -> Service | None:
        if namespace not in self._services:
            self._services[namespace] = _SharedListing(partial(self._cloud_map.services, namespace))
        found = await self._services[namespace].find(lambda service: service.name == name)
        return found[0] if found else None

    async def create(self, namespace: Namespace, new: NewService) -> Service:
        try:
            return await self._cloud_map.create_service(namespace, new)
        except AwsError as error:
            if error.code == "NamespaceNotFound":
                self.expire()
            # Another cluster, or an earlier call whose reply was lost, got there first.
            if error.code == "ServiceAlreadyExists" and (
                service := await self.service(namespace, new.name)
            ):
                return service
            raise
