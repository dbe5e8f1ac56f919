"""A namespace that applies huge and faulty objects, in this cluster and in the peer."""

from rollcall.model.bodies import CLOUD_MAP_IMPORT, POD, SERVICE, VIRTUAL_NODE, conditions_of
from tests.chaos.outside import HOST_IP, create_import
from tests.chaos.peer import export
from tests.harness import bodies

ZONE = "apps.internal"
EXPORTED = {"export": "true"}
# By object: the condition that must tell of its fault, and the reason.
VERDICTS = {
    (SERVICE, "turn"): ("Exported", "InvalidExport"),
    (SERVICE, "alias"): ("Exported", "InvalidExport"),
    (SERVICE, "front"): ("EndpointSlicesSynced", "BackendUnknown"),
    (VIRTUAL_NODE, "not.a.label"): ("Exported", "InvalidExport"),
    (VIRTUAL_NODE, "trespasser"): ("Ready", "Forbidden"),
}


class Tenant:
    """Each step applies one group of objects, removes it if it is there, or changes a pod."""

    def __init__(self, space, bystander, peer, dice):
        self._space, self._bystander, self._peer, self._dice = space, bystander, peer, dice
        self._applied = {}

    def step(self):
        groups = [
            self._padded_annotations,
            self._many_ports,
            self._many_names,
            self._unreadable_backend,
            self._host_network,
            self._invalid_exports,
            self._trespass,
            self._bad_remote_exports,
            self._pods,
        ]
        group = self._dice.choice(groups)
        if group in self._applied and self._dice.random() < 0.5:
            self._applied.pop(group)()
        elif group in self._applied:
            self._flip()
        else:
            self._applied[group] = group()

    def untold(self):
        """Return the faulty objects whose conditions do not say so, with what they do say."""
        found = {}
        for (kind, name), (condition, reason) in VERDICTS.items():
            if body := self._space.get(kind, name):
                said = conditions_of(body).get(condition, {}).get("reason")
                if said != reason:
                    found[name] = said
        return found

    def _create(self, kind, *objects):
        """Create these, and return a function that deletes them."""

        def delete():
            for each in objects:
                self._space.delete(kind, each["metadata"]["name"], gracePeriodSeconds=0)

        for each in objects:
            self._space.create(kind, each)
        return delete

    def _padded_annotations(self):
        padded = {"export": "false" + " " * 250_000}
        services = (bodies.service(f"padded-{n}", annotations=padded) for n in range(5))
        return self._create(SERVICE, *services)

    def _many_ports(self):
        ports = [{"name": f"p{n}", "port": n, "protocol": "UDP"} for n in range(10_000, 13_000)]
        return self._create(SERVICE, bodies.service("turn", annotations=EXPORTED, ports=ports))

    def _many_names(self):
        wide = bodies.virtual_node(
            "wide",
            export="true",
            hostnames=[f"name-{n}.prod.{ZONE}" for n in range(32)],
            listeners=[{"name": f"p{n}", "portMapping": {"port": n}} for n in range(8000, 8050)],
        )
        return self._create(VIRTUAL_NODE, wide)

    def _unreadable_backend(self):
        create_import(self._space, "misspelt", "misspelt")
        backends = {"backends": "cloudmapimport/misspelt, virtualnode/wide"}
        delete = self._create(SERVICE, bodies.service("front", None, annotations=backends))
        return lambda: (delete(), self._space.delete(CLOUD_MAP_IMPORT, "misspelt"))

    def _host_network(self):
        self._peer.offer(remote := export(self._space.name, "agent", [HOST_IP]))
        deletions = (
            self._create(POD, bodies.pod("agent", hostNetwork=True)),
            self._create(SERVICE, bodies.service("agent", annotations=EXPORTED)),
            lambda: self._peer.withdraw(remote),
        )
        return lambda: [delete() for delete in deletions]

    def _invalid_exports(self):
        alias = {"type": "ExternalName", "externalName": "elsewhere.invalid"}
        deletions = (
            self._create(SERVICE, bodies.service("alias", None, annotations=EXPORTED, **alias)),
            self._create(VIRTUAL_NODE, bodies.virtual_node("not.a.label", export="true")),
        )
        return lambda: [delete() for delete in deletions]

    def _trespass(self):
        target = {"namespaceName": self._bystander.name, "serviceName": "steady-plain"}
        return self._create(VIRTUAL_NODE, bodies.virtual_node("trespasser", target))

    def _bad_remote_exports(self):
        namespace, ips = self._space.name, ["198.19.223.1"]
        resources = {
            **export(namespace, "forged", ips, digest="0"),
            **export(namespace, "wide", ips, ports=[(f"p{n}", n) for n in range(1, 102)]),
            **dict.fromkeys(export(namespace, "garbled", ips), b"\xff"),
        }
        self._peer.offer(resources)
        return lambda: self._peer.withdraw(resources)

    def _pods(self):
        return self._create(POD, *(bodies.pod(f"web-{n}") for n in range(4)))

    def _flip(self):
        name, unready = f"web-{self._dice.randrange(4)}", self._dice.choice(["true", "false"])
        if self._pods in self._applied:
            self._space.tell(name, unready=unready)
