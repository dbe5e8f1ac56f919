"""Whose pod is this IP? A client for node agents, and Rollcall's only public Python module.

    async with Identities(node="node-1") as identities:
        who = await identities.wait_for(peer_ip, timeout=2)
        if who is None or identities.stale:
            ...  # refuse

This is attribution, not authentication: it is as good as the network's defence against spoofing.
"""

import asyncio
import contextlib
import enum
import logging
import math
import time
from dataclasses import dataclass
from typing import Self

from rollcall.clients.kube import CACHE_AHEAD_MESSAGE, SHORT_WATCH, Kube, KubeError
from rollcall.clients.leadership import Leadership
from rollcall.model.bodies import LOCAL_INSTANCES, Body
from rollcall.model.leases import published_flags
from rollcall.model.pods import canonical_ip
from rollcall.model.problems import RollcallError
from rollcall.model.tables import instances_of
from rollcall.runtime.pacing import backoff, jittered

__all__ = ["Identities", "Identity", "IdentityError", "Staleness"]

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    ip: str
    node: str
    uid: str
    pod: str
    namespace: str
    service_account: str
    services: tuple[str, ...]
    virtual_nodes: tuple[str, ...]


class Staleness(enum.Enum):
    """Why answers may be out of date."""

    DISCONNECTED = "the API server cannot be reached"
    NO_OPERATOR = "no Rollcall operator is keeping the tables"
    NO_TABLE = "the Node's table is missing, not written yet or too large"


class IdentityError(Exception):
    """The tables cannot be read at all. The message says why."""


class Identities:
    """Follows one Node's table, or with no `node` all of them, inside an `async with` block.

    Credentials come from `kubeconfig`, KUBECONFIG, the pod's ServiceAccount or ~/.kube/config.
    The API server may be away for `grace` seconds before that counts as stale. The operator's
    Lease is read about every `poll_interval` seconds.
    """

    def __init__(
        self,
        node: str | None = None,
        *,
        kubeconfig: str | None = None,
        context: str | None = None,
        grace: float = 10.0,
        poll_interval: float = 20.0,
    ) -> None:
        if node is not None and not node.strip():
            raise ValueError("the node ID is empty; pass None to follow every Node")
        if not poll_interval > 0:
            raise ValueError("poll_interval must be positive")
        self._node = node
        self._selector = {"fieldSelector": f"metadata.name={node}"} if node else {}
        self._login = kubeconfig, context
        self._grace = grace
        self._poll_interval = poll_interval
        self._tables: dict[str, list[str]] = {}
        self._by_ip: dict[str, dict[str, Identity]] = {}  # by IP, then by Node
        self._changed = asyncio.Event()
        self._watched_until = self._polled_until = -math.inf

    async def __aenter__(self) -> Self:
        """Load the tables and start following them. Raises `IdentityError` if that fails."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                kube = await stack.enter_async_context(Kube.connect(*self._login))
                self._leadership = Leadership(kube)
                version = await self._list(kube)
                await self._poll()
            except RollcallError as error:
                raise IdentityError(str(error)) from error
            self._following = asyncio.create_task(self._follow(kube, version))
            self._polling = asyncio.create_task(self._keep_polling())
            self._leadership.restored.subscribe(lambda _: self._follow_afresh(kube))
            self._resources = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._following.cancel()
        self._polling.cancel()
        await asyncio.wait([self._following, self._polling])
        self._watched_until = -math.inf
        await self._resources.aclose()

    @property
    def stale(self) -> Staleness | None:
        """Why answers are only the last that were known, or None while they are current."""
        if time.monotonic() > min(self._watched_until, self._polled_until):
            return Staleness.DISCONNECTED
        lease = self._leadership.lease
        if lease is None or self._leadership.lapsed or not published_flags(lease).get("identity"):
            return Staleness.NO_OPERATOR
        return Staleness.NO_TABLE if self._node and self._node not in self._tables else None

    def has_table(self, node: str) -> bool:
        """Whether a Node's table is known.

        An empty table counts. One that is missing, not written yet or too large does not.
        """
        return node in self._tables

    def lookup(self, ip: str) -> Identity | None:
        """Return the pod that has an IP, in constant time.

        Raises ValueError if `ip` is not an address.
        """
        listed = self._by_ip.get(ip) or self._by_ip.get(canonical_ip(ip), {})
        # Two tables list an IP only for the moment that it is moving, and then neither is trusted.
        return next(iter(listed.values())) if len(listed) == 1 else None

    async def wait_for(self, ip: str, timeout: float = 2.0) -> Identity | None:  # noqa: ASYNC109
        """Like `lookup`, but waits: a new pod can connect before its IP has been published."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.lookup(ip) is None:
                    await self._changed.wait()
        return self.lookup(ip)

    def _follow_afresh(self, kube: Kube) -> None:
        self._following.cancel()
        self._following = asyncio.create_task(self._follow(kube, None, distrusted=True))

    async def _follow(self, kube: Kube, version: str | None, *, distrusted: bool = False) -> None:
        """With `distrusted`, only list until the API server's cache is found in step with etcd."""
        path, failures = LOCAL_INSTANCES.path(), 0
        while True:
            opened = math.inf
            try:
                distrusted = distrusted and await kube.cache_is_ahead(path)
                version = version or await self._list(kube)
                if distrusted:
                    raise KubeError(0, CACHE_AHEAD_MESSAGE)
                async for event in kube.watch(path, version, **self._selector):
                    self._watched_until, opened = math.inf, min(opened, time.monotonic())
                    if event["type"] != "BOOKMARK":
                        body = event["object"]
                        self._replace(
                            body["metadata"]["name"], {} if event["type"] == "DELETED" else body
                        )
            except Exception as error:
                log.warning("Cannot watch the identity tables. %s", error)
                self._watched_until = min(self._watched_until, time.monotonic() + self._grace)
                worked = time.monotonic() - opened > SHORT_WATCH
                version, failures = None, 1 if worked else failures + 1
                await asyncio.sleep(backoff(failures, limit=10.0))

    async def _list(self, kube: Kube) -> str:
        bodies, version = await kube.list(LOCAL_INSTANCES, **self._selector)
        listed = {body["metadata"]["name"]: body for body in bodies}
        for node in listed.keys() | self._tables.keys():
            self._replace(node, listed.get(node, {}))
        self._watched_until = time.monotonic() + max(self._grace, 1.0)  # to open the watch in
        return version

    def _replace(self, node: str, body: Body) -> None:
        for ip in self._tables.pop(node, ()):
            del self._by_ip[ip][node]
            if not self._by_ip[ip]:
                del self._by_ip[ip]
        if (instances := instances_of(body)) is not None:
            for ip, entry in instances.items():
                self._by_ip.setdefault(ip, {})[node] = _identity(ip, node, entry)
            self._tables[node] = list(instances)
        self._changed.set()
        self._changed.clear()

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(jittered(self._poll_interval))
            try:
                await self._poll()
            except RollcallError as error:
                log.warning("Cannot read the operator's Lease. %s", error)

    async def _poll(self) -> None:
        await self._leadership.poll()
        self._polled_until = time.monotonic() + 3 * self._poll_interval + self._grace


def _identity(ip: str, node: str, entry: Body) -> Identity:
    return Identity(
        ip=ip,
        node=node,
        uid=entry["instanceID"],
        pod=entry["pod"],
        namespace=entry["namespace"],
        service_account=entry.get("serviceAccount", ""),
        services=tuple(entry.get("services", ())),
        virtual_nodes=tuple(entry.get("virtualNodes", ())),
    )
