"""Asking each replica for what it alone knows, at its admin port."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp

from rollcall.clients.kube import Kube
from rollcall.diagnose.survey import Operator
from rollcall.model.bodies import POD, Body, Kind
from rollcall.model.problems import RollcallError
from rollcall.runtime.values import Address

CHART_LABEL = "rollcall.dev/operator=true"
# The chart of version 0.1 has only this one, which its nameOverride changes.
_NAME_LABEL = "app.kubernetes.io/name=rollcall"


class Answer(NamedTuple):
    replica: str
    report: Any = None
    """None if the replica has no such report, or could not be asked."""
    error: str | None = None


async def installed(kube: Kube, kind: Kind, operator: Operator, **params: str) -> list[Body]:
    """Return the chart's pods or Deployments: those in the state namespace, if it has any."""
    found: dict[str, Body] = {}
    for selector in (CHART_LABEL, _NAME_LABEL):
        listed, _ = await kube.list(kind, labelSelector=selector, **params)
        found |= {each["metadata"]["uid"]: each for each in listed}
    home = operator.installation.state_namespace
    at_home = [each for each in found.values() if each["metadata"]["namespace"] == home]
    return at_home or list(found.values())


async def ask_replicas(kube: Kube, operator: Operator, path: str, **query: str) -> list[Answer]:
    """Fetch a path from every replica's admin port.

    Requests go through the API server's proxy, unless the replicas run outside the cluster, as in
    the sandbox.
    """
    if (admin := operator.settings.admin_listen).is_loopback:
        return await ask_directly([admin], path, **query)

    async def ask(namespace: str, name: str) -> Answer:
        proxy = POD.path(namespace, f"{name}:{admin.port}/proxy{path}")
        try:
            return Answer(name, await kube.get(proxy, **query))
        except RollcallError as error:
            return Answer(name, error=str(error))

    pods = await installed(kube, POD, operator, fieldSelector="status.phase=Running")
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
