"""Asking each replica for what it alone knows, at its admin port."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp

from rollcall.clients.kube import Kube
from rollcall.model.bodies import POD
from rollcall.model.problems import RollcallError
from rollcall.runtime.values import Address

CHART_LABEL = "app.kubernetes.io/name=rollcall"


class Answer(NamedTuple):
    replica: str
    report: Any = None
    """None if the replica has no such report, or could not be asked."""
    error: str | None = None


async def ask_replicas(kube: Kube, admin: Address, path: str, **query: str) -> list[Answer]:
    """Fetch a path from every replica's admin port.

    Requests go through the API server's proxy, unless the replicas run outside the cluster, as in
    the sandbox.
    """
    if admin.is_loopback:
        return await ask_directly([admin], path, **query)

    async def ask(namespace: str, name: str) -> Answer:
        proxy = POD.path(namespace, f"{name}:{admin.port}/proxy{path}")
        try:
            return Answer(name, await kube.get(proxy, **query))
        except RollcallError as error:
            return Answer(name, error=str(error))

    pods, _ = await kube.list(POD, labelSelector=CHART_LABEL, fieldSelector="status.phase=Running")
    if not pods:
        cause = f"No running pod has the label {CHART_LABEL}. Name a replica with --admin."
        raise RollcallError("NoReplica", cause)
    names = sorted((pod["metadata"]["namespace"], pod["metadata"]["name"]) for pod in pods)
    return await asyncio.gather(*(ask(*each) for each in names))


async def ask_directly(admins: Sequence[Address], path: str, **query: str) -> list[Answer]:
    async def ask(admin: Address) -> Answer:
        try:
            async with session.get(f"http://{admin}{path}", params=query) as reply:
                return Answer(str(admin), None if reply.status == 404 else await reply.json())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return Answer(str(admin), error=str(error) or "It did not answer in time.")

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
        return await asyncio.gather(*map(ask, admins))
