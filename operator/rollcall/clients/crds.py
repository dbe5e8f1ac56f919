"""Asking after a CustomResourceDefinition."""

import logging

from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import CRD, Kind

log = logging.getLogger(__name__)


async def is_served(kube: Kube, kind: Kind) -> bool:
    """Ask the discovery of a kind's group, which is open to every user."""
    served = await kube.get(f"/apis/{kind.api_version}") or {}
    return any(each["name"] == kind.plural for each in served.get("resources", ()))


async def as_served(kube: Kube, kind: Kind) -> Kind:
    """Return a kind at its older version, if that is the only one that the cluster serves."""
    if not kind.older_version or await is_served(kube, kind):
        return kind
    older = kind._replace(api_version=f"{kind.group}/{kind.older_version}")
    return older if await is_served(kube, older) else kind


async def is_being_deleted(kube: Kube, name: str) -> bool:
    """Whether a CRD is gone or going. A watch could tell of that after its objects' deletion."""
    try:
        crd = await kube.get(CRD.path(name=name))
    except KubeError as error:
        if error.status != 403:
            raise
        log.warning("Taking the CRD %s to be in place. %s", name, error)
        return False
    return crd is None or "deletionTimestamp" in crd["metadata"]
