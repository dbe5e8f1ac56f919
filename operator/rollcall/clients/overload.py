"""Obeying `Retry-After`, for every request to Kubernetes that the process makes."""

import asyncio
import random

import aiohttp

_MAX_RETRIES = 10
_MAX_WAIT = 20.0  # in all, because a request's own timeout runs on meanwhile


async def obey_retry_after(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send a request again for as long as the server asks, within bounds. Return its last answer.

    Each try passes through `send`, so it is signed afresh, and a write checks the Lease again.
    """
    remaining = _MAX_WAIT
    for _ in range(_MAX_RETRIES):
        response = await send(request)
        asked = _retry_after(request, response)
        if asked is None or remaining <= 0:
            return response
        response.release()
        # Requests that were refused together must not come back together.
        delay = min(asked * random.uniform(1, 1.2), remaining)
        remaining -= delay
        await asyncio.sleep(delay)
    return await send(request)


def _retry_after(request: aiohttp.ClientRequest, response: aiohttp.ClientResponse) -> float | None:
    """Return how many seconds to wait before the next try, or None if there should be none."""
    header = response.headers.get("Retry-After", "")
    seconds = float(header) if header.isascii() and header.isdigit() else None
    if response.status == 429:
        return 1.0 if seconds is None else seconds
    # A write that ends in a server error may have been carried out all the same.
    if response.status >= 500 and request.method == "GET":
        return seconds
    return None
