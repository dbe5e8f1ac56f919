"""Taking over the App Mesh controller's instances without writing to them.

They carry no cluster's mark. One that is adopted is recorded, and from then on is read as if it had
ours. It gets the real marks if it is ever registered again.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rollcall.clients.installation import Installation
from rollcall.model.aws import Attributes
from rollcall.model.cloudmap import MESH_KEY, VIRTUAL_NODE_KEY, Target
from rollcall.model.sources import Source, SourceKey
from rollcall.publish.cloudmap.attributes import CLUSTER_UID, POD_NAME, POD_NAMESPACE, marks_of
from rollcall.publish.cloudmap.claims import Claims


class Adoption(NamedTuple):
    source: SourceKey
    pod: str
    """Tells the instance from a later one of someone else's with the same ID."""


class Adoptions:
    def __init__(self, installation: Installation) -> None:
        self.by_id: dict[str, Adoption] = {}
        self._installation = installation

    def marked(self, instance_id: str, found: Attributes) -> Attributes:
        adoption = self.by_id.get(instance_id)
        if adoption and CLUSTER_UID not in found and _pod_of(found) == adoption.pod:
            return {**found, **marks_of(adoption.source, self._installation)}
        self.by_id.pop(instance_id, None)
        return found

    def mark_all(self, listed: Mapping[str, Attributes]) -> dict[str, Attributes]:
        self.by_id = {i: adoption for i, adoption in self.by_id.items() if i in listed}
        return {
            instance_id: self.marked(instance_id, found) for instance_id, found in listed.items()
        }


def is_the_controllers(found: Attributes) -> bool:
    return VIRTUAL_NODE_KEY in found and CLUSTER_UID not in found


def unclaimed(source: Source, instances: Mapping[str, Attributes]) -> dict[str, Attributes]:
    """The unmarked instances that have this source's names. They may be another cluster's."""
    if not (name := source.cloud_map and source.cloud_map.app_mesh):
        return {}
    return {
        instance_id: found
        for instance_id, found in instances.items()
        if is_the_controllers(found)
        and found[VIRTUAL_NODE_KEY] == name.virtual_node
        and name.mesh in (found.get(MESH_KEY), None)
    }


def adoptable(
    target: Target, instances: Mapping[str, Attributes], claims: Claims, *, only_cluster: bool
) -> dict[str, Adoption]:
    adopted = {}
    for source in claims.app_mesh_sources(target):
        if not (candidates := unclaimed(source, instances)):
            continue
        pods = claims.catalog.pods_in(source.key.namespace)
        local = {(pod.ips[0], f"{pod.namespace}/{pod.name}") for pod in pods if pod.ips}
        # A source that is forbidden, or whose Mesh is unknown, has only its pods to vouch for it.
        sweeps = only_cluster and not claims.obstacle(source)
        for instance_id, found in candidates.items():
            if sweeps or (instance_id, _pod_of(found)) in local:
                adopted[instance_id] = Adoption(source.key, _pod_of(found))
    return adopted


def _pod_of(found: Attributes) -> str:
    return f"{found.get(POD_NAMESPACE, '')}/{found.get(POD_NAME, '')}"
