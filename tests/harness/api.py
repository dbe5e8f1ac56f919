"""The API server, as its administrator. Independent of the operator's own client."""

import requests


class Api:
    def __init__(self, control_plane):
        self._server = control_plane.server
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(control_plane.certificate)
        self._session.headers["Authorization"] = f"Bearer {control_plane.token}"

    def request(self, method, path, *, tolerate=(), **options):
        reply = self._session.request(method, self._server + path, timeout=30, **options)
        if reply.status_code in tolerate:
            return None
        assert reply.ok, reply.text
        return reply.json()

    def get(self, path, **params):
        return self.request("GET", path, params=params, tolerate=[404])

    def list(self, path, **params):
        return self.request("GET", path, params=params)["items"]

    def create(self, path, body, **options):
        return self.request("POST", path, json=body, **options)

    def patch(self, path, patch, style="merge-patch", **options):
        headers = {"Content-Type": f"application/{style}+json"}
        return self.request("PATCH", path, json=patch, headers=headers, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, json=options, tolerate=[404])
