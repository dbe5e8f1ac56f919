"""Kubernetes credentials, kept fresh for every request that the process makes."""

import asyncio
import logging
import math
import os
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from yarl import URL

from rollcall import __version__
from rollcall.clients.exec_plugin import run_plugin
from rollcall.clients.kubeconfig import Context, Headers, read_context
from rollcall.clients.overload import obey_retry_after
from rollcall.clients.proxies import Proxy, proxy_for
from rollcall.clients.replies import Reply
from rollcall.model.problems import Problem, RollcallError
from rollcall.runtime.pacing import backoff, now

log = logging.getLogger(__name__)

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MAX_AGE = 300.0
_MIN_AGE = 1.0  # however many requests are refused, an exec plugin runs no oftener than this
_REFRESH_TIMEOUT = 120.0  # long enough for a person to answer a prompt


class _Credentials(NamedTuple):
    server: str
    namespace: str
    headers: Headers
    tls_name: str | None
    proxy: Proxy | None
    loaded: float
    expires: float
    """On the wall clock, which runs on while a laptop sleeps."""


class Login:
    """Signs requests, and loads the credentials again when they are old, expired or refused.

    If that fails, the old ones stay in use: only the API server can say that they are no good.
    """

    def __init__(
        self, credentials: _Credentials, tls: ssl.SSLContext, path: str | None, context: str | None
    ) -> None:
        self._tls = tls
        self._credentials = credentials
        self._path = path
        self._context = context
        self._refreshing: asyncio.Task[None] | None = None
        self._next_refresh = credentials.loaded + _MIN_AGE
        self._failure: Problem | None = None
        self._failures = 0

    @classmethod
    async def load(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        """Use the given kubeconfig, else KUBECONFIG, the pod's account or ~/.kube/config."""
        path = kubeconfig or os.environ.get("KUBECONFIG")
        if path or not in_pod():
            path = path or "~/.kube/config"
            # Pinned, so that switching context in another terminal cannot move a running process.
            context = context or _current_context(path)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return cls(await _load(path, context, tls), tls, path, context)

    @property
    def server(self) -> str:
        return self._credentials.server

    @property
    def namespace(self) -> str:
        """The pod's own namespace, or the context's."""
        return self._credentials.namespace

    @property
    def middlewares(self) -> tuple[aiohttp.ClientMiddlewareType, ...]:
        """What every request passes through, outermost first."""
        return obey_retry_after, self._sign, self._route

    def session(self, *outer: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            headers={"User-Agent": f"rollcall/{__version__}"},
            middlewares=(*outer, *self.middlewares),
            response_class=Reply,
        )

    def close(self) -> None:
        """Stop a refresh that is under way, and its plugin."""
        if self._refreshing:
            self._refreshing.cancel()

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if time.time() >= self._credentials.expires:
            await self._refreshed()
        elif now() - self._credentials.loaded > _MAX_AGE:
            self._start_refresh()  # they are still good, so nothing waits for it
        used = self._credentials
        response = await send(_signed(request, used))
        if response.status != 401:
            return response
        if self._credentials is used:
            await self._refreshed()
        if self._credentials is not used:
            response.close()  # its connection may be signed with an old certificate
            return await send(_signed(request, self._credentials))
        if self._failure:  # which says more than the 401 does
            response.close()
            raise RollcallError(*self._failure)
        return response

    async def _route(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if proxy := self._credentials.proxy:
            return await proxy.send(request, send)
        return await send(request)

    async def _refreshed(self) -> None:
        """Wait for a refresh, unless it is too soon for one."""
        self._start_refresh()
        if self._refreshing:
            await asyncio.wait([self._refreshing])  # which it outlives if this request times out

    def _start_refresh(self) -> None:
        if not self._refreshing and now() >= self._next_refresh:
            self._refreshing = asyncio.create_task(self._refresh())

    async def _refresh(self) -> None:
        try:
            self._credentials = await _load(self._path, self._context, self._tls, _REFRESH_TIMEOUT)
        except RollcallError as error:
            if error.problem != self._failure:
                log.warning("Keeping the present credentials while they are accepted. %s", error)
            self._failure, self._failures = error.problem, self._failures + 1
            self._next_refresh = now() + backoff(self._failures, first=2.0)
        else:
            self._failure, self._failures = None, 0
            self._next_refresh = now() + _MIN_AGE
        finally:
            self._refreshing = None


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists()


def _signed(request: aiohttp.ClientRequest, credentials: _Credentials) -> aiohttp.ClientRequest:
    for name, _ in credentials.headers:  # a request is signed again for each try
        request.headers.popall(name, None)
    request.headers.extend(credentials.headers)
    request.server_hostname = credentials.tls_name
    return request


def _current_context(path: str) -> str:
    try:
        return read_context(path).name
    except Exception as error:
        raise _unusable(path, error) from error


async def _load(
    path: str | None, context: str | None, tls: ssl.SSLContext, patience: float | None = None
) -> _Credentials:
    found = Configuration()
    headers: Headers = ()
    expires, proxy_url = math.inf, None
    try:
        if path:
            chosen = read_context(path, context)
            namespace, headers = chosen.namespace, chosen.headers()
            proxy_url = chosen.cluster.get("proxy-url")
            async with asyncio.timeout(patience):
                expires = await _load_kubeconfig(found, chosen)
        else:
            config.load_incluster_config(found)
            namespace = _POD_NAMESPACE.read_text().strip()  # noqa: ASYNC240
        if token := found.api_key.get("BearerToken", "").strip():
            headers = (*headers, ("Authorization", token))
        _update_tls(tls, found)
        server = URL(found.host)
    except TimeoutError as error:
        raise _unusable(path, "its credentials did not come in time") from error
    except Exception as error:  # the loader lets YAML, key, type and file errors through
        raise _unusable(path, error) from error
    proxy = proxy_for(server, proxy_url, os.environ)
    return _Credentials(
        found.host, namespace, headers, found.tls_server_name, proxy, now(), expires
    )


async def _load_kubeconfig(found: Any, chosen: Context) -> float:
    """Fill `found` in, and return when its credentials expire."""
    expires = math.inf
    if chosen.plugin is not None:
        user, expires = await run_plugin(chosen.plugin, chosen.cluster)
        chosen = chosen._replace(user=user)
    await config.load_kube_config_from_dict(chosen.to_kubeconfig(), client_configuration=found)
    return expires


def _update_tls(tls: ssl.SSLContext, found: Any) -> None:
    # Not ssl.create_default_context(): from Python 3.13 on, it refuses the certificate authority
    # of older EKS clusters.
    if found.ssl_ca_cert:
        tls.load_verify_locations(found.ssl_ca_cert)
    else:
        tls.load_default_certs()
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    if not found.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE


def _unusable(path: str | None, error: Exception | str) -> RollcallError:
    cause = " ".join(str(error).split()).rstrip(".")
    if path is None:
        return RollcallError("NoLogin", f"Cannot use the pod's service account: {cause}.")
    return RollcallError(
        "NoLogin",
        f"Cannot use the kubeconfig {path}: {cause}. Point KUBECONFIG at one that works with "
        "kubectl, or start a local cluster with `rollcall sandbox up`.",
    )
