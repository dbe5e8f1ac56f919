"""The ID of each instance, which is its address unless two pods on a host need one each. No I/O."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

from rollcall.catalog.store import Catalog
from rollcall.model.aws import Attributes
from rollcall.model.cloudmap import INSTANCE_PORT, FixedAddress
from rollcall.model.pods import Pod
from rollcall.publish.cloudmap.attributes import full_name, pod_of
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
    the other goes, and across restarts, so the instances that exist are asked first.
    """

    def __init__(self, state: ServiceState, catalog: Catalog) -> None:
        self.are_in_use = False
        self._state = state
        self._catalog = catalog

    def assign(self, pod: Pod, port: str | None, ports_at_ip: Iterable[str | None]) -> str:
        """`ports_at_ip` are those of the other pods that want the instance whose ID is the IP."""
        self.are_in_use, ip, name = True, pod.ips[0], full_name(pod)
        if address_of(self._assigned.get(name, "")) != ip:
            others = {*ports_at_ip, self._port_of_holder(ip)} - {None, port}
            self._assigned[name] = f"{ip}-{port}" if port and others else ip
        return self._assigned[name]

    def forget(self, pod: Pod) -> None:
        self._assigned.pop(full_name(pod), None)

    @cached_property
    def _assigned(self) -> dict[str, str]:
        """By the pod's full name."""
        found = ((i, self._ours(i)) for i in sorted(self._state.instances))
        return {pod_of(attributes): i for i, attributes in found if attributes}

    def _ours(self, instance_id: str) -> Attributes:
        instance = self._state.instance(instance_id)
        found = instance.uncertain or instance.observed
        return found.attributes if found and found.ours else {}

    def _port_of_holder(self, ip: str) -> str | None:
        """The port of the instance that has the bare IP as its ID, if its pod is still running."""
        attributes = self._ours(ip)
        pod = self._catalog.pod_named(*pod_of(attributes).split("/", 1))
        is_running = pod is not None and not (pod.finished or pod.terminating)
        return attributes.get(INSTANCE_PORT) if is_running else None
