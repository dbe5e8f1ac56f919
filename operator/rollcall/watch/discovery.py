"""Keeps Kopf from starting on a discovery document that lacks a kind.

A new CRD can be listed a moment before discovery shows it. Kopf looks only once, and would then
never watch that kind.
"""

import asyncio
from collections.abc import Iterable

import aiohttp

from rollcall.clients.kube import KubeError
from rollcall.model.bodies import Body, Kind
from rollcall.runtime.pacing import backoff

_TRIES = 10


async def send_until_discovered(
    kinds: Iterable[Kind],
    path: str,
    request: aiohttp.ClientRequest,
    send: aiohttp.ClientHandlerType,
) -> aiohttp.ClientResponse:
    """Send a request, again and again if it is for a document that should name a kind and does not.

    Raises KubeError if that lasts.
    """
    expected = [kind for kind in kinds if path in _documents_of(kind)]
    for failures in range(_TRIES):
        if failures:
            await asyncio.sleep(backoff(failures, first=0.1, limit=3.0))
        response = await send(request)
        if not expected or not (response.ok or response.status == 404):
            return response
        await response.read()  # which frees the connection, and keeps the body for Kopf
        document = await response.json() if response.ok else {}
        missing = [kind for kind in expected if not _names(document, kind)]
        if not missing:
            return response
    raise KubeError(
        404,
        f"The API server's discovery does not show {missing[0].plural} of "
        f"{missing[0].api_version}. Check that `kubectl api-resources` lists them.",
    )


def _documents_of(kind: Kind) -> tuple[str, ...]:
    if "/" in kind.api_version:
        return "/apis", f"/apis/{kind.api_version}"
    return (f"/api/{kind.api_version}",)


def _names(document: Body, kind: Kind) -> bool:
    """Whether a list of groups has the kind's version, or a list of resources has the kind."""
    versions = (each for group in document.get("groups") or () for each in group["versions"])
    if any(each["groupVersion"] == kind.api_version for each in versions):
        return True
    return any(each["name"] == kind.plural for each in document.get("resources") or ())
