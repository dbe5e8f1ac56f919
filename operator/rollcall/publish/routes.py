"""Writes Rollcall's entries in each route's status, and only when they change."""

import time
from collections.abc import Iterator

from rollcall.catalog.routes import Router
from rollcall.catalog.status import Condition
from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import Body, at_version
from rollcall.model.routes.route import RouteKey
from rollcall.model.routes.status import (
    CONTROLLER_NAME,
    conditions_for,
    our_entries,
    with_our_entries,
)
from rollcall.publish.conditions import as_written
from rollcall.runtime.queue import WorkQueue


class RouteStatusPublisher:
    def __init__(self, router: Router, kube: Kube) -> None:
        self._router = router
        self._routes = router.routes
        self._kube = kube
        self._queue = WorkQueue("routes", self._reconcile, workers=4, min_interval=0.2)

    async def run(self) -> None:
        for route in self._routes:
            self._queue.add_routine(route.key)
        with (
            self._router.outcome_changed.subscribed(self._queue.add),
            self._routes.stored_changed.subscribed(self._queue.add),
        ):
            await self._queue.run()

    async def _reconcile(self, key: RouteKey) -> bool:
        self._router.settle()
        if (route := self._routes.get(key)) is None:
            return False
        stored = self._routes.stored(route)
        parents = with_our_entries(stored.status, list(self._entries(key, stored.status)))
        # Only ours are compared, since another controller may put the list in an order of its own.
        if our_entries({"parents": parents}) == our_entries(stored.status):
            return False
        # The list is replaced whole, so without the version another's write could be lost.
        patch = at_version({"status": {"parents": parents}}, stored.version)
        try:
            await self._kube.patch(key.api.path(key.namespace, key.name) + "/status", patch)
        except KubeError as error:
            if error.status != 409:  # then the watch brings the newer object, and so this key
                raise
        return True

    def _entries(self, key: RouteKey, before: Body) -> Iterator[Body]:
        if (outcome := self._router.outcome_of(key)) is None:
            return
        resolved, attachments = outcome
        for attachment in attachments:
            written = attachment.parent.written
            old = next((each for each in our_entries(before) if each["parentRef"] == written), {})
            reports = [Condition(*each) for each in conditions_for(resolved, attachment)]
            yield {
                "parentRef": written,
                "controllerName": CONTROLLER_NAME,
                "conditions": as_written(reports, resolved.route.generation, old, time.time()),
            }
