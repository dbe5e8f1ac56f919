"""The audit trail: a log line for each write, and Events on its source that sum those up."""

import logging
from dataclasses import dataclass, field
from typing import NamedTuple

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.clients.kube import Kube
from rollcall.model.audit import DRIFT_REPAIRED, AuditEntry
from rollcall.model.problems import some_of
from rollcall.model.sources import SourceKey
from rollcall.publish.events import Events
from rollcall.runtime.pacing import now
from rollcall.runtime.queue import WorkQueue

log = logging.getLogger(__name__)

_GATHER_TIME = 2.0
_MIN_INTERVAL = 30.0
# Kubernetes' own recorder allows an object 25 Events at once, and then one every five minutes.
# The rest of that burst is left for conditions.
_BURST = 20
_REFILL_TIME = 300.0
_PODS_NAMED = 3
_MOST_GROUPS = 8

_PLACES = {"cloud-map": "Cloud Map", "endpoint-slices": "EndpointSlices"}


class _Group(NamedTuple):
    effect: str
    output: str
    service: str
    cause: str


@dataclass
class _Tally:
    count: int = 0
    names: list[str] = field(default_factory=list)
    """Of the first few."""


_Summary = dict[_Group, _Tally]


class AuditTrail:
    def __init__(self, catalog: Catalog, statuses: StatusStore, kube: Kube) -> None:
        self._catalog = catalog
        self._statuses = statuses
        self._events = Events(kube)
        self._queue = WorkQueue("audit-events", self._report, workers=2)
        self._unreported: dict[SourceKey, _Summary] = {}
        self._quiet_until: dict[SourceKey, float] = {}
        self._refilled_at: dict[SourceKey, float] = {}  # when its whole burst is back

    async def run(self) -> None:
        with self._statuses.written.subscribed(self._record):
            await self._queue.run()

    def _record(self, entry: AuditEntry) -> None:
        log.info("%s", sentence_of(entry), extra={"fields": fields_of(entry)})
        if (key := entry.why.source) is None or entry.outcome != "succeeded":
            return
        summary = self._unreported.setdefault(key, {})
        group = _Group(entry.effect, entry.output, entry.service, entry.why.cause)
        if group not in summary and len(summary) >= _MOST_GROUPS:
            group = _Group(entry.effect, entry.output, "", "other causes")
        tally = summary.setdefault(group, _Tally())
        tally.count += entry.endpoints
        if (name := entry.why.pod.partition("/")[2] or entry.address) and name not in tally.names:
            tally.names = [*tally.names, name][:_PODS_NAMED]
        self._queue.add_after(key, _GATHER_TIME)

    async def _report(self, key: SourceKey) -> bool:
        """Post what has been gathered, if the source's rate limit allows that yet."""
        refilled_at = max(self._refilled_at.get(key, 0), now())
        due = max(self._quiet_until.get(key, 0), refilled_at - (_BURST - 1) * _REFILL_TIME)
        if key not in self._unreported:
            self._forget_when_refilled(key, refilled_at)
        elif due > now() + 0.01:
            self._queue.add_after(key, due - now())
        else:
            self._quiet_until[key] = now() + _MIN_INTERVAL
            self._refilled_at[key] = refilled_at + _REFILL_TIME
            self._forget_when_refilled(key, self._refilled_at[key])
            await self._post(key, self._unreported.pop(key))
        return False

    def _forget_when_refilled(self, key: SourceKey, refilled_at: float) -> None:
        if refilled_at > now() + 1:
            self._queue.add_after(key, refilled_at - now())
        else:
            self._refilled_at.pop(key, None)
            self._quiet_until.pop(key, None)

    async def _post(self, key: SourceKey, summary: _Summary) -> None:
        drifted = any(group.cause == DRIFT_REPAIRED for group in summary)
        withdrew = any(group.effect == "withdrawn" for group in summary)
        reason = "DriftRepaired" if drifted else "Withdrawn" if withdrew else "Published"
        # A message is cut off at 1,024 characters, and what was withdrawn matters most.
        groups = sorted(summary, key=lambda group: group.effect != "withdrawn")
        message = " ".join(_describe(group, summary[group]) for group in groups)
        entry = self._catalog.entries.get(key)
        uid = entry.source.uid if entry else ""
        await self._events.post_new(key, uid, reason, message, warning=drifted)


def sentence_of(entry: AuditEntry) -> str:
    cause, source, pod = entry.why
    subject = f"{entry.address} in {entry.service}" if entry.address else entry.service
    whose = ", ".join(filter(None, [pod and f"pod {pod}", source and f"for {source}"]))
    if entry.endpoints > 1:
        subject = f"{entry.endpoints} endpoints in {subject}"
    parts = entry.operation, subject, whose and f"({whose})", f"{entry.outcome}; cause: {cause}."
    return " ".join(filter(None, [*parts, entry.error]))


def fields_of(entry: AuditEntry) -> dict[str, str]:
    return {
        "output": entry.output,
        "operation": entry.operation,
        "source": str(entry.why.source or ""),
        "service": entry.service,
        "pod": entry.why.pod,
        "address": entry.address,
        "outcome": entry.outcome,
        "cause": entry.why.cause,
        **({"endpoints": str(entry.endpoints)} if entry.endpoints > 1 else {}),
        **({"error": entry.error} if entry.error else {}),
    }


def _describe(group: _Group, tally: _Tally) -> str:
    place = " ".join(filter(None, [_PLACES[group.output], group.service]))
    more = " and others" if tally.count > len(tally.names) else ""
    which = f": {some_of(tally.names)}{more}" if tally.names else ""
    what = f"{tally.count} {group.effect}" if tally.count else group.effect
    return f"{place}: {what} ({group.cause}){which}."
