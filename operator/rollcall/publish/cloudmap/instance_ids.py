"""The ID of each instance, which is its address unless two pods on a host need one each. No I/O."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

from rollcall.catalog.store import Catalog
from rollcall.model.aws import Attributes
from rollcall.model.cloudmap import INSTANCE_PORT, FixedAddress
from rollcall.model.pods import Pod
from rollcall.publish.cloudmap.attributes import full_name, pod_of, stands_for
from rollcall.publish.cloudmap.state import ServiceState

_LONGEST_ID = 64


def address_of(instance_id: str) -> str:
    """The IP in the ID of a pod's instance."""
    return instance_id.partition("-")[0]


def id_of_address(fixed: FixedAddress) -> str:
    """The same as external-dns gives it, so that its instance can be adopted."""
    if len(fixed.address) <= _LONGEST_ID:
        return fixed.address
    return hashlib.sha256(fixed.address.encode()).hexdigest()


class HostIds:
    """Gives out the IDs of one service's host-network pods.

    The first on a Node has the IP, and one with another port has IP-PORT. A pod keeps its ID when
    the other goes, and across restarts, because the instances that exist are asked first.
    """

    def __init__(self, state: ServiceState, catalog: Catalog) -> None:
        self.are_in_use = False
        self._state = state
        self._catalog = catalog

    def assign(self, pod: Pod, port: str | None, ports_at_ip: Iterable[str | None]) -> str:
        """`ports_at_ip` are those of the other pods that want the instance whose ID is the IP."""
        self.are_in_use, ip = True, pod.ips[0]
        if port is None:  # a mistake may have taken it away, and must not cost the pod its instance
            existing = self._by_pod.get(full_name(pod), ip)
            return existing if address_of(existing) == ip else ip
        with_port = f"{ip}-{port}"
        is_taken = {*ports_at_ip, self._port_of_neighbour(pod)} - {None, port}
        return with_port if is_taken or stands_for(self._ours(with_port), pod) else ip

    @cached_property
    def _by_pod(self) -> dict[str, str]:
        found = ((i, self._ours(i)) for i in sorted(self._state.instances))
        return {pod_of(attributes): i for i, attributes in found if attributes}

    def _ours(self, instance_id: str) -> Attributes:
        found = self._state.instance(instance_id).presumed
        return found.attributes if found and found.ours else {}

    def _port_of_neighbour(self, pod: Pod) -> str | None:
        """The port of the instance that has the bare IP as its ID, if it is another live pod's."""
        attributes = self._ours(pod.ips[0])
        holder = self._catalog.pod_named(*pod_of(attributes).split("/", 1))
        if holder is None or holder.uid == pod.uid or holder.finished or holder.terminating:
            return None
        return attributes.get(INSTANCE_PORT)
