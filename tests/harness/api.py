"""The API server, as its administrator. pykube shares no code with the operator's own client."""

import json
from collections.abc import Collection, Iterator
from typing import Any

import pykube
import requests

from rollcall.sandbox.controlplane import ControlPlane


class Api:
    """The client of the tests and the benchmarks. Bodies are plain JSON."""

    def __init__(self, control_plane: ControlPlane) -> None:
        config = pykube.KubeConfig.from_file(control_plane.kubeconfig)
        self._client = pykube.HTTPClient(config, timeout=60)
        self._client.session.trust_env = False

    def request(
        self, method: str, path: str, *, tolerate: Collection[int] = (), **options: Any
    ) -> Any:
        reply = self._send(method, path, **options)
        if reply.status_code in tolerate:
            return None
        self._client.raise_for_status(reply)
        return reply.json()

    def get(self, path: str, **params: str) -> Any:
        return self.request("GET", path, params=params, tolerate=[404])

    def list(self, path: str, **params: str) -> Any:
        return self.request("GET", path, params=params)["items"]

    def create(self, path: str, body: object, **options: Any) -> Any:
        return self.request("POST", path, json=body, **options)

    def patch(self, path: str, patch: object, style: str = "merge-patch", **options: Any) -> Any:
        headers = {"Content-Type": f"application/{style}+json"}
        return self.request("PATCH", path, json=patch, headers=headers, **options)

    def delete(self, path: str, **options: object) -> Any:
        return self.request("DELETE", path, json=options, tolerate=[404])

    def watch(self, path: str) -> Iterator[Any]:
        """Return an endless iterator of the objects that change after this call."""
        return self._changes(path, self.get(path, limit="1")["metadata"]["resourceVersion"])

    def _changes(self, path: str, version: str) -> Iterator[Any]:
        while True:
            params = {"watch": "1", "resourceVersion": version}
            with self._send("GET", path, params=params, stream=True, timeout=None) as reply:
                self._client.raise_for_status(reply)
                # Not pykube's own watch, which reads in small pieces and copies each object.
                for event in map(json.loads, reply.iter_lines(chunk_size=None)):
                    assert event["type"] != "ERROR", event
                    version = event["object"]["metadata"]["resourceVersion"]
                    yield event["object"]

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        reply: requests.Response = self._client.request(
            method, base="", version="", url=path, **options
        )
        return reply
