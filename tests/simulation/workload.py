"""One seeded run: a random choice of features, and rounds of random steps, each ending in calm.

Most features are off in any one run. With all of them on, some fault would nearly always stand in
the way of the rare interleavings that the others need.
"""

import itertools
import random
from dataclasses import replace
from functools import partial

from tests.simulation import names
from tests.simulation.cloud import is_write
from tests.simulation.cluster import PORT, Manifest
from tests.simulation.names import DNS_NAMESPACE, HTTP_NAMESPACE, MESH_NODE, SERVICE, VIRTUAL_NODE
from tests.simulation.world import NODES, SHORTEST_DOWNTIME, Simulation

_OF_SOURCES = "services shared arns moves invalid forbidden missing retain ttls app-mesh forced"
_OF_SOURCES += " protection crd-deleted"
_OF_PODS = "reused-ips custom-health lost-nodes gates gate-timeout ipv6"
_OF_AWS = "foreign drift late failed errors lost-replies lag throttling quotas denied pages rates"
_OF_THE_OPERATOR = "kube-faults slow-watch slow-network crashes handovers upgrades"
FEATURES = f"{_OF_SOURCES} {_OF_PODS} {_OF_AWS} {_OF_THE_OPERATOR}".split()
_NEED_A_RESYNC = "foreign", "drift", "ttls", "app-mesh"

_OTHER_GATE = "example.com/warm"
_OPERATIONS = "RegisterInstance", "DeregisterInstance", "UpdateService"
_WRITES = *_OPERATIONS, "CreateService", "DeleteService", "UpdateInstanceCustomHealthStatus"
_READS = "GetInstance", "GetOperation", "GetService", "GetInstancesHealthStatus"
_LISTINGS = "ListInstances", "ListOperations", "ListServices", "ListNamespaces"
_CALLS = *_WRITES, *_WRITES, *_READS, *_LISTINGS, "*Instance", "*"
_SETTLE_TIME = 10.0
_BYSTANDER = "other/bystander"


class Run:
    def __init__(self, seed, without=(), only=()):
        self.random = random.Random(f"{seed} steps")
        share = self.random.choice([0.2, 0.4, 0.4, 0.6, 0.8])
        chosen = [feature for feature in FEATURES if self.random.random() < share]
        # A resync repairs nearly anything, and so hides faults. Half of the runs never reach one.
        self._resyncs = self._chance(0.5)
        if only:
            chosen, self._resyncs = only, not set(only).isdisjoint(_NEED_A_RESYNC)
        without = {*without, *(() if self._resyncs else _NEED_A_RESYNC)}
        self.features = [feature for feature in chosen if feature not in without]
        self.sim = Simulation(seed, **self._flags())
        self.manifests = {}
        self._edited = {}
        self._numbers = itertools.count(1)
        self._ips = []
        self._apps = self._pick(["aab", "aaaaab", "abc"])
        self._start_timer = None

    def play(self):
        """Raises a Violation if the operator breaks an invariant."""
        with self.sim as sim:
            self.cluster, self.cloud = sim.cluster, sim.cloud
            sim.trace.say("features", " ".join(self.features))
            for feature in self.features:
                sim.trace.count("Runs with each feature", feature)
            self._set_up()
            sim.start()
            for _ in range(self.random.randint(2, 5)):
                self._take_steps(self._pick([5, 15, 30, 60]))
                self._calm_down()
                sim.check_settled()
                if sim.oracle.protection.possible and self._chance(0.4):
                    self._release_everything()

    def _take_steps(self, count):
        if not self._live_sources():
            self._add_source()
        steps, weights = zip(*self._steps(), strict=True)
        pace = self._pick([0.3, 1.0, 3.0])
        for step in self.random.choices(steps, weights, k=count):
            self.sim.advance(pace * self._pick([0, 0.1, 1, 1, 5]) * self.random.random())
            if step() is not False:
                self.sim.trace.count("Steps", step.__name__.strip("_").replace("_", " "))

    def has(self, feature, chance=1.0):
        return feature in self.features and self.random.random() < chance

    def _flags(self):
        flags = {
            "cloud_map_resync": "60s" if self._resyncs else "36000s",
            "finalizer_timeout": self.random.choice(["20s", "36000s", "36000s"]),
            "app_mesh": self.has("app-mesh"),
            "app_mesh_only_cluster": self.has("app-mesh", 0.3),
            "protect_by_default": self.has("protection", 0.3),
            "gate_timeout": "15s" if self.has("gate-timeout") else "0s",
        }
        if self.has("forbidden"):
            flags["cloud_map_allow"] = ["*=*/open-*"]
        if self.has("rates"):
            slowed = self.random.sample([*_WRITES, *_READS, *_LISTINGS], 4)
            flags["cloud_map_rate"] = [f"{operation}=1:1" for operation in slowed]
        return flags

    def _steps(self):
        optional = {
            "moves": [(self._move_source, 4)],
            "ttls": [(self._change_ttl, 2)],
            "protection": [(self._mistype_selector, 4), (self._release, 1), (self._resync, 1)],
            "crd-deleted": [(self._delete_crd, 0.5)],
            "invalid": [(self._make_mistake, 3)],
            "app-mesh": [(self._stop_mesh_controller, 2)],
            "lost-nodes": [(self._lose_or_regain_node, 3), (self._lose_or_regain_most_nodes, 1)],
            "gates": [(self._flip_other_gate, 1)],
            "foreign": [
                (self._register_foreign, 2),
                (self._clash_with_foreign, 2),
                (self._deregister_foreign, 1),
            ],
            "drift": [(self._change_instance_by_hand, 2), (self._change_service_by_hand, 1)],
            "late": [(self._delay_operations, 2)],
            "failed": [(self._fail_operations, 2)],
            "errors": [(self._fail_calls, 2)],
            "lost-replies": [(self._lose_replies, 3)],
            "lag": [(self._change_lag, 1)],
            "throttling": [(self._throttle, 2)],
            "quotas": [(self._change_quota, 1)],
            "denied": [(self._deny, 2)],
            "kube-faults": [(self._break_kubernetes, 2)],
            "crashes": [(self._crash, 3)],
            "handovers": [(self._lose_lease, 3)],
            "upgrades": [(self._upgrade, 2)],
        }
        return [
            (self._add_pod, 12),
            (self._flip_readiness, 12),
            (self._label_pod, 3),
            (self._end_pod, 8),
            (self._add_source, 4),
            (self._edit_source, 4),
            (self._delete_source, 2),
            (self._race_a_write, 10),
            *(step for feature in self.features for step in optional.get(feature, ())),
        ]

    def _set_up(self):
        sim, tuning = self.sim, self.cloud.tuning
        sim.latency = 0.3 if self.has("slow-network") else 0.02
        sim.watch_delay = 4.0 if self.has("slow-watch") else 0.05
        tuning.operation_delay = self.random.choice([0.1, 1.0, 4.0])
        tuning.health_delay = self.random.choice([1.0, 5.0, 30.0])
        tuning.page_size = 2 if self.has("pages") else 100
        if self.has("lag"):
            self._change_lag()
        if self.has("foreign"):
            self._create_foreign_service(f"{DNS_NAMESPACE}/open-1", "someone")
        for _ in range(self.random.randint(0, 5)):
            self._add_pod()
        if self.has("app-mesh"):
            self._inherit_from_app_mesh()
        for _ in range(self.random.randint(0, 2)):
            self._add_source()
        sim.advance(_SETTLE_TIME + 5)

    def _calm_down(self):
        self.sim.heal()
        self.cloud.tuning.instances_per_namespace = self.cloud.tuning.instances_per_service = 1000
        self.cluster.stop_mesh_controller()
        # With no pod at all, the cluster's address family would be unknown.
        if not self.cluster.pod(_BYSTANDER):
            self.cluster.add_pod(_BYSTANDER, self._new_ip(), app="none")
        if self._chance(0.2):  # so that whatever leaks has no source to hide behind
            for manifest in self._live_sources():
                self.cluster.delete(manifest)
        if self._start_timer:
            self._start_timer.cancel()
        if not self.sim.is_leading:
            self.sim.advance(SHORTEST_DOWNTIME)
            self.sim.start()

    def _chance(self, chance):
        return self.random.random() < chance

    def _pick(self, choices):
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    # Pods and Nodes. A step returns False if there was nothing for it to act on.

    def _next_ip(self):
        number = len(self._ips) + 1
        return f"fd00::{number}" if self.has("ipv6") else f"10.0.0.{number}"

    def _new_ip(self):
        self._ips.append(self._next_ip())
        return self._ips[-1]

    def _pods(self):
        return [name for name in self.cluster.pods() if name != _BYSTANDER]

    def _namespace(self):
        return "shop" if self._chance(0.85) else "lab"

    def _add_pod(self):
        node = self._pick(filter(self.cluster.is_node_ready, NODES))
        number = self.random.randint(1, 8) if self.has("reused-ips") else next(self._numbers)
        name = f"{self._namespace()}/pod-{number}"
        if not node or self.cluster.pod(name) or len(self._pods()) >= 10:
            return False
        # An IP can be in use again before its last pod has been reported gone.
        ip = self._pick(self._ips[:5]) if self.has("reused-ips", 0.7) else None
        gates = [
            gate
            for gate, chance in ((names.GATE, 0.6), (names.MESH_GATE, 0.1), (_OTHER_GATE, 0.15))
            if self.has("gates", chance)
        ]
        ip = None if self._chance(0.05) else ip or self._new_ip()
        app, ready = self._pick(self._apps), self._chance(0.8)
        return self.cluster.add_pod(name, ip, app=app, node=node, ready=ready, gates=gates)

    def _pods_with_a_kubelet(self):
        for name in self._pods():
            pod = self.cluster.pod(name)
            running = pod["status"]["phase"] == "Running"
            if running and self.cluster.is_node_ready(pod["spec"]["nodeName"]):
                yield name

    def _flip(self, name, condition):
        if not name:
            return False
        was_true = self.cluster.gate(name, condition).get("status") == "True"
        if self._chance(0.3):  # and back, while the first change is still being published
            self.cluster.set_condition(name, condition, not was_true)
            self.sim.advance(self.random.random() ** 2 * 3)
            was_true = not was_true
        return self.cluster.set_condition(name, condition, not was_true)

    def _flip_readiness(self):
        return self._flip(self._pick(self._pods_with_a_kubelet()), "ContainersReady")

    def _flip_other_gate(self):
        gate = {"conditionType": _OTHER_GATE}
        pods = self._pods_with_a_kubelet()
        gated = (name for name in pods if gate in self.cluster.pod(name)["spec"]["readinessGates"])
        return self._flip(self._pick(gated), _OTHER_GATE)

    def _label_pod(self):
        if not (name := self._pick(self._pods())):
            return False
        if self._chance(0.5):
            return self.cluster.label(name, app=self._pick(self._apps))
        return self.cluster.label(name, version=self._pick(["v1", "v2", None]))

    def _end_pod(self):
        if not (name := self._pick(self._pods())):
            return False
        cluster, pod = self.cluster, self.cluster.pod(name)
        if "deletionTimestamp" in pod["metadata"] or name not in self._pods_with_a_kubelet():
            return cluster.remove_pod(name)
        return self._pick([cluster.terminate_pod, cluster.finish_pod, cluster.remove_pod])(name)

    def _lose_or_regain_node(self):
        node = self._pick(NODES[1:])
        self.cluster.set_node_ready(node, not self.cluster.is_node_ready(node))

    def _lose_or_regain_most_nodes(self):
        ready = not all(map(self.cluster.is_node_ready, NODES))
        for node in NODES[1:]:
            if self.cluster.is_node_ready(node) != ready:
                self.cluster.set_node_ready(node, ready)
                self.sim.advance(self.random.random() * 2)

    # Sources

    def _live_sources(self):
        bodies = ((each, self.cluster.source(each)) for each in self.manifests.values())
        return [m for m, body in bodies if body and "deletionTimestamp" not in body["metadata"]]

    def _apply(self, manifest):
        key = manifest.kind, manifest.namespace, manifest.name
        self.manifests[key], self._edited[key] = manifest, self.sim.now
        self.cluster.apply(manifest)

    def _service_for(self, manifest):
        if self.has("missing", 0.1):
            return "nowhere.internal/open-1"
        own = f"{names.SOURCE_KINDS[manifest.kind][0]}-{manifest.namespace}-{manifest.name}"
        service = f"open-{1 if self.has('shared') else own}"
        service = "vault" if self.has("forbidden", 0.15) else service
        if self.has("moves"):
            service += self._pick(["", "", "-next"])
        name = f"{HTTP_NAMESPACE if self.has('moves', 0.2) else DNS_NAMESPACE}/{service}"
        return self.cloud.by_arn(name) if self.has("arns", 0.5) else name

    def _options(self):
        return {
            "app": self._pick(self._apps),
            "color": self._pick([None, "blue", "green"]),
            "copies_version": self._chance(0.5),
            "ttl": self._pick([5, 60, 600]) if self.has("ttls", 0.7) else None,
            "retain": self.has("retain", 0.4),
            "custom_health": self.has("custom-health", 0.8),
            "create_service": not self.has("missing", 0.15),
            "protect": self._pick([True, True, None, False]) if self.has("protection") else None,
        }

    def _add_source(self):
        kind = SERVICE if self.has("services", 0.5) else VIRTUAL_NODE
        kind = MESH_NODE if self.has("app-mesh", 0.2) else kind
        manifest = Manifest(self._pick("xyz"), kind, self._namespace(), **self._options())
        if self.cluster.source(manifest) or len(self._live_sources()) >= 5:
            return False
        if kind == VIRTUAL_NODE and self.cluster.crd_is_going():
            return not self.sim.api.list(VIRTUAL_NODE) and self.cluster.restore_crd()
        mistake = self._mistake_in(manifest) if self.has("invalid", 0.15) else None
        return self._apply(replace(manifest, service=self._service_for(manifest), mistake=mistake))

    def _edit_source(self):
        if not (manifest := self._pick(self._live_sources())):
            return False
        options = self._options()
        changes = [(k, v) for k, v in options.items() if getattr(manifest, k) != v]
        option, value = self._pick(changes or options.items())
        service = None if self._chance(0.1) else manifest.service or self._service_for(manifest)
        return self._apply(replace(manifest, service=service, mistake=None, **{option: value}))

    def _change_ttl(self):
        if not (manifest := self._pick(self._live_sources())):
            return False
        return self._apply(replace(manifest, ttl=self._pick([5, 60, 600]), mistake=None))

    def _move_source(self):
        if not (manifest := self._pick(self._live_sources())):
            return False
        app = self._pick(self._apps) if self._chance(0.2) else manifest.app
        service = self._service_for(manifest)
        return self._apply(replace(manifest, service=service, app=app, mistake=None))

    def _mistake_in(self, manifest):
        mistakes = {SERVICE: ["value", "key"], VIRTUAL_NODE: ["selector", "attribute"]}
        return self._pick(mistakes.get(manifest.kind, ()))

    def _make_mistake(self):
        manifest = self._pick(each for each in self._live_sources() if each.service)
        if not manifest or (manifest.kind == SERVICE and not self._is_recorded(manifest)):
            return False
        return self._apply(replace(manifest, mistake=self._mistake_in(manifest)))

    def _is_recorded(self, manifest):
        """Until then, which annotations were the last valid ones depends on when a crash comes."""
        if self.sim.now - self._edited[manifest.kind, manifest.namespace, manifest.name] < 6:
            return False
        given = {key.partition("/")[2]: value for key, value in manifest.annotations().items()}
        key = f"service/{manifest.namespace}/{manifest.name}"
        recorded = [
            each["annotations"] for each in self.sim.api.records() if each.get("source") == key
        ]
        return self.sim.is_leading and recorded and all(each == given for each in recorded)

    def _delete_source(self):
        if not (manifest := self._pick(self._live_sources())):
            return False
        return self.cluster.delete(manifest, force=self.has("forced", 0.5))

    def _mistype_selector(self):
        if not (manifest := self._pick(self._live_sources())):
            return False
        return self._apply(replace(manifest, app="typo", mistake=None))

    def _delete_crd(self):
        return not self.cluster.crd_is_going() and self.cluster.delete_crd()

    def _release(self):
        return bool(self.manifests) and self.cluster.ask(
            "release", self._pick(self.manifests.values())
        )

    def _resync(self):
        return bool(self.manifests) and self.cluster.ask(
            "resync", self._pick(self.manifests.values())
        )

    def _release_everything(self):
        """After which nothing may be kept, until the next mistake."""
        for manifest in self.manifests.values():
            self.cluster.ask("release", manifest)
        protection = self.sim.oracle.protection
        possible, protection.possible = protection.possible, set()
        self.sim.check_settled()
        protection.possible = possible

    # Others who write to Cloud Map

    def _address(self, ip):
        return {"AWS_INSTANCE_IPV6" if ":" in ip else "AWS_INSTANCE_IPV4": ip}

    def _create_foreign_service(self, name, creator):
        self.cloud.create_service(
            name,
            creator=creator,
            record_type="AAAA" if self.has("ipv6") else "A",
            custom_health=self.has("custom-health"),
        )

    def _inherit_from_app_mesh(self):
        """A VirtualNode with the service and the instances that the old controller made for it."""
        self.cluster.add_mesh(["shop", "lab"])
        if self._chance(0.4):
            self.cluster.start_mesh_controller()
        name = f"{DNS_NAMESPACE}/open-{'1' if self.has('shared') else 'mesh'}"
        self._apply(manifest := Manifest("old", MESH_NODE, app="a", service=name))
        self._create_foreign_service(name, self.cluster.source(manifest)["metadata"]["uid"])
        for number, node in enumerate(NODES[:3]):
            ip, pod = self._new_ip(), f"old-{number}"
            if self._chance(0.8):  # or else it is another cluster's, or its pod has gone
                self.cluster.add_pod(pod, ip, app="a", node=node)
            attributes = self._address(ip) | {
                "app": "a",
                "AWS_INSTANCE_PORT": str(PORT),
                names.POD_KEY: pod,
                names.POD_NAMESPACE_KEY: "shop",
                names.MESH_KEY: names.MESH_NAME,
                names.MESH_NODE_KEY: "old_shop",
                "REGION": names.REGION,
                "AVAILABILITY_ZONE": f"zone-of-{node}",
            }
            self.cloud.by_hand("RegisterInstance", name, InstanceId=ip, Attributes=attributes)

    def _stop_mesh_controller(self):
        return bool(self.sim.api.list(names.LEASE)) and self.cluster.stop_mesh_controller()

    def _register_foreign(self):
        if not (name := self._pick(self.cloud.services())):
            return False
        return self._register_as_another(name, self._pick([*self._ips[-4:], self._next_ip()]))

    def _clash_with_foreign(self):
        """A pod gets an IP that someone else has registered since the operator last listed."""
        manifest = self._pick(each for each in self._live_sources() if each.service)
        if not manifest:
            return False
        ip, tuning = self._new_ip(), self.cloud.tuning
        self._register_as_another(self.cloud.by_name(manifest.service), ip)
        self.sim.advance(tuning.operation_delay + tuning.read_lag + self.random.uniform(0, 6))
        name = f"{manifest.namespace}/clash-{next(self._numbers)}"
        return self.cluster.add_pod(name, ip, app=manifest.app)

    def _register_as_another(self, name, ip):
        attributes = self._address(ip)
        if self._chance(0.5):  # a cluster with the same name and the same sources
            attributes[names.CLUSTER_KEY] = "another"
            attributes[names.OWNER_KEY] = f"{names.CLUSTER_NAME}/virtualnode/shop/x"
        return self.cloud.by_hand("RegisterInstance", name, InstanceId=ip, Attributes=attributes)

    def _pick_instance(self, *, ours):
        return self._pick(
            (name, ip, instance.attributes)
            for name, service in self.cloud.services().items()
            for ip, instance in service.instances.items()
            if (instance.attributes.get(names.CLUSTER_KEY) == names.CLUSTER_UID) == ours
        )

    def _deregister_foreign(self):
        if not (found := self._pick_instance(ours=False)):
            return False
        return self.cloud.by_hand("DeregisterInstance", found[0], InstanceId=found[1])

    def _change_instance_by_hand(self):
        if not (found := self._pick_instance(ours=True)):
            return False
        name, ip, attributes = found
        changes = {
            "DeregisterInstance": {},
            "RegisterInstance": {"Attributes": attributes | {"color": "by-hand"}},
            "UpdateInstanceCustomHealthStatus": {"Status": self._pick(["HEALTHY", "UNHEALTHY"])},
        }
        operation, request = self._pick(changes.items())
        return self.cloud.by_hand(operation, name, InstanceId=ip, **request)

    def _change_service_by_hand(self):
        if not (service := self._pick(self.cloud.services().values())):
            return False
        if (config := service.description.get("DnsConfig")) and self._chance(0.5):
            records = [record | {"TTL": 77} for record in config["DnsRecords"]]
            change = {"DnsConfig": {"DnsRecords": records}}
            return self.cloud.by_hand("UpdateService", service.name, Service=change)
        for ip in list(service.instances):
            self.cloud.by_hand("DeregisterInstance", service.name, InstanceId=ip)
        self.sim.advance(self.cloud.tuning.operation_delay + self.cloud.tuning.read_lag + 0.01)
        return self.cloud.by_hand("DeleteService", service.name)

    # Faults

    def _race_a_write(self):
        """Cause a write, and take away its reason while it is under way. Chance alone seldom
        does that, and it is where lost replies and crashes do their harm."""
        if self.has("lost-replies", 0.4):
            self.cloud.fault("lose-reply", self._pick(_WRITES[:2] * 2 + _WRITES), times=1)
        if self.has("late", 0.4):
            self.cloud.fault("slow", "*egisterInstance", times=1, seconds=self._pick([3, 15]))
        self._pick([self._add_pod, self._flip_readiness, self._flip_readiness, self._add_source])()
        if not (write := self._await_write()):
            return False
        for feature, keep_catalog in (("crashes", False), ("handovers", True)):
            if self.sim.is_leading and self.has(feature, 0.4):
                self._end_term(keep_catalog, downtime=0)
        self.sim.advance(self._pick([0, 0, 1, 5]) * self.random.random())
        if not write.instance or self._chance(0.25):
            for manifest in self._live_sources():
                if self.cloud.by_name(manifest.service or "") == write.service:
                    self.cluster.delete(manifest, force=self.has("forced", 0.5))
            return True
        address = {"ip": write.instance}
        pods = self._pods_with_a_kubelet()
        racing = (name for name in pods if address in self.cluster.pod(name)["status"]["podIPs"])
        return self._flip(self._pick(racing), "ContainersReady")

    def _await_write(self):
        journal, seen = self.cloud.journal, len(self.cloud.journal)
        for _ in range(20):
            self.sim.advance(0.05)
            if writes := [each for each in journal[seen:] if is_write(each.operation)]:
                return writes[0]
        return None

    def _end_later(self, fault):
        """It strikes a few times, or else for a while."""
        if self._chance(0.5):
            fault.times = self.random.randint(1, 6)
        self.sim.loop.call_later(self.random.uniform(1, 60), setattr, fault, "times", 0)

    def _delay_operations(self):
        # Without ListOperations, the operator is documented to wait for five settle times.
        seconds = round(self.random.uniform(1, 3 * _SETTLE_TIME), 1)
        self._end_later(self.cloud.fault("slow", self._pick(_OPERATIONS), seconds=seconds))

    def _fail_operations(self):
        self._end_later(self.cloud.fault("fail", self._pick(_OPERATIONS)))

    def _fail_calls(self):
        self._end_later(self.cloud.fault("error", self._pick(_CALLS)))

    def _lose_replies(self):
        self._end_later(self.cloud.fault("lose-reply", self._pick(_CALLS)))

    def _throttle(self):
        above = self._pick([0, 1])
        self._end_later(self.cloud.fault("throttle", self._pick(_CALLS), above=above))

    def _deny(self):
        self._end_later(self.cloud.fault("deny", self._pick(_CALLS)))

    def _change_lag(self):
        self.cloud.tuning.read_lag = lag = self.random.uniform(0, 0.9 * _SETTLE_TIME)
        self.sim.trace.say("fault", f"reads lag by {lag:.1f} s")

    def _change_quota(self):
        quota = self._pick(["instances_per_service", "instances_per_namespace"])
        setattr(self.cloud.tuning, quota, limit := self._pick([1, 2, 3, 1000]))
        self.sim.trace.say("fault", f"{quota} is {limit}")

    def _break_kubernetes(self):
        resource = self._pick(["configmaps", "configmaps", "*/status", "virtualnodes", "*"])
        self._end_later(self.sim.kube_fault(self._pick(["error", "lose-reply"]), resource))

    def _crash(self):
        return self._end_term_soon(keep_catalog=False)

    def _lose_lease(self):
        return self._end_term_soon(keep_catalog=True)

    def _upgrade(self):
        """Start on records in format 1, and often crash again in the middle of their migration."""
        if not self.sim.is_leading:
            return False

        def start():
            self.sim.api.put_records_in_format_1(keep_format_2=self._chance(0.3))
            self.sim.start()
            if self._chance(0.7):
                self._crash()

        self.sim.stop()
        self._start_timer = self.sim.loop.call_later(SHORTEST_DOWNTIME, start)
        return True

    def _end_term_soon(self, *, keep_catalog):
        if not self.sim.is_leading:
            return False
        end = partial(self._end_term, keep_catalog, self._pick([0, 0, 3, 20]))
        return self.sim.after_steps(self.random.randint(1, 15), end) if self._chance(0.8) else end()

    def _end_term(self, keep_catalog, downtime):
        self.sim.trace.count("Faults that struck", "lost Lease" if keep_catalog else "crash")
        self.sim.stop(keep_catalog=keep_catalog)
        self._start_timer = self.sim.loop.call_later(SHORTEST_DOWNTIME + downtime, self.sim.start)
