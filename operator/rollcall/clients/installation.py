"""What the operator finds out about a cluster before it starts."""

import time
from collections.abc import Collection
from typing import NamedTuple

from rollcall.clients.kube import Kube, KubeError
from rollcall.clients.login import in_pod
from rollcall.model.bodies import LEASE, NAMESPACE, Body
from rollcall.model.leases import LEASE_NAME, is_live, published_flags, renewed_at
from rollcall.model.problems import RollcallError


class Installation(NamedTuple):
    cluster_uid: str
    cluster_name: str
    state_namespace: str


async def discover(
    kube: Kube, cluster_name: str | None, state_namespace: str | None
) -> Installation:
    uid = await _namespace_uid(kube, "kube-system")
    namespace = state_namespace or await _default_state_namespace(kube)
    await _namespace_uid(kube, namespace)
    return Installation(uid, cluster_name or uid, namespace)


async def find_rival(kube: Kube, state_namespace: str, watched: Collection[str]) -> str | None:
    """Return the state namespace of another live installation that overlaps with this one."""
    for lease in await find_leases(kube):
        elsewhere: str = lease["metadata"]["namespace"]
        theirs = published_flags(lease).get("watch_namespace")
        overlap = not (watched and theirs and set(watched).isdisjoint(theirs))
        if elsewhere != state_namespace and overlap and is_live(lease, time.time()):
            return elsewhere
    return None


async def refuse_second_installation(
    kube: Kube, state_namespace: str, watched: Collection[str]
) -> None:
    if elsewhere := await find_rival(kube, state_namespace, watched):
        raise RollcallError(
            "AlreadyInstalled",
            f"Rollcall is already running from the namespace {elsewhere}, and two installations "
            f"would undo each other's work. Stop it, or use --state-namespace {elsewhere}.",
        )


async def find_leases(kube: Kube) -> list[Body]:
    """Return the Lease of every installation, the most recently renewed first."""
    leases, _ = await kube.list(LEASE, fieldSelector=f"metadata.name={LEASE_NAME}")
    return sorted(leases, key=renewed_at, reverse=True)


async def _default_state_namespace(kube: Kube) -> str:
    if in_pod():
        return kube.login.namespace
    leases = await find_leases(kube)
    return str(leases[0]["metadata"]["namespace"]) if leases else "default"


async def _namespace_uid(kube: Kube, name: str) -> str:
    namespace = await kube.get(NAMESPACE.path(name=name))
    if namespace is None:
        raise KubeError(404, f"The namespace {name} does not exist. Create it, or name another.")
    return str(namespace["metadata"]["uid"])
