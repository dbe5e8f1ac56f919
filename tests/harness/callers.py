"""Requests to real servers on pods' loopback IPs, by a caller that finds them in Cloud Map."""

import contextlib
import itertools
import time

import requests

from rollcall.model.bodies import POD
from tests.harness.traffic import HTTP, Backend, steady_traffic

LOOPBACK = {"ips": "loopback"}
_CACHED_FOR = 0.5


class Caller:
    """A pod's server runs for exactly as long as the pod does."""

    def __init__(self, space, service="web"):
        self._space, self._service = space, service
        self._servers, self._found, self._found_at = {}, [], 0
        self._turns = itertools.count()

    def call(self):
        self._follow_pods()
        if time.monotonic() > self._found_at + _CACHED_FOR:
            self._found_at = time.monotonic()
            self._found = sorted(self._space.instances(self._service))
            self._follow_pods()
        if not self._found:
            return "failed: no instance"
        ip = self._found[next(self._turns) % len(self._found)]
        assert ip.startswith("127.")
        try:
            return requests.get(f"http://{ip}:{HTTP}/", timeout=10).text
        except requests.ConnectionError:
            return f"failed: {ip}"

    def close(self):
        for server in self._servers.values():
            server.close()

    def _follow_pods(self):
        pods = self._space.api.list(POD.path(self._space.name))
        running = {
            pod["status"]["podIP"]: pod["metadata"]["name"]
            for pod in pods
            if pod["status"]["phase"] == "Running" and pod["status"]["podIP"].startswith("127.")
        }
        for ip in self._servers.keys() - running.keys():
            self._servers.pop(ip).close()
        for ip in running.keys() - self._servers.keys():
            self._servers[ip] = Backend(running[ip], ip)


@contextlib.contextmanager
def calling(space):
    """Yields the answers so far, each a pod's name or a failure."""
    with contextlib.closing(Caller(space)) as caller, steady_traffic(caller.call) as (answers,):
        yield answers


def failures(answers):
    return [each for each in answers if each.startswith("failed")]
