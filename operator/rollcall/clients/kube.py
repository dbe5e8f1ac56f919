"""A thin client for the Kubernetes API: paths in, plain bodies out."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any, Literal, Self

import aiohttp
import msgspec

from rollcall.clients.login import Login
from rollcall.model.bodies import Body, Kind
from rollcall.model.problems import RollcallError
from rollcall.runtime.pacing import now

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
_WATCH_SECONDS = 60
_NOTHING = "metadata.name=-"  # the API server's cache ignores a limit, and no object has this name
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 10, sock_connect=10)

SHORT_WATCH = 1.0
"""A watch that ends within this many seconds, and has brought no change, is broken."""
SHORT_WATCH_MESSAGE = (
    "The watch was accepted and then closed at once. Look for a proxy or a load balancer, in front "
    "of the API server, that does not let responses stream."
)
CACHE_AHEAD_MESSAGE = (
    "The API server's cache is ahead of etcd, so its watches cannot be trusted. Restart every API "
    "server, as is needed after etcd has been restored."
)

PatchType = Literal["merge-patch", "strategic-merge-patch", "json-patch"]


class KubeError(RollcallError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__("KubernetesError", message)
        self.status = status
        """The HTTP status, or 0 when there was no reply."""

    @property
    def unavailable(self) -> bool:
        """The API server is away or overloaded, and has not judged the request itself."""
        return self.status in (0, 429, 502, 503, 504)


class Kube:
    def __init__(
        self,
        login: Login,
        session: aiohttp.ClientSession,
        before_write: Callable[[str], None] = lambda resource: None,
    ) -> None:
        self.login = login
        self._session = session
        self._before_write = before_write

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: str | None = None, context: str | None = None
    ) -> AsyncIterator[Self]:
        login = await Login.load(kubeconfig, context)
        with closing(login):
            async with login.session() as session:
                yield cls(login, session)

    def guarded(self, before_write: Callable[[str], None]) -> "Kube":
        """Return a client that calls `before_write(resource)`, which may raise, before a write."""
        return Kube(self.login, self._session, before_write)

    async def get(self, path: str, **params: str) -> Body | None:
        return await self._unless_missing("GET", path, params=params)

    async def list(
        self, kind: Kind, namespace: str | None = None, /, **params: str
    ) -> tuple[list[Body], str]:
        """Return every item, and the resourceVersion to watch from."""
        items: list[Body] = []
        while True:
            page = await self.get(kind.path(namespace), limit="500", **params)
            if page is None:
                raise kind.not_installed()
            items += page.get("items") or ()
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            params["continue"] = page["metadata"]["continue"]

    async def create(self, path: str, body: Body) -> Body:
        return await self._call("POST", path, json=body)

    async def replace(self, path: str, body: Body) -> Body:
        return await self._call("PUT", path, json=body)

    async def patch(
        self, path: str, patch: object, style: PatchType = "merge-patch"
    ) -> Body | None:
        """Patch an object and return it, or None if it is gone."""
        headers = {"Content-Type": f"application/{style}+json"}
        return await self._unless_missing("PATCH", path, json=patch, headers=headers)

    async def delete(self, path: str, **options: object) -> None:
        await self._unless_missing("DELETE", path, json=options)

    async def watch(self, path: str, version: str, **params: str) -> AsyncIterator[Body]:
        """Yield events from `version` on, until one cannot be had; then the caller must list.

        A BOOKMARK says only that the watch is alive.
        """
        params |= {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_SECONDS)}
        while True:
            params["resourceVersion"] = version
            async with self._request("GET", path, params=params, timeout=_WATCH_TIMEOUT) as reply:
                opened, changed = now(), False
                yield {"type": "BOOKMARK"}
                while line := await reply.content.readline(max_line_length=2**23):
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise KubeError(event["object"]["code"], event["object"]["message"])
                    version = event["object"]["metadata"]["resourceVersion"]
                    changed = changed or event["type"] != "BOOKMARK"
                    yield event
            if not changed and now() - opened < SHORT_WATCH:
                raise KubeError(0, SHORT_WATCH_MESSAGE)

    async def cache_is_ahead(self, path: str, field_selector: str = "") -> bool:
        """Whether the API server, having outlived a restore of etcd, would replay what was lost."""
        cached = await self.get(path, resourceVersion="0", fieldSelector=field_selector or _NOTHING)
        stored = await self.get(path, limit="1", fieldSelector=field_selector)
        return went_backward(cached, stored)

    async def latest_version(self, path: str) -> int:
        """Return the version that etcd has now, once the API server's cache has reached it too."""
        page = await self._call("GET", path, params={"limit": "1"})
        version = page["metadata"]["resourceVersion"]
        at_least = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        await self.get(path, fieldSelector=_NOTHING, **at_least)
        return int(version)

    async def _unless_missing(self, method: str, path: str, **options: Any) -> Body | None:
        try:
            return await self._call(method, path, **options)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    async def _call(self, method: str, path: str, **options: Any) -> Body:
        if method != "GET":
            options["middlewares"] = (*self.login.middlewares, partial(self._guard, path))
        async with self._request(method, path, timeout=_TIMEOUT, **options) as reply:
            body: Body = await reply.json()
            return body

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(method, self.login.server + path, **options) as reply:
                if not reply.ok:
                    raise KubeError(reply.status, explain_status(reply.status, await reply.text()))
                yield reply
        except (
            aiohttp.ClientError,
            TimeoutError,
            json.JSONDecodeError,
            msgspec.DecodeError,
        ) as error:
            raise KubeError(
                0,
                f"Cannot reach the Kubernetes API server at {self.login.server}: "
                f"{str(error) or 'it did not answer in time'}. Check that `kubectl version` works.",
            ) from error

    async def _guard(
        self, path: str, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # Not the request's own path, which starts with any that the server's URL has.
        self._before_write(resource_of(path))
        return await send(request)


def went_backward(earlier: Body | None, later: Body | None) -> bool:
    """Whether the later of two reads has the lower version, as it may once etcd is restored."""
    if earlier is None or later is None:
        return False
    return int(later["metadata"]["resourceVersion"]) < int(earlier["metadata"]["resourceVersion"])


def resource_of(path: str) -> str:
    """Such as `pods` or `pods/status`."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    if parts[0] == "namespaces" and len(parts) > 2:
        parts = parts[2:]
    return "/".join(parts[::2])


def explain_status(status: int, text: str) -> str:
    """Put the API server's refusal into words, with the fix where there is one."""
    try:
        message = str(json.loads(text)["message"])
    except (ValueError, KeyError, TypeError):
        message = f"HTTP {status} {text[:200].strip()}"
    if status == 401:
        return "Kubernetes refused the credentials. Log in again, or check the token."
    if status == 403 and " cannot " in message:
        return f"{message}. Grant that through RBAC; the Helm chart has the rules."
    if status == 429:
        return f"The Kubernetes API server is overloaded, and still answers: {message}"
    return f"Kubernetes answered: {message}"
