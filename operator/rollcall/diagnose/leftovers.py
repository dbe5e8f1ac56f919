"""What the App Mesh controller leaves behind when it stops."""

import time
from collections.abc import Iterable
from operator import attrgetter

from rollcall.clients.crds import is_served
from rollcall.clients.kube import Kube
from rollcall.model import placeholders
from rollcall.model.appmesh import CONTROLLER
from rollcall.model.bodies import (
    APP_MESH_NODE,
    ENDPOINT_SLICE,
    LEASE,
    MESH,
    VIRTUAL_ROUTER,
    VIRTUAL_SERVICE,
    Body,
    Kind,
)
from rollcall.model.leases import is_live
from rollcall.model.placeholders import Placeholder
from rollcall.model.slices import SERVICE_NAME
from rollcall.model.source_kind import Predecessor

_WEBHOOKS = [
    Kind(
        f"{flavour}WebhookConfiguration",
        "admissionregistration.k8s.io/v1",
        f"{flavour.lower()}webhookconfigurations",
    )
    for flavour in ("Mutating", "Validating")
]
_UNSERVED = [
    MESH,
    VIRTUAL_SERVICE,
    VIRTUAL_ROUTER,
    Kind("VirtualGateway", MESH.api_version, "virtualgateways"),
    Kind("GatewayRoute", MESH.api_version, "gatewayroutes"),
]
"""The kinds that have App Mesh's finalizers, and that Rollcall never takes over."""


async def controller_is_live(kube: Kube, controller: Predecessor = CONTROLLER) -> bool:
    leases, _ = await kube.list(LEASE, fieldSelector=controller.lease_selector)
    return any(is_live(lease, time.time()) for lease in leases)


async def webhooks(kube: Kube) -> list[str]:
    """Return App Mesh's webhook configurations, as kubectl names them."""
    return [
        f"{kind.name.lower()}/{body['metadata']['name']}"
        for kind in _WEBHOOKS
        for body in (await kube.list(kind))[0]
        if any(hook["name"].endswith(".appmesh.k8s.aws") for hook in body.get("webhooks") or ())
    ]


async def unattended_finalizers(kube: Kube, *, serving: bool) -> list[str]:
    """Return the objects that will never finish being deleted.

    `serving` is whether --app-mesh is on.
    """
    kinds = _UNSERVED if serving else [*_UNSERVED, APP_MESH_NODE]
    return [
        "/".join(filter(None, [body["kind"], metadata.get("namespace"), metadata["name"]]))
        for body in await objects_of(kube, kinds, None)
        for metadata in [body["metadata"]]
        if any(name.startswith("finalizers.appmesh.") for name in metadata.get("finalizers", ()))
    ]


async def placeholder_services(kube: Kube, namespace: str | None) -> list[Placeholder]:
    """Return the Services behind VirtualServices that have no selector and no endpoints."""
    if not await is_served(kube, VIRTUAL_SERVICE):
        return []
    objects = await objects_of(kube, placeholders.KINDS, namespace)
    found = []
    for each in filter(attrgetter("exists"), placeholders.find_placeholders(objects, "")):
        selector = f"{SERVICE_NAME}={each.service.name}"
        slices, _ = await kube.list(ENDPOINT_SLICE, each.service.namespace, labelSelector=selector)
        if not any(body.get("endpoints") for body in slices):
            found.append(each)
    return found


async def objects_of(kube: Kube, kinds: Iterable[Kind], namespace: str | None) -> list[Body]:
    """List those of these kinds that the cluster serves. Each object says which it is."""
    return [
        {**body, **kind.body(body["metadata"])}
        for kind in kinds
        if not kind.group or await is_served(kube, kind)
        for body in (await kube.list(kind, namespace))[0]
    ]
