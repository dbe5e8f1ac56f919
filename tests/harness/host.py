"""A simulated Node of one test's own, and its table."""

from rollcall.model.bodies import LOCAL_INSTANCES, NODE
from tests.harness.waiting import eventually


class Host:
    def __init__(self, space):
        self.name = f"host-of-{space.name}"
        self.table_path = LOCAL_INSTANCES.path(name=self.name)
        self._space = space
        metadata = {"name": self.name, "labels": {"sandbox.rollcall.dev/simulated": "true"}}
        self.body = space.api.create(NODE.path(), NODE.body(metadata, spec={"unschedulable": True}))

    def close(self):
        self._space.api.delete(NODE.path(name=self.name))

    def pod(self, name, ips="IPv4", **instructions):
        return self._space.pod(name, node=self.name, sandbox={"ips": ips, **instructions})

    def table(self):
        return self._space.api.get(self.table_path)

    def status(self):
        return (self.table() or {}).get("status", {})

    def holders(self):
        """Each IP's pod, or None while the table is unknown."""
        instances = self.status().get("instances")
        return None if instances is None else {ip: entry["pod"] for ip, entry in instances.items()}

    def wait_for(self, holders):
        eventually(self.holders, holders)
