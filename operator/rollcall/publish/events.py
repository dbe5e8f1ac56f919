"""Kubernetes Events about sources."""

import logging
import time
from collections import OrderedDict

from rollcall.clients.kube import Kube
from rollcall.model.bodies import EVENT, Body, Kind, format_time
from rollcall.model.kinds import kind_of
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import Source, SourceKey

log = logging.getLogger(__name__)

_REMEMBERED = 4096


class Events:
    """Posts Events. A reason that recurs raises its Event's count, so a rollout makes no flood."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._recent: OrderedDict[tuple[str, str], tuple[str, int]] = OrderedDict()

    async def post(self, source: Source, reason: str, message: str, *, warning: bool) -> None:
        log.log(logging.WARNING if warning else logging.DEBUG, "%s: %s", source.key, message)
        name, count = self._recent.pop((source.uid, reason), (None, 0))
        update, namespace = _occurrence(message, count + 1), source.key.namespace
        try:
            event = name and await self._kube.patch(EVENT.path(namespace, name), update)
            event = event or await self._kube.create(
                EVENT.path(namespace),
                _new_event(source.key, source.uid, reason, update, warning=warning),
            )
        except RollcallError as error:  # such as in a namespace that is being deleted
            log.debug("Cannot post an Event about %s: %s", source.key, error)
            return
        self._recent[source.uid, reason] = event["metadata"]["name"], event["count"]
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)

    async def warn_of(self, api: Kind, key: SourceKey, uid: str, problem: Problem) -> None:
        """Post a Warning on an object that is no source, and whose status is not ours to write."""
        log.warning("%s %s/%s: %s", api.name, key.namespace, key.name, problem.message)
        await self.post_new(key, uid, *problem, warning=True, api=api)

    async def post_new(
        self,
        key: SourceKey,
        uid: str,
        reason: str,
        message: str,
        *,
        warning: bool,
        api: Kind | None = None,
    ) -> None:
        """Post an Event that replaces no earlier one's message. The source may be gone."""
        event = _new_event(key, uid, reason, _occurrence(message, 1), warning=warning, api=api)
        try:
            await self._kube.create(EVENT.path(key.namespace), event)
        except RollcallError as error:
            log.debug("Cannot post an Event about %s: %s", key, error)


def _occurrence(message: str, count: int) -> Body:
    return {"message": message[:1024], "count": count, "lastTimestamp": format_time(time.time())}


def _new_event(
    key: SourceKey, uid: str, reason: str, update: Body, *, warning: bool, api: Kind | None = None
) -> Body:
    api = api or kind_of(key).api
    return EVENT.body(
        {"generateName": f"{key.name[:50].rstrip('.')}-"},
        involvedObject=api.reference(key.name, uid, namespace=key.namespace),
        type="Warning" if warning else "Normal",
        reason=reason,
        source={"component": "rollcall"},
        firstTimestamp=update["lastTimestamp"],
        **update,
    )
