"""Decoding what the API server sends, which is most of the cost of a listing."""

from functools import cache
from typing import Any

import aiohttp
import msgspec

from rollcall.model.bodies import only


class Reply(aiohttp.ClientResponse):
    """The response to each request, Kopf's included."""

    _shape: Any = Any

    def expect_page_of(self, fields: Any) -> None:
        """Have `json` pass over all but these fields of each listed object."""
        self._shape = _page_of(fields)

    async def json(self, **_: Any) -> Any:
        body = await self.read()
        return msgspec.json.decode(body, type=self._shape) if body.strip() else None


@cache
def _page_of(fields: Any) -> Any:
    return only("apiVersion", "kind", "metadata", items=list[fields])
