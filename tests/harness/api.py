"""The API server, as its administrator. pykube shares no code with the operator's own client."""

import pykube


class Api:
    def __init__(self, control_plane):
        config = pykube.KubeConfig.from_file(control_plane.kubeconfig)
        self._client = pykube.HTTPClient(config, timeout=30)
        self._client.session.trust_env = False

    def request(self, method, path, *, tolerate=(), **options):
        reply = self._client.request(method, base="", version="", url=path, **options)
        if reply.status_code in tolerate:
            return None
        self._client.raise_for_status(reply)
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
