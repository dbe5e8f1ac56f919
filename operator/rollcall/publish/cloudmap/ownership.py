"""Whose an instance or a service is. No I/O.

An instance is ours if it has this cluster's mark, or if we have adopted it. The App Mesh
controller's instances carry no cluster's mark. One that is adopted is not written to: the adoption
is recorded, and from then on the instance is read as if it had our marks. One that is adopted
by its address, such as external-dns's, names no pod, and so is then registered again.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from rollcall.clients.installation import Installation
from rollcall.model.aws import Attributes
from rollcall.model.cloudmap import CLUSTER_UID, MESH_KEY, POD_NAME, VIRTUAL_NODE_KEY
from rollcall.model.kinds import Scope
from rollcall.model.pods import Pod
from rollcall.model.sources import Source, SourceKey, owner_in
from rollcall.publish.cloudmap.attributes import full_name, marks_of, pod_of, stands_for


class Adoption(NamedTuple):
    source: SourceKey
    pod: str
    """Tells the instance from a later one of someone else's with the same ID."""


class ObservedInstance(NamedTuple):
    attributes: Attributes
    ours: bool
    owner: SourceKey | None = None
    """The source that an instance of ours is marked with."""
    adopted: bool = False
    """The marks among its attributes are not in Cloud Map."""


def identify(
    attributes: Attributes, installation: Installation, adoption: Adoption | None = None
) -> ObservedInstance:
    """Say whose an instance with these attributes is."""
    if adoption and CLUSTER_UID not in attributes and pod_of(attributes) == adoption.pod:
        marked = {**attributes, **marks_of(adoption.source, installation)}
        return ObservedInstance(marked, ours=True, owner=adoption.source, adopted=True)
    if attributes.get(CLUSTER_UID) != installation.cluster_uid:
        return ObservedInstance(attributes, ours=False)
    return ObservedInstance(attributes, ours=True, owner=owner_in(attributes))


class Precondition(NamedTuple):
    """What an instance must still be, just before it is written to."""

    installation: Installation
    adoption: Adoption | None
    scope: Scope | None = None
    """If given, its owner must be in this scope. Another installation may have reused the IP."""

    def holds_for(self, attributes: Attributes) -> bool:
        found = identify(attributes, self.installation, self.adoption)
        return found.ours and not (self.scope and is_out_of_scope(found, self.scope))


def is_out_of_scope(instance: ObservedInstance, scope: Scope) -> bool:
    return instance.owner is not None and not scope.covers(instance.owner)


def unclaimed(source: Source, foreign: Mapping[str, Attributes]) -> dict[str, Attributes]:
    """The unmarked instances with this source's App Mesh names. They may be another cluster's."""
    if not (name := source.cloud_map and source.cloud_map.app_mesh_name):
        return {}
    return {
        instance_id: attributes
        for instance_id, attributes in foreign.items()
        if CLUSTER_UID not in attributes
        and attributes.get(VIRTUAL_NODE_KEY) == name.virtual_node
        and name.mesh in (attributes.get(MESH_KEY), None)
    }


def adoptable(
    source: Source, foreign: Mapping[str, Attributes], pods: Iterable[Pod], *, sweep: bool
) -> Iterator[tuple[str, Adoption]]:
    """The unclaimed instances that match one of these pods, and with `sweep`, those that do not.

    A converted source takes only the latter. On the way back, the others are the controller's.
    """
    if not (candidates := unclaimed(source, foreign)):
        return
    local = {(pod.ips[0], full_name(pod)) for pod in pods if pod.ips}
    for instance_id, attributes in candidates.items():
        has_pod = (instance_id, pod_of(attributes)) in local
        if source.cloud_map and (source.cloud_map.app_mesh if has_pod else sweep):
            yield instance_id, Adoption(source.key, pod_of(attributes))


def unowned(
    key: SourceKey, foreign: Mapping[str, Attributes], pods: Iterable[Pod]
) -> Iterator[tuple[str, Adoption]]:
    """The instances that have one of these pods' addresses as their ID, and are nobody else's.

    Clusters can have the same addresses, so one that names another pod is not taken.
    """
    for pod in pods:
        for address in filter(foreign.__contains__, pod.ips):
            attributes = foreign[address]
            names_another = POD_NAME in attributes and not stands_for(attributes, pod)
            if not (pod.finished or names_another or CLUSTER_UID in attributes):
                yield address, Adoption(key, pod_of(attributes))


def creator_prefix(installation: Installation) -> str:
    """How the CreatorRequestId of a service that this cluster creates begins."""
    return f"rollcall-{installation.cluster_uid}-"


def is_our_creator(creator: str, installation: Installation, app_mesh_uids: Set[str]) -> bool:
    """The App Mesh controller used its VirtualNode's UID as a service's CreatorRequestId."""
    return creator.startswith(creator_prefix(installation)) or creator in app_mesh_uids
