"""Answers `rollcall release` and `rollcall resync`.

They reach the leader through a ConfigMap, so that RBAC decides who may ask, Kubernetes' audit log
says who did, and a source that is gone can still be named.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from rollcall.clients.kube import Kube
from rollcall.model.bodies import CONFIG_MAP, Body
from rollcall.model.problems import RollcallError
from rollcall.model.requests import CONFIG_MAP_NAME, Answer, Request
from rollcall.model.sources import SourceKey
from rollcall.runtime.pacing import backoff

log = logging.getLogger(__name__)

_SELECTOR = f"metadata.name={CONFIG_MAP_NAME}"


class RequestServer:
    def __init__(
        self, kube: Kube, namespace: str, handlers: Mapping[str, Callable[[SourceKey], Answer]]
    ) -> None:
        self._kube = kube
        self._namespace = namespace
        self._handlers = handlers
        self._answered: set[str] = set()  # until the watch shows that
        self._failures = 0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow()
            except RollcallError as error:
                self._failures += 1
                if self._failures == 3:  # a watch that ends now and then is nothing to report
                    log.warning("Cannot hear `rollcall release` or `resync`. %s", error)
                await asyncio.sleep(backoff(self._failures, limit=10.0))

    async def _follow(self) -> None:
        found, version = await self._kube.list(CONFIG_MAP, self._namespace, fieldSelector=_SELECTOR)
        if not found:  # so that those who ask need no right to create ConfigMaps
            body = CONFIG_MAP.body({"name": CONFIG_MAP_NAME})
            await self._kube.create(CONFIG_MAP.path(self._namespace), body)
        for each in found:
            await self._serve(each)
        path = CONFIG_MAP.path(self._namespace)
        async for event in self._kube.watch(path, version, fieldSelector=_SELECTOR):
            if event["type"] in ("ADDED", "MODIFIED"):
                await self._serve(event["object"])
            elif event["type"] == "DELETED":
                return
            if "object" in event:
                self._failures = 0

    async def _serve(self, config_map: Body) -> None:
        entries: Mapping[str, str] = config_map.get("data") or {}
        self._answered.intersection_update(entries)
        changes: dict[str, str | None] = {}
        for name, text in entries.items():
            request = Request.parse(text)
            if request is None or not request.is_current(time.time()):
                changes[name] = None
            elif not request.answer and name not in self._answered:
                changes[name] = request._replace(answer=self._answer(request)).to_text()
        if changes:
            path = CONFIG_MAP.path(self._namespace, CONFIG_MAP_NAME)
            await self._kube.patch(path, {"data": changes})
            self._answered.update(changes)

    def _answer(self, request: Request) -> Answer:
        if request.verb not in self._handlers:
            return Answer(False, f"This version of the operator cannot {request.verb}.")
        answer = self._handlers[request.verb](request.source)
        log.info("Asked to %s %s: %s", request.verb, request.source, answer.message)
        return answer
