"""What the App Mesh controller leaves behind when it stops."""

import time

from rollcall.clients.kube import Kube
from rollcall.model.appmesh import CONTROLLER
from rollcall.model.bodies import APP_MESH_NODE, LEASE, MESH, Kind
from rollcall.model.leases import is_live
from rollcall.model.source_kind import Predecessor

_WEBHOOKS = [
    Kind(
        f"{flavour}WebhookConfiguration",
        "admissionregistration.k8s.io/v1",
        f"{flavour.lower()}webhookconfigurations",
    )
    for flavour in ("Mutating", "Validating")
]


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
    return [
        "/".join(filter(None, [kind.name, metadata.get("namespace"), metadata["name"]]))
        for kind in ([MESH] if serving else [MESH, APP_MESH_NODE])
        if await kube.get(kind.path(), limit="1")
        for metadata in (body["metadata"] for body in (await kube.list(kind))[0])
        if any(name.startswith("finalizers.appmesh.") for name in metadata.get("finalizers", ()))
    ]
