"""What is known of one Cloud Map service and of each of its instances, and how that changes.

There is no I/O here, and the time is an argument. Only the controller's `reconcile` calls the
methods that change anything.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from rollcall.clients.aws import AwsError
from rollcall.clients.directory import NamespaceLookup, ServiceLookup
from rollcall.model.aws import Attributes, Namespace, Service, account_of
from rollcall.model.cloudmap import Target
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.actions import Action, InstanceAction, Slot, Step, slot_of
from rollcall.publish.cloudmap.attributes import INITIAL_HEALTH, equivalent
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.ownership import Adoption, ObservedInstance, identify, is_our_creator
from rollcall.publish.cloudmap.record import DEPARTED, ServiceRecord
from rollcall.runtime.pacing import backoff, jittered

NEVER = -math.inf

HEALTH_DELAY = 45.0
"""A health report takes effect about 30 s later. This allows for more."""
_QUOTA_RETRY = 60.0
# Without permission to ask whether operations are still running, this many settle times must do.
_SETTLE_TIMES_UNCHECKED = 5

ServiceKey = Target
"""A service as a source names it until its namespace is resolved, and then by that one's ARN."""


class Binding(NamedTuple):
    """Ties a source to a service, from naming it until none of its instances is left there."""

    target: Target
    """The alias that the source uses, which is what tenancy rules and records go by."""
    uid: str = ""
    retain: bool = False
    draining: bool = False
    """The source has finished with this service. Only naming it again undoes that."""
    protect: bool | None = None
    """The source's last word on protection, which outlives it. None takes the default."""
    crd_checked: bool = False
    """The source has been deleted, and it is known whether that was with its CRD."""


class Retry(NamedTuple):
    action: Action
    failures: int
    due: float
    problem: Problem | None
    """None if the failure is expected to pass, and is not worth reporting."""
    code: str = ""
    """AWS's name for the error."""

    @property
    def is_lasting(self) -> bool:
        """Trying again will not help until someone changes something."""
        denied = self.problem is not None and self.problem.reason == "AccessDenied"
        return denied or self.code == "InvalidInput"

    @property
    def over_quota(self) -> bool:
        """Only a registration needs room, so no other call ever waits for it."""
        is_refused = self.problem is not None and self.problem.reason == "QuotaExceeded"
        return is_refused and isinstance(self.action, actions.Register)

    @property
    def awaits_room(self) -> bool:
        """It was refused for a quota, and nothing has suggested since that there is room."""
        return self.over_quota and self.due > NEVER


class HealthReport(NamedTuple):
    """What Cloud Map has been told of an instance's custom health, and does not show yet."""

    healthy: bool
    at: float
    certain: bool = True
    """False after a lost reply, or after registering again, which may or may not reset it."""


class OperationCheck(NamedTuple):
    """The wait for the operations that were running when it began."""

    began: float
    asked_at: float
    running: frozenset[str] | None
    finished_at: float


@dataclass(slots=True)
class InstanceState:
    observed: ObservedInstance | None = None
    """What the last listing showed, corrected by our own writes since."""
    written_at: float = NEVER
    """When a write last landed. For a settle time after it, listings may be out of date."""
    uncertain: ObservedInstance | None = None
    """What a write with an unknown outcome may have left. It counts as there and as not there."""
    uncertain_at: float = NEVER
    maybe_registered: bool = False
    """One of those writes was a registration, which reads may not show yet."""
    operation: InstanceAction | None = None
    """The call that has been sent and has not ended."""
    retry: Retry | None = None
    health: bool | None = None
    """As Cloud Map last showed it."""
    report: HealthReport | None = None
    replaced_at: float = NEVER
    """For a settle time after this, a health read may be of an earlier registration."""
    adoption: Adoption | None = None
    """Kept until a listing shows our real marks, since a lagging read may still lack them."""
    drifted: bool = False
    """Someone else has changed it, and that has yet to be put right."""

    @property
    def presumed(self) -> ObservedInstance | None:
        """What may be there: what an unconfirmed write would have left, or else what was seen."""
        return self.uncertain or self.observed

    @property
    def is_foreign(self) -> bool:
        return self.observed is not None and not self.observed.ours

    @property
    def expected_health(self) -> bool | None:
        return self.report.healthy if self.report else self.health

    def owners(self) -> Iterator[SourceKey]:
        """The sources whose instance this is, may be, or is about to be."""
        coming = None
        if isinstance(self.operation, actions.Register):
            coming = identify(self.operation.attributes, self.operation.precondition.installation)
        for each in (self.observed, self.uncertain, coming):
            if each and each.owner:
                yield each.owner

    def land(self, observed: ObservedInstance | None, now: float) -> None:
        """Take what the instance has just been made, or seen, to be."""
        self.observed, self.written_at, self.drifted = observed, now, False
        self.retry = self.health = self.report = None
        self.make_certain()

    def make_certain(self) -> None:
        self.uncertain, self.maybe_registered = None, False


_ABSENT = InstanceState()


@dataclass(slots=True)
class ServiceState:
    key: ServiceKey
    config: ControllerConfig
    urgent: bool = False
    """Something has changed, so listing this service goes before routine work."""

    # Its sources.
    bindings: dict[SourceKey, Binding] = field(default_factory=dict)
    retained: bool = False
    """A source that said Retain has left."""
    app_mesh_uids: set[str] = field(default_factory=set)
    idle_since: float = NEVER
    """When a source last left."""
    last_to_leave: SourceKey | None = None
    releasing: set[SourceKey] = field(default_factory=set)
    """Those whose protection is off until their displaced instances have gone."""

    # Its records, one for each alias.
    records: dict[Target, ServiceRecord] = field(default_factory=dict)
    """Those that are known to exist, as they were last confirmed."""
    unconfirmed_records: dict[Target, ServiceRecord | None] = field(default_factory=dict)
    """What a save or a drop that is under way, or has failed, may have stored."""

    # Finding it.
    namespace_arn: str = ""
    namespace: Namespace | None = None
    resolved_at: float = NEVER
    service_id: str = ""
    service: Service | None = None
    missing_at: float | None = None
    """When the service, or its namespace, was last seen not to exist."""
    visible_accounts: frozenset[str] | None = None
    """While its namespace cannot be found: the accounts whose namespaces can be."""
    maybe_created_at: float = NEVER
    """When a CreateService whose outcome we do not know could last have been sent."""
    lost: Retry | None = None
    """Cloud Map has denied that what we found exists, and it has not been listed since."""
    lost_at: float = NEVER

    # Its settings.
    ttl: int | None = None
    ttl_drifted: bool = False
    creator: str | None = None
    described_at: float = NEVER
    describe_due: float = math.inf

    # Its instances.
    instances: dict[str, InstanceState] = field(default_factory=dict)
    listed_at: float = NEVER
    """When the last complete listing began."""
    list_due: float = NEVER
    resynced_at: float = NEVER
    written_at: float = NEVER
    unsettled: dict[SourceKey | None, float] = field(default_factory=dict)
    """Since when an operation that we cannot follow may be running: for a source, or for any."""
    operation_check: OperationCheck | None = None
    reported_at: float = NEVER
    """When Cloud Map was last told of an instance's health."""
    reports_read_at: float = NEVER
    """When any health was last read. `health_read_at` counts only reads of every instance's."""
    health_read_at: float = NEVER
    health_first_read_at: float = math.inf
    health_problem: Problem | None = None
    emptying_since: float | None = None
    """Since when its last instance has waited for a successor."""

    # Calls that are not about one instance.
    sent_at: dict[Slot, float] = field(default_factory=dict)
    retries: dict[Slot, Retry] = field(default_factory=dict)

    @property
    def is_listed(self) -> bool:
        return self.listed_at > NEVER

    @property
    def is_out_of_sight(self) -> bool:
        """Its namespace seems to be missing, but these credentials may be another account's."""
        accounts = self.visible_accounts
        return accounts is not None and account_of(self.namespace_arn) not in accounts

    @property
    def has_record(self) -> bool:
        """Whether it may have one. With none, nothing was ever written to it."""
        return bool(self.records or self.unconfirmed_records)

    @property
    def is_unused(self) -> bool:
        return not (self.bindings or self.has_record or self.owners())

    @property
    def is_ours(self) -> bool:
        """Whether this cluster created it. False until that is known."""
        return self.is_our_creator(self.creator)

    @property
    def miss_counts_from(self) -> float:
        """An earlier lookup could miss a service whose creation we never heard the end of."""
        return self.maybe_created_at + self.config.settle_time

    @property
    def is_gone(self) -> bool:
        missed = self.missing_at is not None and self.missing_at >= self.miss_counts_from
        return missed and not self.is_out_of_sight

    @property
    def is_retained(self) -> bool:
        return self.retained or any(map(self._retains, self.bindings.values()))

    @property
    def aliases(self) -> set[Target]:
        """The names that are in use for it: with its namespace's name, its ARN, or both."""
        bound = (binding.target for binding in self.bindings.values())
        return {*bound, *self.records, *self.unconfirmed_records}

    def is_our_creator(self, creator: str | None) -> bool:
        return is_our_creator(creator or "", self.config.installation, self.app_mesh_uids)

    def is_settled_for(self, key: SourceKey) -> bool:
        return self.is_listed and self.unsettled.keys().isdisjoint({None, key})

    def is_recorded(self, key: SourceKey) -> bool:
        """Whether a new leader would find the source's binding as it is now."""
        binding = self.bindings[key]
        stored = self.records.get(binding.target)
        return all(
            record is not None
            and key in record.sources
            and (key in record.retained_by) == binding.retain
            and (key in record.draining) == binding.draining
            and record.protect.get(key) == binding.protect
            for record in (stored, self.unconfirmed_records.get(binding.target, stored))
        )

    def instance(self, instance_id: str) -> InstanceState:
        """What is known of an instance, which may be nothing. It is only for reading."""
        return self.instances.get(instance_id, _ABSENT)

    def owners(self) -> set[SourceKey]:
        return {owner for instance in self.instances.values() for owner in instance.owners()}

    def is_protected(self, binding: Binding) -> bool:
        default = self.config.settings.protect_by_default
        return default if binding.protect is None else binding.protect

    def foreign_instances(self) -> dict[str, Attributes]:
        found = ((i, instance.observed) for i, instance in self.instances.items())
        return {i: each.attributes for i, each in found if each and not each.ours}

    def retry_of(self, slot: Slot) -> Retry | None:
        if isinstance(slot, str):
            return self.instance(slot).retry
        return self.retries.get(slot)

    def problem_of(self, action: Action) -> Problem | None:
        retry = self.retry_of(slot_of(action))
        return retry.problem if retry else None

    # Sources and records.

    def inherit(self, record: ServiceRecord, now: float) -> None:
        """Take over from an earlier leader, whose calls may still be running."""
        self.records[record.target] = record
        self.namespace_arn = record.namespace_arn
        self.service_id = self.service_id or record.service_id
        for key, uid in record.sources.items():
            retain, draining = key in record.retained_by, key in record.draining
            protect = record.protect.get(key)
            self._merge_binding(key, Binding(record.target, uid, retain, draining, protect))
        self.retained |= bool(record.retained_by - record.sources.keys())
        self.app_mesh_uids |= record.app_mesh_uids
        for instance_id, adoption in record.adopted.items():
            self._instance(instance_id).adoption = adoption
        self.maybe_created_at = self.idle_since = now
        self.mark_unsettled(None, now)

    def record_for(self, target: Target) -> ServiceRecord:
        """What the record under one alias should say."""
        bound = {key: each for key, each in self.bindings.items() if each.target == target}
        retained_by = {key for key, binding in bound.items() if binding.retain}
        return ServiceRecord(
            target=target,
            namespace_arn=self.namespace_arn,
            service_id=self.service_id,
            sources={key: binding.uid for key, binding in bound.items()},
            draining=frozenset(key for key, binding in bound.items() if binding.draining),
            retained_by=frozenset(retained_by | {DEPARTED} if self.retained else retained_by),
            protect={key: each.protect for key, each in bound.items() if each.protect is not None},
            app_mesh_uids=frozenset(self.app_mesh_uids),
            adopted={
                instance_id: instance.adoption
                for instance_id, instance in self.instances.items()
                if instance.adoption and instance.written_at == NEVER
            },
        )

    def bind(self, key: SourceKey, binding: Binding) -> None:
        before = self.bindings.get(key)
        if before and before.uid not in ("", binding.uid):  # its predecessor has left
            self.retained |= before.retain
        if self.lost and binding.target not in self.aliases:  # the old alias may be to blame
            self.lost = None
        self.bindings[key] = binding

    def unbind(self, key: SourceKey, now: float) -> None:
        self.retained |= self._retains(self.bindings.pop(key))
        self.idle_since, self.last_to_leave = now, key

    def release(self, key: SourceKey) -> None:
        """Let go of what protection keeps. A source that has finished here loses it for good."""
        if binding := self.bindings.get(key):
            self.releasing.add(key)
            if binding.draining:
                self.retained |= self._retains(binding)
                self.bindings[key] = binding._replace(protect=False, crd_checked=True)

    def end_releases(self, has_displaced: Callable[[SourceKey], bool]) -> None:
        """Protect again the sources that have no displaced instances left."""
        if self.is_listed:
            self.releasing = set(filter(has_displaced, self.releasing))

    def resync(self, now: float) -> None:
        """Have everything read again now, and each failed call tried again."""
        self.list_due = self.describe_due = NEVER
        self.resynced_at = now
        self.retries = {
            slot: retry._replace(due=NEVER) if retry.due < math.inf else retry
            for slot, retry in self.retries.items()
        }
        for instance in self.instances.values():
            if instance.retry:
                instance.retry = instance.retry._replace(due=NEVER)

    def take_alias(self, target: Target, other: Self, now: float) -> None:
        """Take from another state the sources and the record that use this alias."""
        assert other.namespace
        self.namespace_arn = other.namespace.arn
        if self.namespace is None:
            self.namespace, self.resolved_at = other.namespace, now
            self.missing_at = self.visible_accounts = None
        other.namespace = None
        for key in [key for key, binding in other.bindings.items() if binding.target == target]:
            self._merge_binding(key, other.bindings.pop(key))
            if key in other.unsettled:
                self.mark_unsettled(key, now)
                self.list_due = NEVER
        if target in other.aliases:
            other.records.pop(target, None)
            other.unconfirmed_records.pop(target, None)
            self.unconfirmed_records[target] = None
        self.app_mesh_uids |= other.app_mesh_uids
        self.retained |= other.retained
        self.urgent = True

    def take_over_from_app_mesh(self, key: SourceKey, now: float, *, may_own_service: bool) -> None:
        """Its controller may have written until just now, and may have created the service."""
        self.mark_unsettled(key, now)
        self.list_due = NEVER
        if may_own_service:
            self.app_mesh_uids.add(self.bindings[key].uid)

    def adopt(self, adoptions: Mapping[str, Adoption]) -> None:
        for instance_id, adoption in adoptions.items():
            instance = self.instances[instance_id]
            assert instance.observed
            instance.adoption, instance.written_at = adoption, NEVER
            instance.observed = self._identify(instance, instance.observed.attributes)

    def mark_unsettled(self, owner: SourceKey | None, now: float) -> None:
        """Keep the owner bound, and the record stored, until unseen operations are surely over."""
        self.unsettled[owner] = now

    # What the executor reports.

    def sent(self, action: Action, at: float) -> None:
        if isinstance(action, InstanceAction):
            if self._is_current(action):
                self._instance(action.instance_id).operation = action
            return
        self.sent_at[slot_of(action)] = at
        match action:
            case actions.SaveRecord(target, record) if target in self.aliases:
                self.unconfirmed_records[target] = record
            case actions.DropRecord(target) if target in self.aliases:
                self.records.pop(target, None)
                self.unconfirmed_records[target] = None
            case actions.ListInstances() if self._is_current(action):
                self.list_due = math.inf

    def succeeded(self, action: Action, result: Any, now: float) -> None:
        began = self._end(action, now)
        if not self._is_current(action):
            return
        if isinstance(action, InstanceAction):
            self._instance_written(action, now)
        elif isinstance(action, actions.Lookup):
            self._looked_up(action, result, now)
        elif isinstance(action, actions.ReadCrd):
            self._crd_read(action.sources, is_going=result)
        else:
            self.retries.pop(slot_of(action), None)
            self._service_call_succeeded(action, result, began, now)

    def failed(self, action: Action, error: RollcallError, now: float) -> None:
        began = self._end(action, now)
        if not self._is_current(action):
            return
        code, problem = actions.code_of(error), error.problem
        match action, code:
            case actions.ReadHealth(_, only), _:
                # A new service or instance has no status for a while.
                not_yet = code in ("InstanceNotFound", "ServiceNotFound")
                self._health_read(only, None, began, None if not_yet else problem)
            case actions.SetHealth(), "InstanceNotFound" | "ServiceNotFound":
                # Most likely "not yet". If it is "gone", a listing will show that.
                self.list_due = min(self.list_due, now + self.config.settle_time)
                self._retry(action, None, now)
            case actions.FindServiceById(), _:
                self._give_up(action)
            case actions.DeleteService(), "ServiceNotFound":
                self._deleted(now)
            case (_, "ServiceNotFound") | (actions.CreateService(), "NamespaceNotFound"):
                self._lose_service(action, problem, now)
            case actions.Deregister() as deregister, "InstanceNotFound":
                self._not_found(deregister, now)
            case actions.CreateService(), _:
                self._not_created(action, error, now)
            case _:
                self._retry_after(action, code, problem, now)

    def outcome_unknown(self, action: Action, error: RollcallError, now: float) -> None:
        self._end(action, now)
        if not self._is_current(action):
            return
        match action:
            case actions.SetHealth(_, instance_id, _, healthy):
                self._report(instance_id, HealthReport(healthy, now, certain=False))
            case InstanceAction():
                self._mark_uncertain(action, now)
            case actions.CreateService():
                self.maybe_created_at = now
            case actions.UpdateTtl():
                self.describe_due = now + self.config.settle_time
            case actions.DeleteService():
                self._lose_service(action, error.problem, now)
                return
        self._retry_after(action, actions.code_of(error), error.problem, now)

    def precondition_failed(self, action: InstanceAction, found: Attributes, now: float) -> None:
        self._end(action, now)
        if self._is_current(action):
            instance = self._instance(action.instance_id)
            instance.land(self._identify(instance, found), now)

    def cancelled(self, action: Action, now: float) -> None:
        self._end(action, now)

    # After and between plans.

    def wake_for_quota(self, ids: Iterable[str]) -> None:
        """Have these refused registrations tried again at once."""
        for instance in map(self.instance, ids):
            if instance.retry and instance.retry.over_quota:
                instance.retry = instance.retry._replace(due=NEVER)

    def planned(
        self, steps: Mapping[Slot, Step], ids: Iterable[str], *, emptying: bool, now: float
    ) -> None:
        """Forget what the latest plan has no use for, of the service and of these instances."""

        def is_planned(retry: Retry) -> bool:
            step = steps.get(slot_of(retry.action))
            return step is not None and step.action == retry.action

        self.retries = {slot: retry for slot, retry in self.retries.items() if is_planned(retry)}
        oldest_read = self.sent_at.get(actions.ListInstances, now)
        for instance_id in (each for each in ids if each in self.instances):
            instance = self.instances[instance_id]
            if instance.retry and not is_planned(instance.retry):
                instance.retry = None
            instance.drifted &= instance_id in steps
            if instance.observed or instance.uncertain or instance.adoption:
                continue
            if not (instance.operation or instance.retry or self._is_fresh(instance, oldest_read)):
                del self.instances[instance_id]
        if not emptying:
            self.emptying_since = None
        elif self.emptying_since is None:
            self.emptying_since = now
        if self.is_listed and not self.unsettled:
            self.urgent = False

    # The rest is private.

    def _retains(self, binding: Binding) -> bool:
        """A protected source's service is never deleted, like that of one which says Retain."""
        return binding.retain or (self.is_protected(binding) and self.service is not None)

    def _merge_binding(self, key: SourceKey, binding: Binding) -> None:
        """A source that has changed from one alias to the other can be bound under both."""
        known = self.bindings.get(key, binding)
        self.bindings[key] = known._replace(
            retain=known.retain or binding.retain,
            draining=known.draining and binding.draining,
            protect=max(known.protect, binding.protect, key=[None, False, True].index),
        )

    def _instance(self, instance_id: str) -> InstanceState:
        if instance_id not in self.instances:
            self.instances[instance_id] = InstanceState()
        return self.instances[instance_id]

    def _identify(self, instance: InstanceState, attributes: Attributes) -> ObservedInstance:
        return identify(attributes, self.config.installation, instance.adoption)

    def _is_fresh(self, instance: InstanceState, read_at: float) -> bool:
        """Whether a read that began then may not show the last write to the instance."""
        return read_at < instance.written_at + self.config.settle_time

    def _is_current(self, action: Action) -> bool:
        """False for a call about a service that has gone since, or a record that has moved."""
        if isinstance(action, actions.ServiceAction):
            return action.service == self.service
        if isinstance(action, actions.RecordWrite):
            return action.target in self.unconfirmed_records
        return isinstance(action, actions.ReadCrd) or self.service is None

    def _end(self, action: Action, now: float) -> float:
        """Free the action's slot, and return when it was sent."""
        if isinstance(action, InstanceAction) and action.instance_id in self.instances:
            self.instances[action.instance_id].operation = None
        return self.sent_at.pop(slot_of(action), now)

    def _retry(self, action: Action, problem: Problem | None, now: float, code: str = "") -> None:
        slot = slot_of(action)
        before = self.retry_of(slot)
        failures = before.failures + 1 if before and before.action == action else 1
        due = now + backoff(failures, limit=_retry_limit(action))
        retry = Retry(action, failures, due, problem, code)
        if not isinstance(slot, str):
            self.retries[slot] = retry
        elif retry.over_quota:
            self._instance(slot).retry = retry._replace(due=now + jittered(_QUOTA_RETRY))
        else:
            self._instance(slot).retry = retry

    def _retry_after(self, action: Action, code: str, problem: Problem, now: float) -> None:
        self._retry(action, None if code == "DuplicateRequest" else problem, now, code)
        if isinstance(action, actions.ListInstances):
            self.list_due = NEVER
        elif isinstance(action, actions.DeleteService) and code == "ResourceInUse":
            self.written_at = now  # by someone else, so it must be listed again

    def _give_up(self, action: Action) -> None:
        self.retries[slot_of(action)] = Retry(action, 1, math.inf, None)

    def _not_created(self, action: Action, error: RollcallError, now: float) -> None:
        before, raced = self.retry_of(slot_of(action)), False
        if isinstance(error, AwsError) and error.code == "ServiceAlreadyExists":
            # Another cluster, or our own call whose reply was lost, usually got there first.
            raced = before is None or before.failures < 3
            self.service_id = error.reply.get("ServiceId", "") if raced else ""
        # Until a lookup has missed the service, it may not need creating at all.
        self._retry(action, None if raced or self.missing_at is None else error.problem, now)

    def _service_call_succeeded(
        self, action: Action, result: Any, began: float, now: float
    ) -> None:
        match action:
            case actions.SaveRecord(target, record):
                self.records[target] = record
                del self.unconfirmed_records[target]
            case actions.DropRecord(target):
                del self.unconfirmed_records[target]
            case actions.CreateService():
                self._found(result, now)
                self.unsettled.clear()  # no operation can be running in a new service
            case actions.DeleteService():
                self._deleted(now)
            case actions.Describe():
                self._described(action, result, began, now)
            case actions.UpdateTtl(_, ttl):
                self.ttl, self.ttl_drifted = ttl, False
            case actions.ListInstances():
                self._listed(result, began, now)
            case actions.ListOperations():
                self._operations_listed(result, began, now)
            case actions.ReadHealth(_, only):
                self._health_read(only, result, began, None)

    def _crd_read(self, sources: Set[SourceKey], *, is_going: bool) -> None:
        for key in sources & self.bindings.keys():
            binding = self.bindings[key]
            if binding.draining and not binding.crd_checked:
                protect = True if is_going else binding.protect
                self.bindings[key] = binding._replace(protect=protect, crd_checked=True)

    def _looked_up(self, action: actions.Lookup, result: Any, now: float) -> None:
        match action, result:
            case actions.Resolve() as resolve, _:
                self._resolved(resolve, result, now)
            case actions.FindService(), ServiceLookup(_, listed_at) if listed_at < self.lost_at:
                pass
            case actions.FindService(), ServiceLookup(None, listed_at):
                self.missing_at, self.service_id = listed_at, ""
                if self.lost and isinstance(self.lost.action, actions.ServiceAction):
                    self.retained = False  # the service that was retained has been deleted
                self._retry(action, None, now)
            case actions.FindService(), ServiceLookup(Service() as service):
                self._found(service, now)
            case actions.FindServiceById(), Service(name=self.key.service) as service:
                self._found(service, now)
            case actions.FindServiceById(), _:  # such as one whose name differs only in case
                self._give_up(action)

    def _resolved(self, action: actions.Resolve, found: NamespaceLookup, now: float) -> None:
        namespace, region, accounts = found
        out_of_sight = action.same_account and account_of(self.namespace_arn) not in accounts
        if namespace is None or out_of_sight:
            self.namespace, self.visible_accounts = None, accounts
            self.missing_at, self.maybe_created_at = now, NEVER
            problem = _no_namespace(action.name, region)
            if out_of_sight:
                problem = _out_of_sight(Target(action.name, self.key.service), self.namespace_arn)
            self._retry(action, problem, now)
            return
        if self.namespace is None:
            self.missing_at = self.visible_accounts = None
        self.namespace, self.resolved_at = namespace, now
        self.namespace_arn = self.namespace_arn or namespace.arn
        self.retries.pop(slot_of(action), None)

    def _found(self, service: Service, now: float) -> None:
        self.service, self.service_id = service, service.arn.rpartition("/")[2]
        self.ttl, self.creator = service.ttl, service.creator
        self.missing_at, self.maybe_created_at = None, NEVER
        self.describe_due = now + jittered(self.config.settings.cloud_map_resync)

    def _described(
        self, action: actions.Describe, found: Service, began: float, now: float
    ) -> None:
        if not found.takes_same_instances(action.service):
            changed = Problem("CloudMapError", f"The records or health check of {found} changed.")
            self._lose_service(action, changed, now)
            return
        self.ttl_drifted = found.ttl != self.ttl
        self.ttl, self.creator, self.described_at = found.ttl, found.creator, began
        self.describe_due = now + jittered(self.config.settings.cloud_map_resync)

    def _forget_service(self, now: float) -> None:
        self.service, self.service_id, self.lost_at = None, "", now
        self.ttl = self.creator = self.operation_check = self.health_problem = None
        self.listed_at = self.list_due = self.described_at = self.health_read_at = NEVER
        self.instances.clear()

    def _deleted(self, now: float) -> None:
        self._forget_service(now)
        self.missing_at = now

    def _lose_service(self, action: Action, problem: Problem, now: float) -> None:
        """Start again from finding the namespace. Only the first time is that done at once."""
        self._forget_service(now)
        self.namespace = self.missing_at = None
        self.urgent = True
        self.mark_unsettled(None, now)
        if self.lost is None:
            self.lost = Retry(action, 1, NEVER, None)
        else:
            failures = self.lost.failures + 1
            self.lost = Retry(action, failures, now + backoff(failures, limit=15.0), problem)

    def _listed(self, listed: Mapping[str, Attributes], began: float, now: float) -> None:
        check, settled_before = self.operation_check, NEVER
        if check and began >= check.finished_at + self.config.settle_time:
            settled_before, self.operation_check = check.began, None
            self.unsettled = {
                k: since for k, since in self.unsettled.items() if since > check.began
            }
        for instance_id in [*self.instances, *(i for i in listed if i not in self.instances)]:
            instance = self._instance(instance_id)
            # Our own write is better evidence than a listing that may lag behind it.
            if not self._is_fresh(instance, began):
                self._observe(instance, listed.get(instance_id))
            if instance.is_foreign or instance.uncertain_at <= settled_before:
                instance.make_certain()
        self.listed_at, self.lost = began, None
        self.list_due = min(self.list_due, now + jittered(self.config.settings.cloud_map_resync))

    def _observe(self, instance: InstanceState, attributes: Attributes | None) -> None:
        expected = instance.observed
        instance.observed = None if attributes is None else self._identify(instance, attributes)
        # An operation that is running, or that we cannot follow, may be the cause of a difference.
        if self.is_listed and not (self.unsettled or instance.operation or instance.uncertain):
            instance.drifted |= _differ(expected, instance.observed)
        if instance.observed is None:
            instance.health = instance.report = None
        if instance.observed and instance.observed.adopted:
            instance.written_at = NEVER
        else:
            instance.adoption = None

    def _operations_listed(self, running: Set[str] | None, began: float, now: float) -> None:
        """Take in the operations that are running, which are None if we may not ask."""
        check = self.operation_check or OperationCheck(began, now, None, math.inf)
        if running is None:
            finished = now - check.began >= self.config.settle_time * _SETTLE_TIMES_UNCHECKED
        else:
            # Only those seen the first time count, or a busy service would never settle.
            still = frozenset(running) if check.running is None else check.running & running
            check, finished = check._replace(running=still), not still
        self.operation_check = check._replace(
            asked_at=now, finished_at=now if finished else math.inf
        )

    def _report(self, instance_id: str, report: HealthReport) -> None:
        instance = self._instance(instance_id)
        instance.report, instance.drifted, self.reported_at = report, False, report.at

    def _health_read(
        self,
        only: Set[str] | None,
        shown: Mapping[str, bool] | None,
        began: float,
        problem: Problem | None,
    ) -> None:
        self.reports_read_at, self.health_problem = began, problem
        if only is None:
            self.health_read_at = began
            self.health_first_read_at = min(self.health_first_read_at, began)
        if shown is None:
            return
        for instance_id in self.instances if only is None else self.instances.keys() & only:
            instance = self.instances[instance_id]
            before, instance.health = instance.health, shown.get(instance_id)
            if not (instance.report or instance.operation or self.unsettled):
                instance.drifted |= {before, instance.health} == {True, False}
            lagging = began < instance.replaced_at + self.config.settle_time
            if (report := instance.report) and report.at <= began and not lagging:
                in_effect = report.certain and instance.health == report.healthy
                # A report that has had no effect for too long is forgotten, and so is sent again.
                if in_effect or began - report.at >= 2 * HEALTH_DELAY:
                    instance.report = None

    def _instance_written(self, action: InstanceAction, now: float) -> None:
        instance = self._instance(action.instance_id)
        match action:
            case actions.SetHealth(healthy=healthy):
                self._report(action.instance_id, HealthReport(healthy, now))
                instance.retry = None
            case actions.Register(attributes=attributes):
                is_new = not (instance.observed or instance.uncertain)
                if not is_new or self._is_fresh(instance, now):
                    instance.replaced_at = now
                instance.land(self._identify(instance, attributes), now)
                if action.service.custom_health:
                    healthy = attributes[INITIAL_HEALTH] == "HEALTHY"
                    self._report(action.instance_id, HealthReport(healthy, now, certain=is_new))
                self.written_at = now
            case actions.Deregister():
                instance.land(None, now)
                self.written_at = now

    def _not_found(self, action: actions.Deregister, now: float) -> None:
        """Just after a registration, this means "not yet". Later it most likely means "gone"."""
        instance = self._instance(action.instance_id)
        if self._is_fresh(instance, now) or instance.maybe_registered:
            self._retry(action, None, now)
        else:
            self._mark_uncertain(action, now)
            instance.land(None, now)

    def _mark_uncertain(self, action: InstanceAction, now: float) -> None:
        instance = self._instance(action.instance_id)
        possible = [instance.presumed]
        if isinstance(action, actions.Register):
            possible.append(self._identify(instance, action.attributes))
            instance.maybe_registered = True
        for each in filter(None, possible):
            instance.uncertain, instance.uncertain_at = each, now
            self.mark_unsettled(each.owner, now)


def _differ(expected: ObservedInstance | None, found: ObservedInstance | None) -> bool:
    """Whether an instance of ours has been added, removed or edited."""
    ours, theirs = (each.attributes if each and each.ours else {} for each in (expected, found))
    return not equivalent(ours, theirs)


def _retry_limit(action: Action) -> float:
    if isinstance(action, actions.UpdateTtl):  # which App Mesh's IAM policy denies for good
        return 60.0
    return 30.0 if isinstance(action, InstanceAction) else 15.0


def _out_of_sight(target: Target, arn: str) -> Problem:
    return Problem(
        "NamespaceNotFound",
        f"Leaving the record of {target} alone: these AWS credentials see nothing in the account "
        f"of {arn}.",
    )


def _no_namespace(name: str, region: str) -> Problem:
    return Problem(
        "NamespaceNotFound",
        f"There is no Cloud Map namespace {name} in {region}, and Rollcall never creates one. "
        f"Correct the name, or create it: aws servicediscovery create-http-namespace --name {name}",
    )
