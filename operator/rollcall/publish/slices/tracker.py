"""A Service's slices as they are now, although the watch lags behind our own writes."""

import math
from dataclasses import dataclass, field

from rollcall.catalog.slices import Slices
from rollcall.clients.kube import Kube
from rollcall.model.bodies import ENDPOINT_SLICE
from rollcall.model.slices import MANAGED_BY, MANAGER, SERVICE_NAME, Slice, parse_slice
from rollcall.model.sources import SourceKey
from rollcall.runtime.pacing import now

WATCH_TIMEOUT = 10.0
"""If the watch has not shown a write after this long, the API server is asked instead."""


@dataclass
class _Unobserved:
    """What we know and the watch has yet to show, by UID. None is a deletion."""

    slices: dict[str, Slice | None] = field(default_factory=dict)
    since: float = field(default_factory=now)

    @property
    def failed(self) -> bool:
        return self.since == -math.inf


class SliceTracker:
    """Combines the watched slices with our own writes that the watch has yet to show."""

    def __init__(self, watched: Slices, kube: Kube, manager: str = MANAGER) -> None:
        self._manager = manager
        self._watched = watched
        self._kube = kube
        self._unobserved: dict[SourceKey, _Unobserved] = {}

    def has_unobserved(self, key: SourceKey) -> bool:
        return key in self._unobserved

    def current(self, key: SourceKey) -> list[Slice]:
        merged = {
            **self._watched.of(key, self._manager),
            **self._unobserved.get(key, _Unobserved()).slices,
        }
        # One that is being deleted is as good as gone, to its readers too.
        return sorted((s for s in merged.values() if s and not s.deleting), key=lambda s: s.name)

    def wrote(self, key: SourceKey, uid: str, result: Slice | None) -> None:
        unobserved = self._unobserved.setdefault(key, _Unobserved())
        unobserved.slices[uid], unobserved.since = result, now()
        self.forget_observed(key)

    def invalidate(self, key: SourceKey) -> None:
        """Have the next reconcile list the slices, because a write failed.

        The write may have landed all the same, or been planned on a stale view.
        """
        self._unobserved.setdefault(key, _Unobserved()).since = -math.inf

    def forget_observed(self, key: SourceKey) -> None:
        """Forget the writes that the watch now shows."""
        if (unobserved := self._unobserved.get(key)) and not unobserved.failed:
            watched = self._watched.of(key, self._manager)
            unobserved.slices = {
                u: s for u, s in unobserved.slices.items() if not _shows(watched.get(u), s)
            }
            if not unobserved.slices:
                del self._unobserved[key]

    async def verify(self, key: SourceKey) -> None:
        """Ask for a Service's slices if a write failed, or if the watch is overdue with one.

        It asks for no others: a watch lags under load, and then for many Services at once.
        """
        unobserved = self._unobserved.get(key)
        if unobserved is None or now() - unobserved.since < WATCH_TIMEOUT * 0.9:
            return
        known = {
            **self._watched.of(key, self._manager),
            **{u: s for u, s in unobserved.slices.items() if s},
        }
        found: dict[str, Slice | None] = {}
        ours = f"{MANAGED_BY}={self._manager}"
        if unobserved.failed:  # a new slice may have landed, whose name we were never told
            found |= await self._list(key, labelSelector=f"{ours},{SERVICE_NAME}={key.name}")
        for uid, each in known.items():
            # By name, which also finds one whose Service's label has been removed.
            if uid not in found and (unobserved.failed or uid in unobserved.slices):
                name = f"metadata.name={each.name}"
                found |= {uid: None} | await self._list(key, labelSelector=ours, fieldSelector=name)
        self._unobserved[key] = _Unobserved(found)
        self.forget_observed(key)

    async def _list(self, key: SourceKey, **selectors: str) -> dict[str, Slice]:
        bodies, _ = await self._kube.list(ENDPOINT_SLICE, key.namespace, **selectors)
        return {each.uid: each for each in map(parse_slice, bodies) if each.service == key}


def _shows(watched: Slice | None, written: Slice | None) -> bool:
    if written is None:
        return watched is None or watched.deleting
    return watched is not None and watched.version >= written.version
