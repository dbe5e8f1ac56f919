"""One watched kind: where its objects go, and how current our view of it is."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rollcall.clients.kube import SHORT_WATCH
from rollcall.model.bodies import Body, Kind
from rollcall.model.problems import Problem
from rollcall.runtime import metrics
from rollcall.runtime.signals import Signal

log = logging.getLogger(__name__)

_NEXT_PAGE_DELAY = 0.002
# The first cause of an outage may not be the one that lasts, but some differ at every try.
_MOST_CAUSES_LOGGED = 5


class WatchSpec(NamedTuple):
    """A kind to watch, and where its objects go."""

    kind: Kind
    put: Callable[[Body], None]
    drop: Callable[[str], None]
    namespaced: bool = True
    """Only the namespaces in scope are of interest."""
    fields: Any = Any
    """The fields that `put` reads, if a listing is to decode no others."""
    label_selector: str = ""
    field_selector: str = ""
    relist: Signal[None] | None = None
    """Asks for the kind to be listed again."""
    affects_exports: bool = False
    """What peers are told depends on it."""
    only_in: str | None = None
    """A namespace, whatever the scope."""
    on_unavailable: Callable[[Problem], None] | None = None
    """With this, a kind that cannot be listed at the start is done without."""
    metric_label: str | None = None

    @property
    def label(self) -> str:
        return self.metric_label or self.kind.name


class Informer:
    """Follows one WatchSpec in one namespace or in all, and knows how current its view is."""

    def __init__(self, spec: WatchSpec, namespace: str | None) -> None:
        self.spec = spec
        self.kind = spec.kind
        self.namespace = namespace
        self.path = spec.kind.path(namespace)
        self.uids: set[str] = set()
        """Every object that has been listed, or handed to Kopf, and is not known to be gone."""
        self.stale_since: float | None = None
        self.interrupt: Callable[[], None] = lambda: None
        """Ends the present watch, so that the kind is listed again."""
        self.reconnect: Callable[[], None] = lambda: None
        """Ends the present watch, so that another takes up where it left off."""
        self.version = 0
        """Every change up to this one has been listed, or handed to Kopf."""
        self.wants_bookmark = False
        """Someone is waiting to hear how far the watch has come."""
        self.short_watches = 0
        """How many watches in a row were closed at once, or could not be trusted."""
        self.unanswered = 0
        """How many requests in a row have not reached the API server."""
        self.distrusted = False
        """etcd has been restored, and the API server's cache has yet to be found in step."""
        self._unproven: asyncio.TimerHandle | None = None  # while a new watch has yet to work
        self._logged: set[str] = set()  # since the watch last worked
        self._listing_began = -math.inf
        self._page: list[Body] = []
        self._unhandled = 0
        self._drained = asyncio.Event()
        self._drained.set()
        self._current_as_of = -math.inf
        self._listed = asyncio.Event()
        self._advanced = asyncio.Event()
        self._events = metrics.WATCH_EVENTS.labels(spec.label)
        if spec.relist:
            spec.relist.subscribe(lambda _: self.interrupt())

    @property
    def synced(self) -> bool:
        return self._current_as_of > -math.inf

    @property
    def stale(self) -> bool:
        return self.stale_since is not None

    def has_only_watched_since(self, moment: float) -> bool:
        """Whether it was listed at `moment` or later, and has needed no listing since."""
        is_listing = self._listing_began > self._current_as_of
        return self._current_as_of >= moment and not (is_listing or self.stale or self.distrusted)

    def advance(self, version: str) -> None:
        """Note the version of an event or a bookmark, or that from which a watch starts."""
        self.version = int(version)
        self._advanced.set()

    async def wait_for_version(self, version: int) -> None:
        """Return once every change up to `version` has been handled.

        A watch that is behind is opened again, since its connection may be dead.
        """
        self.wants_bookmark = True
        try:
            if self.version < version:
                self.watch_closed()  # by us, so it does not count as a short one
                self.reconnect()
            while self.version < version:
                self._advanced.clear()
                await self._advanced.wait()
        finally:
            self.wants_bookmark = False
        await self._drained.wait()

    def expect(self, event: Body) -> None:
        """Note an event on its way into Kopf, which will call `handle` from another task."""
        if self._unproven:
            self._watch_works()
        uid = event["object"]["metadata"]["uid"]
        if event["type"] == "DELETED":
            self.uids.discard(uid)
        else:
            self.uids.add(uid)
        self._unhandled += 1
        self._drained.clear()

    def handle(self, event: Body) -> None:
        try:
            if event["type"] == "DELETED":
                self.spec.drop(event["object"]["metadata"]["uid"])
            else:
                self.spec.put(event["object"])
        finally:
            self._events.inc()
            self._unhandled -= 1
            if not self._unhandled:
                self._drained.set()

    async def begin_listing(self) -> None:
        await self._drained.wait()  # or an event of the last watch could undo what is listed
        self._listing_began = time.monotonic()
        self.version = 0  # after a restore of etcd, the listing's own is lower than the last

    def take_listed(self, body: Body) -> None:
        """Queue a listed object, to be parsed once the next page has been asked for.

        Parsing then overlaps with the API server's encoding of that page.
        """
        self.uids.add(body["metadata"]["uid"])
        if not self._page:
            asyncio.get_running_loop().call_later(_NEXT_PAGE_DELAY, self._read_page)
        self._page.append(body)

    def _read_page(self) -> None:
        page, self._page = self._page, []
        self._events.inc(len(page))
        for body in page:
            try:
                self.spec.put(body)
            except Exception:  # as with an event, one odd object must not cost the others
                log.exception("Cannot read %s; please report this.", body["metadata"].get("name"))

    def end_listing(self, gone: set[str]) -> None:
        self._read_page()
        self.uids -= gone
        for uid in gone:
            self.spec.drop(uid)
        self._current_as_of = self._listing_began
        self._listed.set()
        metrics.LISTINGS.labels(self.spec.label).inc()

    def note_refusal(self) -> None:
        """Note that the kind has been removed or forbidden.

        A new leader does not wait for an optional one. It keeps what is known, as the last one did.
        """
        if self.spec.on_unavailable and self.synced:
            self._current_as_of = self._listing_began
            self._listed.set()

    async def wait_for_sync(self, moment: float) -> None:
        """Return once everything that was true at `moment` has been handled."""
        while self._current_as_of < moment:
            self._listed.clear()
            if self._listing_began < moment:
                self.interrupt()
            await self._listed.wait()

    def watch_opened(self) -> None:
        """Note that a watch was accepted. It works only once it has lasted, or brought a change."""
        self._unproven = asyncio.get_running_loop().call_later(SHORT_WATCH, self._watch_works)

    def watch_closed(self) -> bool:
        """Note that no watch is open. Return whether one has ended before it was seen to work."""
        unproven, self._unproven = self._unproven, None
        if unproven:
            unproven.cancel()
        return unproven is not None

    def _watch_works(self) -> None:
        if self._unproven:
            self._unproven.cancel()
        self._unproven, self.short_watches = None, 0
        self.report(None)

    def report(self, error: str | None) -> None:
        """Record why the watch is broken, or with None that it works."""
        if error and error not in self._logged and len(self._logged) < _MOST_CAUSES_LOGGED:
            log.warning("Cannot watch %s; keeping what is known. %s", self.kind.plural, error)
            self._logged.add(error)
        elif self.stale and not error:
            log.info("Watching %s again.", self.kind.plural)
            self._logged.clear()
        self.stale_since = (self.stale_since or time.monotonic()) if error else None
