"""The oracle's memory: what the operator has been told, and what it could not have known.

A write is judged against the events that had been delivered when it was sent. That allows for the
watch's delay, and for a write that is already on the wire, exactly and with no margin to tune.
"""

import json
import math
from collections import defaultdict

from tests.simulation import names
from tests.simulation.protection import Protection
from tests.simulation.spec import Reader, Source, State, View

NODE_LOSS_DELAY = 12.0
_NODE_SKEW = 0.5  # a pod's change may be heard before its Node's, and is given this long
_TIME_TO_RECORD = 3.0
_LONGEST_BACK_OFF = 40.0


def _identity(attributes):
    return [attributes.get(k) for k in (names.POD_NAMESPACE_KEY, names.POD_KEY, names.OWNER_KEY)]


class History:
    def __init__(self, simulation, flags):
        self.api = simulation.api
        self.cloud = simulation.cloud
        self.flags = flags
        self.view = View(())
        self.recorded = set()
        """The services that have a record."""
        self.unseen = set()
        """(service, ID) of what someone else, or the last leader, has changed behind the
        operator's back. It may believe an older listing until it has registered there itself.
        The ID is None if the service was deleted."""
        self.homes = defaultdict(set)
        """By a source's UID: services that it has used, and may not leave until it has filled
        the one that it names."""
        self.ever_named = defaultdict(set)
        """By a source's key."""
        self.ever_retained = set()
        self.ever_shared = set()
        """The services that have held someone else's instance."""
        self.retained = defaultdict(set)
        """By a service's ID: the sources whose last word was Retain, said in time to record it."""
        self.mesh_uids = set()
        self.held = {}
        """By UID, since when a pod's Node has been lost, if it may not be withdrawn yet."""
        self.waiting_since = {}
        """By UID, since when a pod could have been waiting for AWS."""
        self.protection = Protection(self)
        self._loop = simulation.loop
        self._reader = Reader(flags.get("cloud_map_allow"), self.cloud.by_name)
        self._crd_is_going = False
        self._versions = {}
        self._heard = {}
        self._past_views = []
        self._term_began = math.inf
        self._disturbed = -math.inf
        self._nodes_recovered = -math.inf
        self._retaining_since = {}
        self._visible_since = {}
        self._adoptable = {}
        self._adopted = {}
        self._sent = defaultdict(list)
        self.api.watchers.append(self._on_write)

    @property
    def now(self):
        return self._loop.now

    def views(self, seconds):
        """The present view, and those that it has replaced in the last `seconds`."""
        recent = [view for until, view in self._past_views[-50:] if until > self.now - seconds]
        return [self.view, *recent]

    def owner(self, name, ip):
        """The key of the source whose instance this is, or None if it is not Rollcall's."""
        instance = self.cloud.instances(name).get(ip)
        if instance is None:
            return None
        if instance.attributes.get(names.CLUSTER_KEY) == names.CLUSTER_UID:
            return instance.attributes[names.OWNER_KEY].partition("/")[2]
        adopted, key = self._adopted.get((name, ip), (None, None))
        return key if adopted is instance else self._adopter(name, ip, instance)

    def is_marked(self, name, ip, key):
        """Whether an instance is a source's by its own attributes, and not only by adoption."""
        marked = names.CLUSTER_KEY in self.cloud.instances(name)[ip].attributes
        return marked and self.owner(name, ip) == key

    def is_foreign(self, name, ip, instance):
        """App Mesh's instance stops being so once the operator has had grounds to adopt it."""
        ours = instance.attributes.get(names.CLUSTER_KEY) == names.CLUSTER_UID
        return not ours and self._adoptable.get((name, ip)) is not instance

    def visible_for(self, name, ip, instance):
        """For how long reads have shown a foreign instance."""
        shown, since = self._visible_since.get((name, ip), (None, None))
        return self.now - since if shown is instance else 0.0

    def is_known(self, name, ip):
        """Whether the operator can tell whose an instance is. It cannot if it has since tried to
        remove it, or to give it to another pod or source: after an error, either may be so."""
        identity = _identity(self.cloud.instances(name)[ip].attributes)
        agree = all(each == identity for _, each in self._sent[name, ip])
        return agree and (name, ip) not in self.unseen

    def is_being_removed(self, name, ip):
        sent = self._sent[name, ip]
        return ip in self.cloud.services()[name].running and sent and not any(sent[-1][1])

    def may_have(self, name, ip):
        instance = self.cloud.instances(name).get(ip)
        present = instance is not None and not self.is_foreign(name, ip, instance)
        return present or (name, ip) in self.unseen

    def forget_view(self):
        self._heard = {}

    def hear(self, kind, body, gone):
        uid = body["metadata"]["uid"]
        record = None if gone else self._versions[body["metadata"]["resourceVersion"]]
        if self._heard.get(uid) != record:
            self._heard[uid] = record
            if self._term_began < math.inf:
                self._replace_view()

    def begin_term(self):
        self._term_began = self._disturbed = self.now
        self.unseen = set()
        for name, service in self.cloud.services().items():
            for ip in {*service.running, *service.instances, *service.visible}:
                instance = service.instances.get(ip)
                lagging = instance is not service.visible.get(ip)
                if ip in service.running or lagging or instance.reported:
                    self.unseen.add((name, ip))
        self._replace_view()

    def end_term(self):
        self.observe()
        self._term_began = math.inf

    def note_kube_fault(self):
        self._disturbed = self.now + _LONGEST_BACK_OFF

    def note_unseen(self, name, ip):
        self.unseen.add((name, ip))

    def note_sent(self, name, ip, attributes):
        """A deregistration has no attributes."""
        self._sent[name, ip].append((self.now, _identity(attributes)))

    def note_registered(self, entry):
        if entry.time > self._term_began:
            self.unseen.discard((entry.service, entry.instance))
            sent = self._sent[entry.service, entry.instance]
            sent[:] = [(time, identity) for time, identity in sent if time > entry.time]

    def observe(self):
        """Take in the present state of Cloud Map and of the view."""
        services = self.cloud.services()
        for name, service in services.items():
            self._observe_instances(name, service)
        if self._term_began == math.inf:
            return
        for source in self.view.sources:
            self._observe_move(source, services)
            self._observe_policy(source, services.get(source.service))
            self.protection.observe(source, recorded_by=self._has_had_time_to_record)
        self.protection.forget_departed(self.view)
        self._end_holds()

    def _has_had_time_to_record(self, since):
        return self.now - max(since, self._disturbed) > _TIME_TO_RECORD

    def _on_write(self, kind, body, gone):
        record = self._versions[body["metadata"]["resourceVersion"]] = self._reader.read(kind, body)
        if isinstance(record, Source):
            self.ever_named[str(record)].add(record.service)
            if record.retain:
                self.ever_retained.add(record.service)
            if kind == names.MESH_NODE:
                self.mesh_uids.add(record.uid)
            self.protection.note_written(record, crd_is_going=self._crd_is_going)
        if kind == names.CRD and body["metadata"]["name"] == names.OUR_CRD:
            self._crd_is_going = "deletionTimestamp" in body["metadata"]
            for key in list(self.ever_named) if self._crd_is_going else ():
                self.protection.note_possible(key)  # such as one that was deleted just before
        if kind == names.CONFIG_MAP and body["metadata"]["name"] == names.REQUESTS:
            for request in map(json.loads, body.get("data", {}).values()):
                if request["verb"] == "release" and "answer" not in request:
                    self.protection.note_release(request["source"])
        elif kind == names.CONFIG_MAP:
            self._read_records()

    def _read_records(self):
        self.recorded = set()
        for record in self.api.records():
            if "serviceName" in record:
                name = self.cloud.by_name(f"{record['namespaceName']}/{record['serviceName']}")
                self.recorded.add(name)
                for ip, (key, _) in record.get("adopted", {}).items():
                    self._adopted[name, ip] = self._adoptable.get((name, ip)), key

    def _replace_view(self):
        self.observe()
        before, self.view = self.view, View(filter(None, self._heard.values()))
        self._past_views.append((self.now, before))
        if before.most_nodes_lost and not self.view.most_nodes_lost:
            self._nodes_recovered = self.now
        was_ready = {pod.uid for pod in before.pods if before.state(pod) is State.REGISTRABLE}
        self.held = {
            pod.uid: self.held.get(pod.uid, self.now)
            for pod in self.view.pods
            if self.view.state(pod) is State.NODE_LOST
            and (pod.uid in was_ready or pod.uid in self.held)
        }
        for source in self.view.sources:
            for pod in self.view.members(source) if source.active else ():
                self.waiting_since.setdefault(pod.uid, self.now)
        self.observe()

    def _observe_instances(self, name, service):
        for ip, instance in service.instances.items():
            if instance.attributes.get(names.CLUSTER_KEY) == names.CLUSTER_UID:
                continue
            self.ever_shared.add(name)
            if self._adopter(name, ip, instance):
                self._adoptable[name, ip] = instance
            if service.visible.get(ip) is instance and not self.visible_for(name, ip, instance):
                self._visible_since[name, ip] = instance, self.now - 1e-9

    def _adopter(self, name, ip, instance):
        found = instance.attributes
        if names.CLUSTER_KEY in found:
            return None
        local = any(pod.is_named_in(found) for pod in self.view.pods_at(ip))
        for source in self.view.sources:
            marks = source.mesh_attributes
            named = marks and marks.items() <= found.items() and source.service == name
            if named and (local or self.flags.get("app_mesh_only_cluster")):
                return str(source)
        return None

    def _observe_move(self, source, services):
        name = source.service
        if source.frozen:
            return
        if not source.active:
            self.homes.pop(source.uid, None)
        elif all(self.may_have(name, pod.ip) for pod in self.view.members(source)):
            self.homes[source.uid] = {name} & services.keys() & self.recorded

    def _observe_policy(self, source, service):
        """Retain binds once the operator has had the time and the means to record it."""
        if service is None:
            return
        service_id = service.description["Id"]
        if not source.retain:
            self.retained[service_id].discard(str(source))
        if not (source.retain and source.active and source.service in self.recorded):
            self._retaining_since.pop(source.uid, None)
            return
        said_of, since = self._retaining_since.get(source.uid, (None, None))
        if said_of != service_id:
            self._retaining_since[source.uid] = service_id, self.now
        elif self._has_had_time_to_record(since):
            self.retained[service_id].add(str(source))

    def _end_holds(self):
        if self.view.most_nodes_lost:
            return
        for pod in self.view.pods:
            if (since := self.held.get(pod.uid)) is None:
                continue
            until = max(since, self._nodes_recovered) + NODE_LOSS_DELAY
            if self.view.nodes[pod.node].ready:
                until = since + _NODE_SKEW
            if self.now > until - 0.01:  # timers may fire a hair early
                del self.held[pod.uid]
