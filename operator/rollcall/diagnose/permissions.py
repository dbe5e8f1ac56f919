"""Which permissions the operator needs, and whether its ServiceAccount has them."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from rollcall.clients.kube import Kube
from rollcall.diagnose.replicas import installed
from rollcall.diagnose.survey import Operator
from rollcall.model.bodies import CONFIG_MAP, CRD, EVENT, LEASE, NAMESPACE, NODE, POD, Body, Kind
from rollcall.model.leases import LEASE_NAME
from rollcall.model.outputs import CLOUD_MAP
from rollcall.model.permissions import Permission, may
from rollcall.publish.records.store import CONFIG_MAP_NAMES
from rollcall.runtime.settings import Settings

_DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
_REVIEWS = "/apis/authorization.k8s.io/v1"


class Need(NamedTuple):
    """A permission in one namespace, or in all of them if `namespace` is empty."""

    permission: Permission
    namespace: str

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.permission.verb} {self.permission.resource}{where}"


def needed_permissions(settings: Settings, state_namespace: str) -> list[Need]:
    """Return all that an operator with these settings needs.

    The chart's roles grant the same, and a test holds the two equal.
    """
    namespaces = {
        "cluster": [""],
        "state namespace": [state_namespace],
        "watched namespaces": list(settings.watch_namespace) or [""],
    }
    permissions = _needed(settings, state_namespace)
    needs = (Need(each, where) for each in permissions for where in namespaces[each.where])
    return list(dict.fromkeys(needs))


def _needed(settings: Settings, state_namespace: str) -> Iterator[Permission]:
    yield from may("list watch", NODE, where="cluster")
    yield from may("get", NAMESPACE, where="cluster", name="kube-system")
    yield from may("get", NAMESPACE, where="cluster", name=state_namespace)
    yield from may("list", LEASE, where="cluster", name=LEASE_NAME)
    yield from may("get update", LEASE, where="state namespace", name=LEASE_NAME)
    for name in CONFIG_MAP_NAMES:
        yield from may("get patch", CONFIG_MAP, where="state namespace", name=name)
    for api in (LEASE, CONFIG_MAP):  # Kubernetes cannot limit `create` by name
        yield from may("create", api, where="state namespace")
    yield from may("list watch", POD)
    trigger_times = settings.cloud_map and settings.source_trigger_time
    for kind in settings.source_kinds:
        yield from kind.permissions(trigger_times=trigger_times)
        if settings.cloud_map and CLOUD_MAP in kind.outputs and kind.crd_name:
            yield from may("get", CRD, where="cluster", name=kind.crd_name)
    yield from may("create patch", EVENT)
    for output in settings.outputs:
        yield from output.permissions


async def missing_permissions(kube: Kube, operator: Operator) -> tuple[str | None, list[str]]:
    """Return the chart's ServiceAccount and what it lacks. With no chart: None and what we lack."""
    state_namespace = operator.installation.state_namespace
    subject: Body = {}
    if deployments := await installed(kube, _DEPLOYMENT, operator):
        subject = _service_account_of(deployments[0])
        if not operator.lease:
            state_namespace = deployments[0]["metadata"]["namespace"]
    needs = needed_permissions(operator.settings, state_namespace)
    needs = [need for need in needs if not need.permission.optional]
    allowed = await asyncio.gather(*(_is_allowed(kube, subject, need) for need in needs))
    missing = [str(need) for need, has in zip(needs, allowed, strict=True) if not has]
    return subject.get("user"), list(dict.fromkeys(missing))


def _service_account_of(deployment: Body) -> Body:
    """Return the user and groups as which a Deployment's pods authenticate."""
    namespace = deployment["metadata"]["namespace"]
    account = deployment["spec"]["template"]["spec"].get("serviceAccountName", "default")
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    return {
        "user": f"system:serviceaccount:{namespace}:{account}",
        "groups": ["system:authenticated", *groups],
    }


async def _is_allowed(kube: Kube, subject: Body, need: Need) -> bool:
    """Ask the API server. An empty subject stands for whoever is asking."""
    permission = need.permission
    attributes = {
        "verb": permission.verb,
        "group": permission.api.group,
        "resource": permission.api.plural,
        "subresource": permission.subresource,
        "namespace": need.namespace,
        "name": permission.name,
    }
    reviews = "subjectaccessreviews" if subject else "selfsubjectaccessreviews"
    spec = {"resourceAttributes": attributes, **subject}
    review = await kube.create(f"{_REVIEWS}/{reviews}", {"spec": spec})
    return bool(review["status"]["allowed"])
