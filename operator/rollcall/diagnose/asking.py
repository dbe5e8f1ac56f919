"""Asking the leader to do something, and waiting for its answer."""

import asyncio
import contextlib
import time
import uuid

from rollcall.clients.kube import Kube, KubeError
from rollcall.diagnose.survey import find_operator
from rollcall.model.bodies import CONFIG_MAP
from rollcall.model.outputs import CLOUD_MAP
from rollcall.model.problems import RollcallError
from rollcall.model.requests import CONFIG_MAP_NAME, Answer, Request, Verb
from rollcall.model.sources import SourceKey

_TIMEOUT = 30.0
_POLL_INTERVAL = 0.2


async def ask_leader(kube: Kube, verb: Verb, source: SourceKey) -> str:
    """Return what the leader has set about doing. Raises RollcallError if it has not."""
    operator = await find_operator(kube, source.namespace)
    if not operator.leader:
        raise RollcallError("NoLeader", "No replica is leading. Try `rollcall doctor`.")
    if not operator.settings.cloud_map:
        raise RollcallError("Disabled", str(CLOUD_MAP.off_message))
    home, name = operator.installation.state_namespace, uuid.uuid4().hex
    path = CONFIG_MAP.path(home, CONFIG_MAP_NAME)
    await _put(kube, home, name, Request(verb, source, time.time()).to_text())
    try:
        answer = await _wait_for_answer(kube, path, name)
    finally:
        await kube.patch(path, {"data": {name: None}})
    if not answer.accepted:
        raise RollcallError("Refused", answer.message)
    return answer.message


async def _put(kube: Kube, namespace: str, name: str, text: str) -> None:
    path = CONFIG_MAP.path(namespace, CONFIG_MAP_NAME)
    if await kube.patch(path, {"data": {name: text}}) is None:
        cause = f"The leader has not created the ConfigMap {namespace}/{CONFIG_MAP_NAME}"
        raise KubeError(404, f"{cause}. It may be an older version; if not, read its log.")


async def _wait_for_answer(kube: Kube, path: str, name: str) -> Answer:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_TIMEOUT):
            while True:
                entries = (await kube.get(path) or {}).get("data") or {}
                if (request := Request.parse(entries.get(name, ""))) is None:
                    cause = "The leader took the request to be out of date."
                    raise RollcallError("Expired", f"{cause} Check this machine's clock.")
                if request.answer:
                    return request.answer
                await asyncio.sleep(_POLL_INTERVAL)
    raise RollcallError(
        "NoAnswer", f"The leader did not answer in {_TIMEOUT:.0f} s. Try `rollcall doctor`."
    )
