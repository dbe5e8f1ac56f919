"""Whether the operator's ServiceAccount may do what its settings call for."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from rollcall.clients.kube import Kube
from rollcall.diagnose.replicas import CHART_LABEL
from rollcall.diagnose.survey import Operator
from rollcall.model import bodies
from rollcall.model.appmesh import CONTROLLER_LEASE
from rollcall.model.bodies import Kind
from rollcall.model.leases import LEASE_NAME
from rollcall.publish.records import CONFIG_MAP_NAME
from rollcall.runtime.settings import Settings
from rollcall.watch.handlers import DRAINING

_DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
_REVIEWS = "/apis/authorization.k8s.io/v1"


class _Need(NamedTuple):
    verb: str
    kind: Kind
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return (
            f"{self.verb} {self.kind.plural}{'/' * bool(self.subresource)}{self.subresource}{where}"
        )


async def missing_permissions(kube: Kube, operator: Operator) -> tuple[str | None, list[str]]:
    """The chart's ServiceAccount and what it lacks; or with no chart, None and what we lack."""
    found, _ = await kube.list(_DEPLOYMENT, labelSelector=CHART_LABEL)
    home = operator.installation.state_namespace
    deployment = min(found, key=lambda each: each["metadata"]["namespace"] != home, default=None)
    user, who = None, {}
    if deployment:
        namespace = deployment["metadata"]["namespace"]
        account = deployment["spec"]["template"]["spec"].get("serviceAccountName", "default")
        user, home = (
            f"system:serviceaccount:{namespace}:{account}",
            home if operator.lease else namespace,
        )
        groups = [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{namespace}",
        ]
        who = {"user": user, "groups": groups}

    async def is_allowed(need: _Need) -> bool:
        asked = {
            **need._asdict(),
            "group": need.kind.api_version.rpartition("/")[0],
            "resource": need.kind.plural,
        }
        del asked["kind"]
        path = f"{_REVIEWS}/{'' if who else 'self'}subjectaccessreviews"
        return bool(
            (await kube.create(path, {"spec": {"resourceAttributes": asked, **who}}))["status"][
                "allowed"
            ]
        )

    needs = list(dict.fromkeys(_needs(operator.settings, home)))
    verdicts = await asyncio.gather(*map(is_allowed, needs))
    return user, [str(need) for need, allowed in zip(needs, verdicts, strict=True) if not allowed]


def _needs(settings: Settings, home: str) -> Iterator[_Need]:
    def each(verbs: str, kind: Kind, *rest: str) -> Iterator[_Need]:
        return (_Need(verb, kind, *rest) for verb in verbs.split())

    yield from each("list watch", bodies.NODE)
    yield from each("list", bodies.LEASE, "", "", LEASE_NAME)
    yield from each("get update create", bodies.LEASE, "", home, LEASE_NAME)
    yield from each("get patch create", bodies.CONFIG_MAP, "", home, CONFIG_MAP_NAME)
    if not settings.export_obstacle:
        yield from each("list watch", bodies.CONFIG_MAP, "", home, DRAINING)
    if settings.identity:
        yield from each("get list watch create patch delete", bodies.LOCAL_INSTANCES)
        yield from each("update", bodies.LOCAL_INSTANCES, "status")
    if settings.app_mesh:
        yield from (*each("list watch", bodies.MESH), *each("list watch", bodies.NAMESPACE))
        yield from each("list watch", bodies.LEASE, "", "", CONTROLLER_LEASE)
    patches_services = settings.cloud_map and settings.source_trigger_time
    for namespace in settings.watch_namespace or [""]:
        yield from each("list watch", bodies.POD, "", namespace)
        yield from each("list watch" + " patch" * patches_services, bodies.SERVICE, "", namespace)
        yield from each("create patch", bodies.EVENT, "", namespace)
        yield from each("patch", bodies.SERVICE, "status", namespace)
        yield from each("list watch", bodies.CLOUD_MAP_IMPORT, "", namespace)
        yield from each("patch", bodies.CLOUD_MAP_IMPORT, "status", namespace)
        for kind in [bodies.VIRTUAL_NODE] + [bodies.APP_MESH_NODE] * settings.app_mesh:
            yield from (
                *each("list watch patch", kind, "", namespace),
                _Need("patch", kind, "status", namespace),
            )
        if settings.cloud_map:
            yield from each("patch", bodies.POD, "status", namespace)
        if settings.serves_names:
            yield from each("list watch", bodies.ENDPOINT_SLICE, "", namespace)
        if settings.endpoint_slices:
            yield from each("list watch create update delete", bodies.ENDPOINT_SLICE, "", namespace)
