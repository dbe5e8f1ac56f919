"""What Kubernetes leaves behind when a Service's selector gives way to backends.

Its controllers stop updating the Endpoints and slices that they made, but never delete them, and
kube-proxy goes on using the addresses. They are not ours, so they are reported and left alone.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import islice

from rollcall.clients.kube import Kube
from rollcall.model.bodies import ENDPOINT_SLICE
from rollcall.model.problems import Problem, some_of
from rollcall.model.slices import (
    KUBERNETES_MANAGER,
    MANAGED_BY,
    MIRRORING_MANAGER,
    SERVICE_NAME,
    Slice,
    parse_slice,
)
from rollcall.model.sources import SourceKey
from rollcall.runtime.pacing import backoff
from rollcall.runtime.queue import WorkQueue

REASON = "LeftoverEndpoints"
_NAMES_IN_A_REQUEST = 100


async def find_leftovers(kube: Kube, namespace: str, names: Collection[str]) -> dict[str, Problem]:
    """Return a problem for each of these Services that has leftovers. None may have a selector."""
    found: dict[str, list[Slice]] = defaultdict(list)
    remaining = iter(sorted(names))
    while batch := ",".join(islice(remaining, _NAMES_IN_A_REQUEST)):
        managers = f"{MANAGED_BY} in ({KUBERNETES_MANAGER},{MIRRORING_MANAGER})"
        selector = f"{SERVICE_NAME} in ({batch}),{managers}"
        bodies, _ = await kube.list(ENDPOINT_SLICE, namespace, labelSelector=selector)
        for each in map(parse_slice, bodies):
            if each.is_from_a_selector and not each.deleting:
                found[each.service.name].append(each)
    return {name: _problem(slices) for name, slices in found.items()}


def _problem(slices: list[Slice]) -> Problem:
    _, namespace, name = slices[0].service
    addresses = {e.addresses[0] for each in slices for e in each.content.endpoints}
    kubectl = f"kubectl -n {namespace} delete"
    return Problem(
        REASON,
        f"Its old selector has left {some_of(sorted(addresses))} in "
        f"{some_of(sorted(each.name for each in slices))}. Nothing updates these slices, and "
        f"kube-proxy still uses them. Remove them: {kubectl} endpoints {name} --ignore-not-found "
        f"&& {kubectl} endpointslices -l {SERVICE_NAME}={name},{MANAGED_BY}={KUBERNETES_MANAGER}",
    )


class LeftoverFinder:
    """Looks when a Service is edited, and again for as long as it has leftovers.

    Watching Kubernetes' own slices instead would cost as much again as watching the pods.
    """

    def __init__(self, kube: Kube, on_change: Callable[[SourceKey], None]) -> None:
        self.problems: dict[SourceKey, Problem | None] = {}
        """For each Service that has been looked at."""
        self._kube = kube
        self._on_change = on_change
        self._queue = WorkQueue("leftovers", self._look_in, workers=2, min_interval=0.2)
        self._due: dict[str, set[str]] = {}  # names by namespace
        self._followed: set[SourceKey] = set()
        self._rounds: dict[str, int] = {}  # in a row that have found some

    async def run(self) -> None:
        await self._queue.run()

    def follow(self, key: SourceKey) -> None:
        self._followed.add(key)
        self._due.setdefault(key.namespace, set()).add(key.name)
        self._rounds.pop(key.namespace, None)
        self._queue.add(key.namespace)

    def forget(self, key: SourceKey) -> None:
        self._followed.discard(key)
        self.problems.pop(key, None)

    async def _look_in(self, namespace: str) -> bool:
        due = (SourceKey("service", namespace, name) for name in self._due.pop(namespace, ()))
        keys = self._followed.intersection(due)
        again = {key.name for key in keys}
        try:
            found = await find_leftovers(self._kube, namespace, again)
            again = set(found)
        finally:
            if again:
                self._due.setdefault(namespace, set()).update(again)
        for key in keys & self._followed:
            if key not in self.problems or self.problems[key] != found.get(key.name):
                self.problems[key] = found.get(key.name)
                self._on_change(key)
        rounds = self._rounds.pop(namespace, 0) + 1
        if found:
            self._rounds[namespace] = rounds
            self._queue.add_after(namespace, backoff(rounds, first=1.0, limit=30.0))
        return True
