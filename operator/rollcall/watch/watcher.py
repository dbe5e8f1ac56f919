"""Runs Kopf, with one `on.event` handler for each informer."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn, cast

import aiohttp
import kopf
from yarl import URL

from rollcall.clients.crds import as_served
from rollcall.clients.kube import (
    CACHE_AHEAD_MESSAGE,
    SHORT_WATCH_MESSAGE,
    Kube,
    KubeError,
    explain_status,
)
from rollcall.clients.replies import Reply
from rollcall.model.problems import RollcallError
from rollcall.runtime import metrics
from rollcall.watch.discovery import send_until_discovered
from rollcall.watch.informer import Informer, WatchSpec
from rollcall.watch.listings import NoMemories, exact_listings, ignore_abandoned_watches

log = logging.getLogger(__name__)

_RESUME_ATTEMPTS = 3
_PAGE = 500
# The API server sends a bookmark two seconds before a watch times out, and otherwise each minute.
_PROOF_SECONDS = 3


async def at_served_versions(kube: Kube, specs: Iterable[WatchSpec]) -> list[WatchSpec]:
    return [spec._replace(kind=await as_served(kube, spec.kind)) for spec in specs]


class Watcher:
    """Runs every informer, through Kopf."""

    def __init__(self, specs: Sequence[WatchSpec], namespaces: Collection[str], kube: Kube) -> None:
        """With no `namespaces`, all are watched."""
        self._specs = specs
        self._namespaces = set(namespaces)
        scopes: list[str | None] = [*namespaces] or [None]
        informers = (
            Informer(s, each) for s in specs for each in (scopes if s.namespaced else [s.only_in])
        )
        self._informers = {informer.path: informer for informer in informers}
        self._kube = kube
        self._server = str(URL(kube.login.server)).rstrip("/")
        self._session: aiohttp.ClientSession | None = None
        self._has_seen_a_restore = False

    @property
    def synced(self) -> bool:
        return all(informer.synced for informer in self._informers.values())

    def staleness(self) -> float | None:
        """Return for how long a kind that exports depend on has been unwatched, if one is."""
        times = (
            informer.stale_since
            for informer in self._informers.values()
            if informer.spec.affects_exports
        )
        since = min(filter(None, times), default=None)
        return since and time.monotonic() - since

    async def check(self) -> None:
        """Raise if a required kind cannot be listed, and do without an optional one.

        Kopf only warns about a kind that is missing, which would read as "there are none".
        """
        for spec in list(self._specs):
            try:
                await self._check(spec)
            except RollcallError as error:
                if not spec.on_unavailable or (
                    isinstance(error, KubeError) and error.status != 403
                ):
                    raise
                log.warning("Doing without %s until the next start. %s", spec.kind.plural, error)
                spec.on_unavailable(error.problem)
                self._specs = [each for each in self._specs if each is not spec]
                self._informers = {
                    path: each for path, each in self._informers.items() if each.spec is not spec
                }

    async def _check(self, spec: WatchSpec) -> None:
        for path in (path for path, informer in self._informers.items() if informer.spec is spec):
            if await self._kube.get(path, limit="1", fieldSelector=spec.field_selector) is None:
                raise spec.kind.not_installed()

    async def wait_for_sync(self, moment: float) -> None:
        """Return once every kind has been listed, and handled, since `moment`."""
        await asyncio.gather(
            *(informer.wait_for_sync(moment) for informer in self._informers.values())
        )

    async def catch_up(self, moment: float, *, trusted_since: float) -> None:
        """Return once everything that was true at `moment` has been handled.

        A standby can be behind without knowing it. So each kind is listed again, unless it is
        large and its watch can be shown to be current. Only a watch that follows a listing from
        `trusted_since` or later can be, since versions from before a restore of etcd mean nothing.
        """

        async def catch_up(informer: Informer) -> None:
            is_large = len(informer.uids) > _PAGE
            # An API server that has outlived a restore can spoil a watch long after the listing.
            is_trusted = (
                informer.has_only_watched_since(trusted_since) and not self._has_seen_a_restore
            )
            if not (is_large and is_trusted and await self._is_proved_current(informer)):
                await informer.wait_for_sync(moment)

        await asyncio.gather(*map(catch_up, self._informers.values()))

    async def _is_proved_current(self, informer: Informer) -> bool:
        """Whether the watch reaches the version that etcd has now. Its events come in order."""
        reached = informer.version
        try:
            async with asyncio.timeout(_PROOF_SECONDS):
                version = await self._kube.latest_version(informer.path)
            if version < reached:  # etcd has been restored, and the Lease is kept in another
                return False
            async with asyncio.timeout(2 * _PROOF_SECONDS):  # a busy server may skip one bookmark
                await informer.wait_for_version(version)
        except (TimeoutError, RollcallError):
            log.info("Listing %s again, since their watch may be behind.", informer.kind.plural)
            return False
        return True

    def distrust(self) -> None:
        """List every kind again, since etcd has been restored."""
        self._has_seen_a_restore = True
        for informer in self._informers.values():
            informer.distrusted = True
            informer.interrupt()

    async def run(self, stop: Callable[[], object]) -> NoReturn:
        # Kopf logs each failed attempt, with a traceback. We say it once, in words.
        for name in ("_cogs.clients", "_core.reactor.observation", "_core.reactor.running"):
            logging.getLogger(f"kopf.{name}").setLevel(logging.CRITICAL)
        with exact_listings(self._informers.values()):
            # Not kopf.operator(), which ends by cancelling every other task in the loop.
            tasks = await kopf.spawn_tasks(
                registry=self._registry(),
                settings=_kopf_settings(self._specs),
                memories=NoMemories(),
                clusterwide=not self._namespaces,
                namespaces=self._namespaces,
                # Unused, but otherwise made from a user name that a container may not have.
                identity="rollcall",  # type: ignore[arg-type]
            )
            for number in (signal.SIGINT, signal.SIGTERM):  # Kopf has just taken these
                asyncio.get_running_loop().add_signal_handler(number, stop)
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                asyncio.get_running_loop().set_exception_handler(ignore_abandoned_watches)
                for task in tasks:
                    task.cancel()
                outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        cause = next((each for each in outcomes if isinstance(each, Exception)), "no reason given")
        raise RollcallError("WatchStopped", f"Kopf has stopped watching: {cause}")

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._log_in)
        for spec in self._specs:
            informers = {
                each.namespace: each for each in self._informers.values() if each.spec is spec
            }
            _record_events(registry, spec, informers)
        return registry

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        if self._session:
            # Kopf asks again after each 401 that fresh credentials did not cure.
            await asyncio.sleep(2)
        self._session = self._kube.login.session(self._observe, _hide_overload)
        return kopf.AiohttpSession(server=self._kube.login.server, aiohttp_session=self._session)

    async def _observe(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send one of Kopf's requests, and tell its informer how that went.

        Kopf retries in silence, so its requests are where a broken watch shows.
        """
        path = str(request.url.with_query(None)).removeprefix(self._server)
        if (informer := self._informers.get(path)) is None:
            kinds = (spec.kind for spec in self._specs)
            return await send_until_discovered(kinds, path, request, send)
        if "watch" in request.url.query:
            _check_watch(informer)
            if informer.wants_bookmark:
                request.url = request.url.update_query(timeoutSeconds=_PROOF_SECONDS)
        elif informer.distrusted and "continue" not in request.url.query:
            selector = informer.spec.field_selector
            informer.distrusted = await self._kube.cache_is_ahead(path, selector)
        try:
            response = await send(request)
        except (aiohttp.ClientError, TimeoutError) as error:
            if not isinstance(error, _OverloadError):
                informer.unanswered += 1
            informer.report(str(error) or "The API server did not answer in time.")
            raise
        _note_response(informer, request.url.query, cast(Reply, response))
        return response


def _note_response(informer: Informer, query: Mapping[str, str], response: Reply) -> None:
    informer.unanswered = 0
    if response.status in (403, 404):
        informer.note_refusal()
    if response.status == 404:
        informer.report(str(informer.kind.not_installed()))
    elif not response.ok:
        informer.report(f"Kubernetes answered {response.status} {response.reason}.")
    elif "watch" in query:
        informer.watch_opened()
        informer.advance(query["resourceVersion"])
        informer.reconnect = response.close
    else:
        response.expect_page_of(informer.spec.fields)


def _check_watch(informer: Informer) -> None:
    """Raise if a watch must not be opened, which makes Kopf wait and then list again."""
    if informer.watch_closed():  # Kopf would reopen it at once, without end
        informer.short_watches += 1
        raise KubeError(0, SHORT_WATCH_MESSAGE)
    if informer.distrusted:
        informer.short_watches += 1
        raise KubeError(0, CACHE_AHEAD_MESSAGE)
    # A restored server accepts a version that it has yet to reach, and skips every change up to it.
    if informer.unanswered >= _RESUME_ATTEMPTS:
        raise KubeError(0, "The API server has been away, and etcd may have been restored.")


class _OverloadError(aiohttp.ClientConnectionError):
    pass


async def _hide_overload(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Show Kopf a 429 that has outlasted our retries as a failed connection.

    It then resumes a watch where it was. Given the 429, it would sleep for however long the server
    asks, and then add to the load by listing the kind again.
    """
    response = await send(request)
    if response.status == 429:
        raise _OverloadError(explain_status(429, await response.text()))
    return response


def _record_events(
    registry: kopf.OperatorRegistry, spec: WatchSpec, informers: Mapping[str | None, Informer]
) -> None:
    kind, only = spec.kind, informers.get(spec.only_in)
    metrics.OBJECTS.labels(spec.label).set_function(
        lambda: sum(len(each.uids) for each in informers.values())
    )
    metrics.WATCH_STALE.labels(spec.label).set_function(
        lambda: any(each.stale for each in informers.values())
    )

    @kopf.on.event(kind.api_version, kind.plural, id=kind.path(), registry=registry)
    async def record(event: kopf.RawEvent, **_: Any) -> None:
        (only or informers[event["object"]["metadata"]["namespace"]]).handle(event)


class _NoDiffBase(kopf.DiffBaseStorage):
    """Stores nothing, or Kopf would copy every body for a diff that we never use."""

    def build(
        self, *, body: kopf.Body, extra_fields: Iterable[object] | None = None
    ) -> kopf.BodyEssence:
        return {}

    def fetch(self, *, body: kopf.Body) -> None:
        return None

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return None


def _kopf_settings(specs: Iterable[WatchSpec]) -> kopf.OperatorSettings:
    """Return Kopf's settings for an operator that only listens, to very many objects."""
    settings = kopf.OperatorSettings()
    settings.peering.standalone = True
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None

    # Never added to anything. But Kopf strips this finalizer wherever it is not needed, and the
    # default name is shared by every other Kopf operator.
    settings.persistence.finalizer = "rollcall.dev/unused-by-kopf"
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])

    # Each object has a worker, which holds on to the whole body for as long as it idles.
    settings.queueing.idle_timeout = 0.01
    settings.watching.chunk_size = _PAGE
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 310
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    # Kopf reopens a failed watch as soon as these are spent, so they are all that paces it.
    settings.networking.error_backoffs = (0.5, 1, 2)
    for spec in specs:
        resource = spec.kind.api_version, spec.kind.plural
        if spec.label_selector:
            settings.watching.label_selectors[resource] = spec.label_selector
        if spec.field_selector:
            settings.watching.field_selectors[resource] = spec.field_selector
    return settings
