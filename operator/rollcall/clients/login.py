"""Kubernetes credentials, kept fresh for every request that the process makes."""

import asyncio
import os
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiohttp
import orjson
from kubernetes.aio import config
from kubernetes.aio.client import Configuration

from rollcall import __version__
from rollcall.clients.kubeconfig import read_context
from rollcall.clients.overload import obey_retry_after
from rollcall.model.problems import RollcallError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MAX_AGE = 300.0
_MIN_AGE = 1.0  # however many requests are refused, an exec plugin runs no oftener than this


class _Credentials(NamedTuple):
    server: str
    namespace: str
    authorization: str | None
    tls_name: str | None
    proxy: str | None
    loaded: float


class _Response(aiohttp.ClientResponse):
    async def json(self, **_: Any) -> Any:
        """Parsing is most of the cost of a listing, Kopf's included, and this halves it."""
        body = await self.read()
        return orjson.loads(body) if body.strip() else None


class Login:
    """Signs requests, and loads the credentials again when they are old or have been refused."""

    def __init__(
        self, credentials: _Credentials, tls: ssl.SSLContext, path: str | None, context: str | None
    ) -> None:
        self._tls = tls
        self._credentials = credentials
        self._path = path
        self._context = context
        self._loading = asyncio.Lock()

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
        return obey_retry_after, self._sign

    def session(self, *outer: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            headers={"User-Agent": f"rollcall/{__version__}"},
            middlewares=(*outer, *self.middlewares),
            proxy=self._credentials.proxy,
            response_class=_Response,
        )

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        used = await self._newer_than(_MAX_AGE)
        response = await send(_signed(request, used))
        if response.status == 401 and (fresh := await self._newer_than(_MIN_AGE)) is not used:
            response.close()  # its connection may be signed with an old certificate
            response = await send(_signed(request, fresh))
        return response

    async def _newer_than(self, age: float) -> _Credentials:
        async with self._loading:
            if time.monotonic() - self._credentials.loaded > age:
                self._credentials = await _load(self._path, self._context, self._tls)
        return self._credentials


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists()


def _signed(request: aiohttp.ClientRequest, credentials: _Credentials) -> aiohttp.ClientRequest:
    if credentials.authorization:
        request.headers["Authorization"] = credentials.authorization
    request.server_hostname = credentials.tls_name
    return request


def _current_context(path: str) -> str:
    try:
        return read_context(path).name
    except Exception as error:
        raise _unusable(path, error) from error


async def _load(path: str | None, context: str | None, tls: ssl.SSLContext) -> _Credentials:
    found = Configuration()
    try:
        if path:
            namespace = await _load_kubeconfig(found, path, context)
        else:
            config.load_incluster_config(found)
            namespace = _POD_NAMESPACE.read_text().strip()  # noqa: ASYNC240
        token = found.api_key.get("BearerToken", "").strip() or None
        _update_tls(tls, found)
    except Exception as error:  # the loader lets YAML, key, type and file errors through
        raise _unusable(path, error) from error
    name, proxy = found.tls_server_name, found.proxy if path else None
    return _Credentials(found.host, namespace, token, name, proxy, time.monotonic())


async def _load_kubeconfig(found: Any, path: str, context: str | None) -> str:
    found.proxy = None
    chosen = read_context(path, context)
    await config.load_kube_config_from_dict(chosen.to_kubeconfig(), client_configuration=found)
    # The loader only logs a plugin's failure, and would go on anonymously.
    if "exec" in chosen.user and not (found.api_key or found.cert_file):
        raise ValueError(f"its exec plugin {chosen.user['exec']['command']!r} failed")
    return chosen.namespace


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


def _unusable(path: str | None, error: Exception) -> RollcallError:
    cause = " ".join(str(error).split()).rstrip(".")
    if path is None:
        return RollcallError("NoLogin", f"Cannot use the pod's service account: {cause}.")
    return RollcallError(
        "NoLogin",
        f"Cannot use the kubeconfig {path}: {cause}. Point KUBECONFIG at one that works with "
        "kubectl, or start a local cluster with `rollcall sandbox up`.",
    )
