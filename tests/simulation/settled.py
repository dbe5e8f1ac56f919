"""What must hold once faults have stopped, and the operator has had time to catch up."""

from tests.simulation import names
from tests.simulation.cloud import ttl_of
from tests.simulation.kube import conditions_of
from tests.simulation.oracle import is_created_here
from tests.simulation.spec import State


def check(oracle):
    """Every event has been delivered by now, so the oracle's view is the truth."""
    oracle.observe()
    for invariant, detail in _Settled(oracle).complaints():
        oracle.fail(invariant, detail)
    oracle.protection.note_calm()


class _Settled:
    def __init__(self, oracle):
        self.oracle = oracle
        self.view = oracle.view
        self.services = oracle.cloud.services()
        self.protected = {
            (name, ip): oracle.owner(name, ip)
            for name, service in self.services.items()
            for ip in service.instances
            if self._is_protected(service, ip)
        }
        """The owner of each instance that has the right to stay for protection."""

    def complaints(self):
        for source in self.view.sources:
            yield from self._check_source(source)
        for name, service in self.services.items():
            yield from self._check_service(name, service)
            for ip in service.instances:
                if self.oracle.owner(name, ip):
                    yield from self._check_instance(service, ip)
        yield from self._check_records()
        for pod in self.view.pods:
            yield from self._check_gates(pod)

    def _is_protected(self, service, ip):
        name, protection = service.name, self.oracle.protection
        if self.oracle.owner(name, ip) not in protection.possible or self._is_followed(name, ip):
            return False
        states = [State.REGISTRABLE, *[State.NODE_LOST] * self.view.most_nodes_lost]
        has_healthy = any(
            self._is_followed(name, other) and protection.live_pod(self.view, name, other)
            for other in service.instances
            if self.oracle.owner(name, other) and self._is_followed(name, other, surely=True)
        )
        return not has_healthy and protection.live_pod(self.view, name, ip, states)

    def _is_followed(self, name, ip, *, surely=False):
        """Whether a source that names the service selects the instance's pod."""
        attributes = self.services[name].instances[ip].attributes
        pods = [pod for pod in self.view.pods_at(ip) if pod.is_named_in(attributes)]
        selected = any(each.selects(pod) for each in self.view.naming(name) for pod in pods)
        return self.oracle.protection.is_wanted(self.view, name, ip) or (selected and not surely)

    def _obstacle(self, source):
        """The reason that a valid source must give for not having all its pods published."""
        name = source.service
        if name.partition("/")[0] not in self.oracle.cloud.arns:
            return "NamespaceNotFound"
        if name not in self.services:
            may_create = all(each.create_service for each in self.view.naming(name))
            return None if may_create else "ServiceNotFound"
        clashes = (self._is_taken(name, pod.ip) for pod in self.view.members(source))
        return "InstanceClash" if any(clashes) else None

    def _is_taken(self, name, ip):
        return ip in self.oracle.cloud.instances(name) and not self.oracle.owner(name, ip)

    def _is_held(self, source):
        return self.view.most_nodes_lost and self.view.members(source, State.NODE_LOST)

    def _lingering(self, name):
        """The sources that may still have instances in a service that they used to have."""
        return [
            source
            for source in self.view.sources
            if name in self.oracle.ever_named[str(source)]
            and (
                source.frozen or (source.active and source.service != name and self._stuck(source))
            )
        ]

    def _stuck(self, source):
        return self._obstacle(source) or self._is_held(source)

    def _check_source(self, source):
        body = self.oracle.api.get(source.kind, source.namespace, source.name)
        finalizers = body["metadata"].get("finalizers", ())
        if source.deleted:
            yield "no-stuck-finalizer", f"{source} is still held by {finalizers}"
            return
        if source.kind == names.VIRTUAL_NODE and not source.frozen:
            is_protected = str(source) in self.protected.values()
            if names.FINALIZER in finalizers and not (source.active or is_protected):
                yield "no-stuck-finalizer", f"{source} names no service, and keeps its finalizer"
            if names.FINALIZER not in finalizers and source.active and not self._obstacle(source):
                yield "finalizer-holds", f"{source} has no finalizer"
        if source.active:
            yield from self._check_published(source)
        yield from self._check_conditions(source, body)

    def _check_published(self, source):
        if source.service not in self.services and not self._obstacle(source):
            yield "equals-truth", f"{source.service}, which {source} names, does not exist"
        # Until a move is over, the old service follows the pods.
        followed = [
            name
            for name in sorted(self.oracle.homes[source.uid])
            if any(
                self.oracle.owner(name, ip) == str(source)
                for ip in self.oracle.cloud.instances(name)
            )
        ]
        followed = [name for name in followed if self._goes_on_following(source, name)]
        for name in filter(self.services.__contains__, [source.service, *followed]):
            for pod in self.view.members(source):
                if pod.ip not in self.services[name].instances:
                    yield "equals-truth", f"{name} lacks {pod} of {source}"

    def _goes_on_following(self, source, name):
        """A protected source that has changed its selector too adds no pod to its old service."""
        if not self._stuck(source):
            return not self._protects(source, name)
        if str(source) not in self.oracle.protection.possible:
            return True
        return all(
            source.selects(pod)
            for ip, instance in self.services[name].instances.items()
            if self.oracle.owner(name, ip) == str(source)
            for pod in self.view.pods_at(ip)
            if pod.is_named_in(instance.attributes)
        )

    def _protects(self, source, name):
        return any(at == name and key == str(source) for (at, _), key in self.protected.items())

    def _check_conditions(self, source, body):
        conditions = conditions_of(body)
        kept_in = {name for name in self.services if self._protects(source, name)}
        if kept_in and not (source.typo or source.error):
            if conditions.get("CloudMapSynced", {}).get("reason") == "Protected":
                return
            if not (source.active and self._stuck(source) and source.service not in kept_in):
                yield "conditions-right", f"{source} has protected instances, and does not say so"
        if not (source.active or source.frozen):
            if "CloudMapSynced" in conditions:
                yield "conditions-right", f"{source} names no service, and has CloudMapSynced"
            return
        reason = source.typo or source.error or self._obstacle(source)
        summary = conditions.get("RollcallReady" if source.kind == names.SERVICE else "Ready", {})
        found = summary.get("status"), summary.get("reason")
        held = source.active and not source.typo and self._is_held(source)
        if held and found in (("False", "WithdrawalsHeld"), ("False", "Syncing")):
            return  # whether its pods were registered before their Nodes were lost is history
        if found != (("False", reason) if reason else ("True", found[1])):
            yield "conditions-right", f"{source} says {summary}, not {reason or 'Synced'}"
        if body.get("status", {}).get("observedGeneration") != body["metadata"].get("generation"):
            yield "conditions-right", f"the status of {source} is of an earlier generation"

    def _check_service(self, name, service):
        if not is_created_here(service):
            return
        giving = [source for source in self.view.naming(name) if source.ttl is not None]
        ttls = [source.ttl for source in _oldest(giving)]
        if ttls and ttl_of(service) not in (None, *ttls):
            yield "equals-truth", f"the TTL of {name} is {ttl_of(service)}, not {ttls[0]}"
        # One that held someone else's instance may not have been empty when its last source left.
        excused = (
            self.oracle.ever_retained | self.oracle.ever_shared | self.oracle.protection.ever_in
        )
        if not (self._is_in_use(name) or name in excused):
            yield "nothing-leaks", f"the service {name} is left, with no source"

    def _is_in_use(self, name):
        return self.view.naming(name) or self._lingering(name)

    def _check_instance(self, service, ip):
        name, instance = service.name, service.instances[ip]
        found = {k: v for k, v in instance.attributes.items() if k != names.INITIAL_HEALTH_KEY}
        # An adopted instance stays unmarked until something else about it changes.
        found[names.CLUSTER_KEY] = names.CLUSTER_UID
        found.setdefault(names.OWNER_KEY, f"{names.CLUSTER_NAME}/{self.oracle.owner(name, ip)}")
        wanted = [
            (source, pod)
            for source in self.view.naming(name)
            for pod in self.view.members(source)
            if pod.ip == ip
        ]
        states = self._states_kept(service, ip, wanted)
        if (name, ip) in self.protected:
            is_ready = self.oracle.protection.live_pod(self.view, name, ip)
            states.add(State.REGISTRABLE if is_ready else State.NODE_LOST)
        if wanted and not states:
            right = [self.view.attributes(source, pod) for source, pod in _winners(wanted)]
            if found not in right:
                wrong = dict(sorted(found.items() ^ right[0].items())).keys()
                detail = {key: (found.get(key), right[0].get(key)) for key in wrong}
                yield "equals-truth", f"{ip} in {name} has (found, wanted) {detail}"
        if not (wanted or states):
            yield "nothing-leaks", f"{ip} is left in {name}, for {found[names.OWNER_KEY]}"
        elif service.has_custom_health:
            healths = {"HEALTHY"} if wanted else set().union(*map(self._healths, states))
            if instance.health not in healths:
                yield "equals-truth", f"{ip} in {name} is {instance.health}"

    def _states_kept(self, service, ip, wanted):
        """The states of the pod for which an instance may stay as it is, though no valid source
        would now register it so."""
        found = service.instances[ip].attributes
        kept = {State.REGISTRABLE}
        if not wanted and self.view.most_nodes_lost:
            kept |= {State.NODE_LOST}
        if not wanted and service.has_custom_health:
            kept |= {State.NODE_LOST, State.UNREADY}
        states = set()
        for source in (*self._lingering(service.name), *self.view.naming(service.name)):
            owns = self.oracle.owner(service.name, ip) == str(source)
            if source.frozen and not owns:
                continue
            # A protected source that changes its selector as it moves is frozen in its old service.
            moved = (
                source.service != service.name and str(source) in self.oracle.protection.possible
            )
            frozen = source.frozen or (owns and moved)
            for pod in self.view.pods_at(ip):
                # A frozen source's selector may have changed since, with no effect.
                its_own = pod.is_named_in(found) and (frozen or source.selects(pod))
                if its_own and all(pod is not other for _, other in wanted):
                    states |= {self.view.state(pod, source)} & kept
        return states

    def _healths(self, state):
        if state is State.NODE_LOST and self.view.most_nodes_lost:
            return {"HEALTHY", "UNHEALTHY"}
        return {"HEALTHY" if state is State.REGISTRABLE else "UNHEALTHY"}

    def _check_records(self):
        for name in sorted(self.oracle.recorded):
            # That a service is retained has to be remembered for as long as it exists.
            ever_retained = self.oracle.ever_retained | self.oracle.protection.ever_in
            retained = name in ever_retained and name in self.services
            if not (self._is_in_use(name) or retained):
                yield "nothing-leaks", f"the record of {name} is left, with no source"
        records = [each | {"chargedTo": None} for each in self.oracle.api.records()]
        for record in records:
            is_copy = "inUse" in record or "*/*/*" in record.get("retainedBy", ())
            if record["version"] == 1 and not (is_copy and record | {"version": 2} in records):
                yield "records-migrated", f"{record} is left in format 1"
            if "annotations" in record:
                source = self.view.source(record["source"])
                if not (source and (source.service or source.typo)):
                    yield "nothing-leaks", f"the annotations of {record['source']} are left"

    def _check_gates(self, pod):
        sources = [s for s in self.view.sources if s.selects(pod) and (s.active or s.frozen)]
        published = all(
            source.active and not self._stuck(source) and pod in self.view.members(source)
            for source in sources
        )
        if pod.closed_gates and sources and published:
            yield "gates-open", f"{pod} is registered, and still waits for {pod.closed_gates}"


def _oldest(sources):
    """Timestamps are whole seconds, and the docs do not say how a tie is broken."""
    first = min((source.created for source in sources), default=None)
    return [source for source in sources if source.created == first]


def _winners(wanted):
    """The newer pod, with its older source. A migration lets App Mesh's source give way."""
    newest = max(pod.created for _, pod in wanted)
    for pod in (pod for _, pod in wanted if pod.created == newest):
        sources = [source for source, other in wanted if other is pod]
        native = [source for source in sources if source.kind != names.MESH_NODE]
        yield from ((source, pod) for source in _oldest(native) + _oldest(sources))
