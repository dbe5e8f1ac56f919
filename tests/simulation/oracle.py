"""What must always hold, judged as the operator sends each write."""

from functools import partial

from tests.simulation import names
from tests.simulation.clock import seconds_at
from tests.simulation.history import History
from tests.simulation.kube import conditions_of
from tests.simulation.spec import State

_REACTION = 0.25
"""An AWS call may leave the limiter while the event that would stop it waits to be reconciled."""
_SAME_INSTANT = 0.001
"""A status or a gate has no such excuse: it must be true of all that the operator has heard."""
_JUST_BEFORE = 2.0
"""Cloud Map has no conditional write, so a foreign instance is safe only once reads show it, and
only from a write that follows such a read. This is how old the read may be."""


def is_created_here(service):
    creator = service.description.get("CreatorRequestId", "")
    return creator.startswith(f"rollcall-{names.CLUSTER_UID}-")


class Oracle(History):
    """Flags that it reads must be durations in seconds, such as `90s`."""

    def __init__(self, simulation, flags):
        super().__init__(simulation, flags)
        self.fail = simulation.trace.fail
        self._count = simulation.trace.count
        self._ever_sent = set()
        self.api.watchers.append(self._judge_records)

    def judge_call(self, operation, name, request):
        self.observe()
        service = self.cloud.services().get(name)
        # Withdrawing a dead pod never waits for a record.
        needs_record = operation in ("CreateService", "UpdateService", "RegisterInstance")
        if needs_record and name and name not in self.recorded:
            self.fail("record-first", f"{operation} was sent for {name}, which has no record")
        if service is None:
            return
        if "InstanceId" in request:
            self._judge_instance_call(operation, service, request)
            if "Status" not in request:
                self.note_sent(name, request["InstanceId"], request.get("Attributes", {}))
        elif operation != "CreateService":
            self._judge_service_call(operation, service)

    def judge_patch(self, kind, namespace, name, patch):
        if kind == names.POD:
            self._judge_gates(patch)
        if kind not in names.SOURCE_KINDS:
            return
        key = f"{names.SOURCE_KINDS[kind]}/{namespace}/{name}"
        if all(key in map(str, view.paused) for view in self.views(_REACTION)):
            self.fail("foreign-untouched", f"{key} was written while App Mesh's controller leads")
        if conditions_of(patch).get("CloudMapSynced", {}).get("status") == "True":
            self._require("synced-means-it", lambda view: self._why_not_synced(view, key))
        if "finalizers" in patch.get("metadata", {}):
            self._judge_finalizers(key, self.api.get(kind, namespace, name), patch["metadata"])

    def _require(self, invariant, objection, seconds=_SAME_INSTANT):
        """Fail if there is an objection in every view that the operator can have acted on."""
        self._count("Writes judged", invariant)
        objections = [objection(view) for view in self.views(seconds)]
        if all(objections):
            self.fail(invariant, objections[0])

    def _judge_service_call(self, operation, service):
        name, creator = service.name, service.description.get("CreatorRequestId")
        if not is_created_here(service) and creator not in self.mesh_uids:
            self.fail("foreign-untouched", f"{operation} was sent for {name}, made by {creator}")
        if operation != "DeleteService":
            return
        if retainers := self.retained[service.description["Id"]]:
            self.fail("service-kept", f"{name} is being deleted, but {min(retainers)} said Retain")

        def why_kept(view):
            return next(
                (f"{s} names {name}, which is being deleted" for s in view.naming(name)), ""
            )

        self._require("service-kept", why_kept, _REACTION)

    def _judge_instance_call(self, operation, service, request):
        name, ip, attributes = service.name, request["InstanceId"], request.get("Attributes", {})
        instance = service.instances.get(ip)
        if instance and self.is_foreign(name, ip, instance):
            if (age := self.visible_for(name, ip, instance)) > _JUST_BEFORE:
                what = f"{operation} was sent for {ip} in {name}"
                self.fail("foreign-untouched", f"{what}, someone else's for {age:.1f} s")
            return
        if operation == "RegisterInstance":
            self._judge_registration(name, ip, attributes)
        if instance is None:
            return
        health = request.get("Status") or attributes.get(names.INITIAL_HEALTH_KEY)
        if operation == "DeregisterInstance":
            self._require("ready-pod-stays", lambda v: self._why_stay(v, service, ip), _REACTION)
            for invariant, why in (
                ("protected-stays", self.protection.why_protected),
                ("make-before-break", self.protection.why_awaited),
            ):
                self._require(invariant, partial(why, name=name, ip=ip), _REACTION)
        elif service.has_custom_health and health != instance.health and not instance.reported:
            self._judge_health(service, ip, health)

    def _judge_health(self, service, ip, health):
        def why_healthy(view):
            return self._why_stay(view, service, ip, as_healthy=True)

        def why_unhealthy(view):
            pods = view.pods_at(ip)
            if not any(view.state(p, s) is State.REGISTRABLE for p in pods for s in view.sources):
                return f"{ip} in {service.name} is being made HEALTHY, with no ready pod"
            return None

        if health == "UNHEALTHY":
            self._require("ready-pod-stays", why_healthy, _REACTION)
        elif (service.name, ip) not in self.unseen:
            self._require("health-not-raised", why_unhealthy, _REACTION)

    def _judge_registration(self, name, ip, attributes):
        key = attributes[names.OWNER_KEY].partition("/")[2]

        def why_not(view):
            source = view.source(key)
            if not (source and source.active and name in self.ever_named[key]):
                return f"{ip} is being registered in {name} for {key}, which may add nothing there"
            if not any(p.ip == ip and p.is_named_in(attributes) for p in view.members(source)):
                return f"{ip} is being registered in {name}, but is no ready pod of {key}"
            return None

        # An instance that is there, or may be, can be written again to change its owner or to
        # settle a lost reply.
        sent = name, ip, attributes[names.POD_KEY]
        if sent not in self._ever_sent and not self.may_have(name, ip):
            self._require("only-wanted-registered", why_not, _REACTION)
        self._ever_sent.add(sent)
        if (source := self.view.source(key)) and source.active and source.service == name:
            self.homes[source.uid].add(name)

    def _why_stay(self, view, service, ip, *, as_healthy=False):
        name, attributes = service.name, service.instances[ip].attributes
        for source in view.sources:
            names_it = source.active and source.service == name
            # A frozen or moving source answers only for the instances that it has there.
            owns_it = self.is_known(name, ip) and self.owner(name, ip) == str(source)
            has_it = owns_it and name in self.homes[source.uid]
            for pod in filter(source.may_select, view.pods_at(ip)):
                state, is_its_pod = view.state(pod, source), pod.is_named_in(attributes)
                stays = state is State.REGISTRABLE
                if is_its_pod and owns_it:
                    stays |= state is State.NODE_LOST and pod.uid in self.held
                    stays |= service.has_custom_health and not as_healthy and pod.running
                if stays and (names_it or (has_it and is_its_pod)):
                    return f"{pod} of {source} is being withdrawn from {name}, but {state.value}"
        return None

    def _why_missing(self, view, source, pod):
        """Why Cloud Map cannot be said to have a pod."""
        name = source.service
        if (name, pod.ip) in self.unseen:
            return None
        if not self.may_have(name, pod.ip):
            return f"{name} does not have {pod}"
        instance = self.cloud.instances(name)[pod.ip]
        # Of two ready pods with one IP, the instance can name only one.
        if not any(p.running and p.is_named_in(instance.attributes) for p in view.pods_at(pod.ip)):
            return f"{name} has an earlier pod in place of {pod}"
        return f"{name} has {pod} as UNHEALTHY" if instance.health == "UNHEALTHY" else None

    def _why_not_synced(self, view, key):
        source = view.source(key)
        if not (source and source.active) or source.typo:
            return f"{key} says Synced, but is invalid, forbidden, deleted or names no service"
        name = source.service
        if name not in self.cloud.services() and (name, None) not in self.unseen:
            return f"{key} says Synced, but {name} does not exist"
        for pod in view.members(source):
            if why := self._why_missing(view, source, pod):
                return f"{key} says Synced, but {why}"
        for ip in self.cloud.instances(name):
            dead = not any(pod.running for pod in view.pods_at(ip))
            if dead and self.is_marked(name, ip, key) and (name, ip) not in self.unseen:
                return f"{key} says Synced, but {name} still has the dead {ip}"
        return None

    def _judge_gates(self, patch):
        uid = patch["metadata"]["uid"]
        for gate, condition in conditions_of(patch).items():
            if gate == names.MESH_GATE:
                self._require("foreign-untouched", lambda view: self._why_not_ours(view, uid))
            if condition.get("status") != "True":
                continue
            if condition["reason"] == "TimedOut":
                self._judge_timeout(uid)
            else:
                self._require("gate-after-instance", lambda view: self._why_shut(view, uid))

    def _why_not_ours(self, view, uid):
        for pod in (pod for pod in view.pods if pod.uid == uid):
            if any(source.service and source.selects(pod) for source in view.paused):
                return f"App Mesh's gate on {pod} was written while its controller leads"
            if not self.flags.get("app_mesh") and not any(s.selects(pod) for s in view.sources):
                return f"App Mesh's gate on {pod} was written, though no source selects it"
        return None

    def _why_shut(self, view, uid):
        pod = next((pod for pod in view.pods if pod.uid == uid), None)
        sources = [s for s in view.sources if pod and s.selects(pod) and not s.deleted]
        if not any(source.active for source in sources):
            return f"the gate of {pod} opens, though no valid source selects it"
        for source in sources:
            # A misspelt key may have been meant for another output.
            if source.frozen and source.error != "UnknownAnnotation":
                return f"the gate of {pod} opens, though {source} has {source.error}"
            if source.active and (why := self._why_missing(view, source, pod)):
                return f"a gate opens, but {why}"
        return None

    def _judge_timeout(self, uid):
        self._count("Writes judged", "gate-timeout")
        timeout = self._seconds("gate_timeout", "0s")
        waited = self.now - self.waiting_since.get(uid, self.now)
        if not timeout or waited < timeout - 1:  # Kubernetes' timestamps are whole seconds
            self.fail("gate-timeout", f"the gate of {uid} timed out after {waited:.1f} s on AWS")

    def _judge_finalizers(self, key, body, asked):
        metadata = body["metadata"] if body else {}
        if metadata.get("resourceVersion") != asked.get("resourceVersion"):
            return  # it will be refused
        released = names.FINALIZER in set(metadata.get("finalizers", ())) - {*asked["finalizers"]}
        if not (released and (deleted := metadata.get("deletionTimestamp"))):
            return
        self._count("Writes judged", "finalizer-holds")
        if self.now >= seconds_at(deleted) + self._seconds("finalizer_timeout", "300s") - 0.01:
            return
        for name, service in self.cloud.services().items():
            if key in self.protection.possible and self._is_in_a_record(key, name):
                continue  # its deletion completes, and the record answers for what is kept
            for ip in service.instances:
                if self.is_marked(name, ip, key):
                    self.fail("finalizer-holds", f"{key} is let go while {name} has its {ip}")

    def _is_in_a_record(self, key, name):
        for record in (each for each in self.api.records() if key in each.get("sources", ())):
            protected = record.get("protect", {}).get(key, self.flags.get("protect_by_default"))
            if (
                protected
                and self.cloud.by_name(f"{record['namespaceName']}/{record['serviceName']}") == name
            ):
                return True
        return False

    def _judge_records(self, kind, body, gone):
        if kind != names.CONFIG_MAP:
            return
        for name, service in self.cloud.services().items():
            clusters = (
                each.attributes.get(names.CLUSTER_KEY) for each in service.instances.values()
            )
            if name not in self.recorded and names.CLUSTER_UID in clusters:
                self.fail("record-first", f"the record of {name} has gone before its instances")

    def _seconds(self, flag, default):
        return float(self.flags.get(flag, default).removesuffix("s"))
