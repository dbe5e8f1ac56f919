"""Endpoints from outside the cluster, which come and go: an import's and a peer's."""

import itertools

from rollcall.model.bodies import CLOUD_MAP_IMPORT
from tests.chaos.peer import export
from tests.harness.waiting import eventually

IMPORT, EXPORT = "steady-import", "steady-export"
FRONTS = {
    "steady-set": f"clusterset/{EXPORT}, cloudmapimport/{IMPORT}",
    "steady-mixed": f"virtualnode/steady-plain, cloudmapimport/misspelt, cloudmapimport/{IMPORT}",
}
HOST_IP = "192.0.2.50"  # outside the peer's range


def create_import(space, name, cloud_map_namespace):
    spec = {
        "namespaceName": cloud_map_namespace,
        "serviceName": "tasks",
        "listeners": [{"name": "http", "portMapping": {"port": 8080}}],
    }
    space.create(CLOUD_MAP_IMPORT, CLOUD_MAP_IMPORT.body({"name": name}, spec=spec))


class Outside:
    """`imported` and `exported` are the truth. An address is put in `disturbed` before it goes."""

    def __init__(self, space, account, peer, dice, disturbed):
        """The imported service is in the Cloud Map namespace of `account`, another Space."""
        self.imported, self.exported = frozenset(), frozenset()
        self._space, self._account, self._peer = space, account, peer
        self._dice, self._disturbed, self._serials = dice, disturbed, itertools.count(1)
        self._strays = set()

    def set_up(self):
        """The first address of each, which ends in .1 or .2, is never touched again."""
        space = self._space
        self._account.create_service("tasks")
        self._register()
        self._add_remote_pod()
        self._steady = self.imported | self.exported
        create_import(space, IMPORT, self._account.name)
        create_import(space, "misspelt", "misspelt")
        space.service({"export": "true"}, EXPORT, selector={"app": "green"})
        for name, backends in FRONTS.items():
            space.service({"backends": backends}, name, selector=None)

    def step(self):
        adding = [self._register, self._add_remote_pod] * 2
        self._dice.choice([*adding, self._deregister, self._end_remote_pod, self._stray])()

    def _address(self, block):
        serial = next(self._serials)
        return f"198.19.{block + serial // 250}.{serial % 250}"

    def _victim(self, addresses):
        candidates = sorted(addresses - self._steady)
        chosen = {self._dice.choice(candidates)} if candidates else set()
        self._disturbed |= chosen
        return chosen

    def _register(self):
        self._account.register(ip := self._address(224), "tasks")
        self.imported |= {ip}

    def _deregister(self):
        for ip in self._victim(self.imported):
            # While reads lag, Cloud Map refuses to deregister what it does not show yet.
            eventually(lambda ip=ip: ip in self._listed())
            self.imported -= {ip}
            self._account.deregister(ip, "tasks")

    def _listed(self):
        service = self._account.services()["tasks"]["Id"]
        found = self._account.emulator.listed("list_instances", "Instances", ServiceId=service)
        return {each["Id"] for each in found}

    def _add_remote_pod(self):
        self.exported |= {self._address(220)}
        self._offer()

    def _end_remote_pod(self):
        self.exported -= self._victim(self.exported)
        self._offer()

    def _stray(self):
        """A pod on its host's network joins the peer's export, or leaves it."""
        self._strays ^= {HOST_IP}
        self._offer()

    def _offer(self):
        self._peer.offer(export(self._space.name, EXPORT, sorted(self.exported | self._strays)))
