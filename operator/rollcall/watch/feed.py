"""One watched kind: where its objects go, and how current our view of it is."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from rollcall.model.bodies import APP_MESH_NODE, Body, Kind
from rollcall.runtime import metrics

log = logging.getLogger(__name__)


class Feed:
    def __init__(
        self,
        kind: Kind,
        put: Callable[[Body], None],
        drop: Callable[[str], None],
        *,
        label_selector: str = "",
        field_selector: str = "",
    ) -> None:
        self.kind = kind
        self.label_selector = label_selector
        self.field_selector = field_selector
        self.uids: set[str] = set()
        """Every object that Kopf has been handed and not told is gone."""
        self.stale = False
        self.interrupt: Callable[[], None] = lambda: None
        """Ends the present watch, so that the kind is listed again."""
        self.listing_began = -math.inf
        self._label = "AppMeshVirtualNode" if kind == APP_MESH_NODE else kind.name
        self._put = put
        self._drop = drop
        self._unhandled = 0
        self._drained = asyncio.Event()
        self._drained.set()
        self._current_as_of = -math.inf
        self._listed = asyncio.Event()
        self._events = metrics.WATCH_EVENTS.labels(self._label)
        metrics.OBJECTS.labels(self._label).set_function(self.uids.__len__)
        metrics.WATCH_STALE.labels(self._label).set_function(lambda: self.stale)

    @property
    def synced(self) -> bool:
        return self._current_as_of > -math.inf

    def expect(self, event: Body) -> None:
        """Note an event on its way into Kopf, which will call `handle` from another task."""
        note = self.uids.discard if event["type"] == "DELETED" else self.uids.add
        note(event["object"]["metadata"]["uid"])
        self._unhandled += 1
        self._drained.clear()

    def handle(self, event: Body) -> None:
        try:
            if event["type"] == "DELETED":
                self._drop(event["object"]["metadata"]["uid"])
            else:
                self._put(event["object"])
        finally:
            self._events.inc()
            self._unhandled -= 1
            if not self._unhandled:
                self._drained.set()

    def begin_listing(self) -> None:
        self.listing_began = time.monotonic()

    async def end_listing(self) -> None:
        await self._drained.wait()
        self._current_as_of = self.listing_began
        self._listed.set()
        metrics.LISTINGS.labels(self._label).inc()

    async def catch_up(self, moment: float) -> None:
        """Return once everything that was true at `moment` has been handled."""
        while self._current_as_of < moment:
            self._listed.clear()
            if self.listing_began < moment:
                self.interrupt()
            await self._listed.wait()

    def report(self, trouble: str | None) -> None:
        if trouble and not self.stale:
            log.warning("Cannot watch %s; keeping what is known. %s", self.kind.plural, trouble)
        elif self.stale and not trouble:
            log.info("Watching %s again.", self.kind.plural)
        self.stale = bool(trouble)
