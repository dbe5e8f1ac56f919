"""Which pod holds each IP, and so what each Node's table should say. No I/O."""

from typing import NamedTuple

import msgspec

from rollcall.catalog.store import Catalog
from rollcall.model.bodies import Body, format_time
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.pods import Pod
from rollcall.model.problems import count_of
from rollcall.model.sources import SourceKey
from rollcall.runtime.multimap import MultiMap

MAX_TABLE_BYTES = 1_000_000  # etcd refuses an object at 1.5 MiB


class _PodEntry(NamedTuple):
    """Everything about a pod that can change a table. Readiness cannot."""

    node: str
    ips: tuple[str, ...]
    terminating: bool
    sources: tuple[SourceKey, ...]


class Holders:
    """Tracks which pods have each IP, and picks one where there are several.

    Pods are kept by UID, so a deletion that arrives late removes only its own addresses.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.contested: set[str] = set()
        """The IPs that more than one live pod has."""
        self._catalog = catalog
        self._entries: dict[str, _PodEntry] = {}
        self._pods_by_ip: MultiMap[str, str] = MultiMap()

    def update(self, uid: str) -> set[str]:
        """Take in a change to a pod, and return the Nodes whose tables it may change."""
        old, new = self._entries.pop(uid, None), self._entry_of(self._catalog.pods.get(uid))
        if new:
            self._entries[uid] = new
        if old == new:
            return set()
        old_ips, new_ips = old.ips if old else (), new.ips if new else ()
        for ip in old_ips:
            self._pods_by_ip.discard(ip, uid)
        for ip in new_ips:
            self._pods_by_ip.add(ip, uid)
        ips = {*old_ips, *new_ips}
        self.contested -= ips
        self.contested |= {ip for ip in ips if len(self._pods_by_ip[ip]) > 1}
        rivals = (self._entries[each] for ip in ips for each in self._pods_by_ip[ip])
        return {entry.node for entry in (old, *rivals) if entry}

    def instances(self, node: str) -> dict[str, Body]:
        return {
            ip: _to_body(pod, entry)
            for pod in self._catalog.pods_on(node)
            if (entry := self._entries.get(pod.uid))
            for ip in entry.ips
            if ip not in self.contested or self._winner(ip) == pod.uid
        }

    def _entry_of(self, pod: Pod | None) -> _PodEntry | None:
        if pod is None or pod.finished or pod.host_network or not (pod.node and pod.ips):
            return None
        return _PodEntry(
            pod.node, pod.ips, pod.terminating, tuple(sorted(self._catalog.selected_by(pod)))
        )

    def _winner(self, ip: str) -> str:
        # Across the cluster, since an IP often moves on while its lost Node's pod is still listed.
        pods = (self._catalog.pods[uid] for uid in self._pods_by_ip[ip])
        return min(pods, key=lambda pod: (pod.terminating, -pod.created, pod.uid)).uid


def table_status(node: str, instances: Body, complete_before: Body, now: float) -> Body:
    """Return a table's status, without its revision.

    A table that is too large is withheld whole, and never cut.
    """
    size = len(msgspec.json.encode(instances))
    fits = size <= MAX_TABLE_BYTES
    if fits:
        reason, message = "Published", "Every pod IP on the Node is listed."
    else:
        reason = "TooLarge"
        message = (
            f"Nothing is listed: the table of {count_of(len(instances), 'IP')} would take {size} "
            f"bytes, and the limit is {MAX_TABLE_BYTES}. Run fewer pods here, or select them with "
            "fewer Services and VirtualNodes."
        )
    unchanged = complete_before.get("status") == str(fits)
    since = complete_before["lastTransitionTime"] if unchanged else format_time(now)
    complete = {
        "type": "Complete",
        "status": str(fits),
        "reason": reason,
        "message": message,
        "lastTransitionTime": since,
    }
    status = {"nodeID": node, "instanceCount": len(instances), "conditions": [complete]}
    return status | ({"instances": instances} if fits else {})


def _to_body(pod: Pod, entry: _PodEntry) -> Body:
    return {
        "instanceID": pod.uid,
        "pod": pod.name,
        "namespace": pod.namespace,
        "serviceAccount": pod.service_account,
        **{
            kind.identity_field: [key.name for key in entry.sources if key.kind == kind.name]
            for kind in SOURCE_KINDS.values()
            if kind.identity_field
        },
    }
