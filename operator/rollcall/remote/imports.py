"""Polling Cloud Map for each CloudMapImport."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import NoReturn

from rollcall.catalog.imports import Imports, PollResult
from rollcall.clients.aws import Aws, AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.directory import Directory
from rollcall.model.imports import Query
from rollcall.model.outputs import CLOUD_MAP
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import SourceKey
from rollcall.model.tenancy import import_denied_reason
from rollcall.runtime import metrics
from rollcall.runtime.pacing import jittered
from rollcall.runtime.queue import WorkQueue
from rollcall.runtime.settings import Settings

_FIRST_POLLS_TIMEOUT = 10.0


class Importer:
    """Polls Cloud Map for each import.

    Every poll reads the instances, because the revision would not show a change in their health.
    """

    def __init__(self, imports: Imports, settings: Settings, region: str | None) -> None:
        self.ready = True
        self.admin_routes: Mapping[str, Callable[[Mapping[str, str]], object]] = {}
        self._imports = imports
        self._settings = settings
        self._aws = Aws(region or "", settings.rates)
        self._cloud_map = CloudMap(self._aws)
        self._directory = Directory(self._cloud_map)
        self._queue = WorkQueue("imports", self._poll)
        self._asked: dict[SourceKey, Query] = {}
        self._polled = asyncio.Event()
        imports.changed.subscribe(self._on_import)
        imports.poll_wanted.subscribe(self._queue.add)
        for state, count in (("stale", self._stale), ("unknown", imports.unknown.__len__)):
            metrics.IMPORTS.labels(state).set_function(count)
        metrics.IMPORTS.labels("all").set_function(self._asked.__len__)

    async def run(self, _: Callable[[], Awaitable[None]]) -> NoReturn:
        with contextlib.closing(self._aws):
            await self._queue.run()

    async def first_polls(self) -> None:
        """Return once each import has been tried, or AWS has been given long enough."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_POLLS_TIMEOUT):
                while not all(map(self._imports.polled, self._asked)):
                    self._polled.clear()
                    await self._polled.wait()

    def _on_import(self, key: SourceKey) -> None:
        source, asked = self._imports.source(key), self._asked.pop(key, None)
        if source:
            self._asked[key] = source.query
            if source.query != asked:
                self._queue.add(key)
        self._polled.set()

    async def _poll(self, key: SourceKey) -> bool:
        if (query := self._asked.get(key)) is None:
            return False
        try:
            polled = await self._ask(key.namespace, query)
        except RollcallError as error:
            polled = PollResult(query, None, error.problem)
        if query == self._asked.get(key):
            self._imports.record(key, polled)
        self._queue.add_after(key, jittered(self._settings.import_interval))
        return False

    async def _ask(self, home_namespace: str, query: Query) -> PollResult:
        """Poll once. Raises RollcallError if the instances are unknown, as opposed to none."""
        target = query.target
        if not self._settings.cloud_map:
            raise RollcallError("Disabled", str(CLOUD_MAP.off_message))
        rules = self._settings.cloud_map_allow, self._settings.import_allow
        if forbidden := import_denied_reason(*rules, home_namespace, target):
            return PollResult(query, {}, forbidden)
        # A namespace also seems to be gone when the credentials are another account's.
        namespace, region, _ = await self._directory.namespace(target.namespace)
        if namespace is None:
            cause = f"There is no Cloud Map namespace {target.namespace} in {region}."
            raise RollcallError("NamespaceNotFound", cause)
        try:
            found = await self._cloud_map.discover(
                namespace, target.service, dict(query.attributes)
            )
        except AwsError as error:
            if error.code != "ServiceNotFound":
                raise
            return PollResult(
                query, {}, Problem(error.code, f"There is no Cloud Map service {target}.")
            )
        return PollResult(query, found, None)

    def _stale(self) -> int:
        polls = filter(None, map(self._imports.polled, self._asked))
        return sum(bool(each.problem and each.instances) for each in polls)
