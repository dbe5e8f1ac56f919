"""One Cloud Map service's state and a catalog, for tests of the pure parts. Time is a number."""

from rollcall.catalog.store import Catalog
from rollcall.clients.aws import AwsError
from rollcall.clients.directory import NamespaceLookup, ServiceLookup
from rollcall.clients.installation import Installation
from rollcall.model.aws import Namespace, Service
from rollcall.model.cloudmap import Target
from rollcall.model.kinds import kind_of
from rollcall.publish.cloudmap import actions, bindings
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.desired import DesiredService
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.progress import Progress
from rollcall.publish.cloudmap.schedule import Schedule
from rollcall.publish.cloudmap.state import ServiceState
from rollcall.publish.cloudmap.status import Report, status_of
from rollcall.publish.cloudmap.statuses import SourceStatuses
from rollcall.runtime.settings import Settings
from tests.harness import records

HERE = Installation("cluster-uid", "prod", "rollcall-system")
ACCOUNT = "arn:aws:servicediscovery:us-east-1:123456789012"
NAMESPACE = Namespace("ns-1", f"{ACCOUNT}:namespace/ns-1", "shop.internal", has_dns=True)
TARGET = Target(NAMESPACE.name, "web")
OUR_CREATOR = "rollcall-cluster-uid-0123"
SERVICE = Service("srv-1", f"{ACCOUNT}:service/srv-1", "web", frozenset(), custom_health=False)
CUSTOM = SERVICE._replace(custom_health=True)
IP = "10.0.0.1"
SETTLE = Settings().cloud_map_settle_time


def registered(pod="web-0", ip=IP, source="web", namespace="shop", **changes):
    """The attributes that Rollcall gives a pod from `records.pod`."""
    return {
        "AWS_INSTANCE_IPV4": ip,
        "AWS_INSTANCE_PORT": "8080",
        "AWS_INIT_HEALTH_STATUS": "HEALTHY",
        "AVAILABILITY_ZONE": "zone-a",
        "k8s.io/pod": pod,
        "k8s.io/namespace": namespace,
        "rollcall.dev/cluster-uid": HERE.cluster_uid,
        "rollcall.dev/owner": f"prod/virtualnode/{namespace}/{source}",
        **changes,
    }


def aws_error(code):
    return AwsError("Call", code, "as the test says")


class Bench:
    def __init__(self, **flags):
        settings = Settings.read(flags)
        self.now = 100.0
        self.catalog = Catalog(settings.scope)
        self.catalog.put_node(records.node())
        self.config = ControllerConfig(settings, HERE, settings.scope)
        self.state = ServiceState(Target(NAMESPACE.arn, "web"), self.config)
        self.node_loss = NodeLoss(self.catalog, 0.55, delay=12)

    def source(self, name="web", cloud_map=None, **options):
        source, stored = records.virtual_node(name, cloud_map, **options)
        self.catalog.put_source(source, stored)
        self._rebind(source.key)
        return source.key

    def delete_source(self, key):
        """Its CRD turns out to be in place."""
        self.catalog.drop_source(self.catalog.entries[key].source.uid)
        self._rebind(key)
        self.succeed(actions.ReadCrd(kind_of(key).crd_name, frozenset({key})), False)

    def pod(self, *arguments, **options):
        self.catalog.put_pod(records.pod(*arguments, **options))

    def lost_pod(self, name="web-0", **options):
        """A pod as the node controller leaves it."""
        conditions = [records.condition("Ready", False), records.condition("ContainersReady", True)]
        self.catalog.put_node(records.node("lost", ready=False))
        self.pod(name, node="lost", conditions=conditions, **options)

    def resolve(self):
        found = NamespaceLookup(NAMESPACE, "us-east-1", frozenset({ACCOUNT}))
        self.succeed(actions.Resolve(NAMESPACE.name, "", same_account=False, since=0), found)

    def find(self, service=SERVICE):
        self.resolve()
        self.succeed(actions.FindService(NAMESPACE, "web", 0), ServiceLookup(service, self.now))

    def open(self, instances=None, service=SERVICE, health=None):
        """Find the service, record it and list it."""
        self.find(service)
        self.save_record()
        self.list(instances or {})
        if service.custom_health:
            self.succeed(actions.ReadHealth(service), health or {})
        return self

    def save_record(self):
        self.succeed(self.plan().steps[TARGET].action)

    def list(self, instances):
        self.succeed(actions.ListInstances(self.state.service), instances)

    def succeed(self, action, result=None):
        self.state.sent(action, self.now)
        self.state.succeeded(action, result, self.now)

    def fail(self, action, code):
        self.state.sent(action, self.now)
        self.state.failed(action, aws_error(code), self.now)

    def lose_reply(self, action):
        self.state.sent(action, self.now)
        self.state.outcome_unknown(action, aws_error("NoReply"), self.now)

    def sources(self):
        return bindings.bound_sources(self.state, self.catalog)

    def finished(self):
        return [each.key for each in bindings.finished(self.sources().values(), self.state)]

    def desired(self):
        return DesiredService(self.sources(), self.state, self.catalog, self.node_loss, self.now)

    def plan(self, desired=None):
        desired, schedule = desired or self.desired(), Schedule()
        ids = {*desired.instances, *self.state.instances}
        schedule.update(ids, desired, self.state, self.now)
        self.state.planned(schedule.steps, ids, emptying=bool(schedule.last_instance), now=self.now)
        return schedule

    def action(self, slot=IP):
        step = self.plan().steps.get(slot)
        return step and step.action

    def due(self):
        """The names of the actions that are due."""
        schedule = self.plan()
        due = schedule.due(schedule.steps, self.now)
        return sorted(type(step.action).__name__ for step in due.values())

    def statuses(self):
        """What a full pass would publish."""
        desired, progress = self.desired(), Progress()
        schedule, ids = self.plan(desired), {*desired.instances, *self.state.instances}
        instances = progress.update(ids, desired, self.state, schedule, self.now)
        sources = status_of(desired.sources, desired, self.state, progress, {}, self.catalog)
        statuses = SourceStatuses(self.catalog, self.config)
        statuses.publish(self.state.key, Report(sources, instances, complete=True))
        return statuses

    def _rebind(self, key):
        entry = self.catalog.entries.get(key)
        source = entry and entry.source
        names = bool(source and source.cloud_map and source.cloud_map.target == TARGET)
        before = self.state.bindings.get(key)
        if binding := bindings.next_binding(before, source, self.config, names_service=names):
            self.state.bind(key, binding)
