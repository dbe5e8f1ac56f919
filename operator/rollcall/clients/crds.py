"""Asking after a CustomResourceDefinition."""

import logging

from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import CRD

log = logging.getLogger(__name__)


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
