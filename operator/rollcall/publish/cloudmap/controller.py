"""The Cloud Map controller: one queue of services, and `reconcile`, which does all the sequencing.

A change in the catalog, the end of a call, or a deadline queues a service's key. `reconcile` then
takes in what has happened, plans, hands the plan to the executor and publishes statuses. It never
waits, and nothing else changes what is known of services.

A source is *bound* to a service from naming it until none of its instances is left there, and keeps
its finalizer for that long. A service has two *aliases*, with its namespace's name or ARN.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.catalog.triggers import Change
from rollcall.model.cloudmap import Target
from rollcall.model.pods import Pod
from rollcall.model.problems import count_of
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap import actions, bindings
from rollcall.publish.cloudmap.actions import Action, Event, InstanceAction
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.confirmations import Confirmations
from rollcall.publish.cloudmap.desired import DesiredService
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.cloudmap.inbox import Inbox, Interest
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.ownership import adoptable
from rollcall.publish.cloudmap.plan import Plan, plan
from rollcall.publish.cloudmap.record import ServiceRecord
from rollcall.publish.cloudmap.state import Binding, ServiceKey, ServiceState
from rollcall.publish.cloudmap.status import SourceStatus, status_of
from rollcall.publish.cloudmap.statuses import SourceStatuses
from rollcall.runtime.pacing import now as clock
from rollcall.runtime.queue import WorkQueue

log = logging.getLogger(__name__)

# Working out statuses reads every instance, so a large service's changes are taken in batches.
_PAUSE_PER_INSTANCE = 50e-6


class CloudMapController:
    def __init__(
        self,
        catalog: Catalog,
        config: ControllerConfig,
        executor: Executor,
        records: Iterable[ServiceRecord],
        store: StatusStore,
    ) -> None:
        self.services: dict[ServiceKey, ServiceState] = {}
        self.plans: dict[ServiceKey, tuple[DesiredService, Plan]] = {}
        """Each service's latest plan, with the desired state that it was made for."""
        self.statuses = SourceStatuses(catalog, config)
        self._catalog = catalog
        self._config = config
        self._executor = executor
        self._store = store
        self._queue = WorkQueue(
            "cloud-map-instances", self._work, workers=16, min_interval=self._pause_after
        )
        self._inbox = Inbox(catalog, config, self.statuses, self._queue)
        self._confirmations = Confirmations(store)
        settings = config.settings
        self._node_loss = NodeLoss(catalog, settings.node_loss_threshold, settings.node_loss_delay)
        executor.on_outcome = self._queue.add
        store.attach(self.statuses.condition)
        store.is_current = self.statuses.is_current
        store.gate_status = self.statuses.gate_status
        for record in records:
            self._inherit(record)

    async def run(self) -> None:
        self.start()
        with (
            self._inbox.subscribed(),
            self._catalog.entry_changed.subscribed(self._on_entry),
            self._catalog.pod_changed.subscribed(self._on_pod),
            self._catalog.node_changed.subscribed(self._on_node),
        ):
            async with asyncio.TaskGroup() as tasks:
                with self._executor.running_in(tasks):
                    await self._queue.run()

    def start(self) -> None:
        """Queue every service that has a source or a record."""
        self._node_loss.reassess(clock())
        self._inbox.note_existing_sources()
        for key, state in self.services.items():
            self._inbox.note(key).sources.update(state.bindings)
        for source, entry in self._catalog.entries.items():
            if bindings.requested_target(entry.source, self._config):
                self._confirmations.expect(source, Change())

    def reconcile(self, key: ServiceKey) -> float:
        """Bring one service a step closer to its sources. Returns the time until its next step.

        That is infinite if only a change, or the end of a call, can give it one.
        """
        now, changes = clock(), self._inbox.take(key)
        state = self.services.get(key) or self._add_service(key)
        desired, previous = self.plans.pop(key, (None, None))
        state.urgent |= changes.urgent

        # 1. Take in what has become of earlier calls.
        events = self._executor.take_events(key)
        for event in events:
            self._take_in(event, state, now)
            if _frees_quota(event):
                self._inbox.note_freed(key)
        changed = {e.action.instance_id for e in events if isinstance(e.action, InstanceAction)}
        changed.update(state.wake_for_quota(changes.freed, now) if changes.freed else ())
        plan_all = any(map(_can_affect_any_instance, events))

        # 2. Settle which sources are bound to the service, and in what role.
        for source in sorted(changes.sources):
            self._rebind(source, state, now)
        if state.namespace and state.namespace.arn != key.namespace:
            self._move_under_arn(state, now)
        if plan_all or changes.sources:
            self._claim_instances(state)
        sources = self._advance_bindings(state, now)

        # 3. Work out the desired instances: all of them, or those of the pods that have changed.
        if (
            changes.sources
            or changes.everything
            or not (desired and desired.is_for(sources, state))
        ):
            desired = DesiredService(sources, state, self._catalog, self._node_loss, now)
            plan_all = True
        else:
            changed |= desired.update(changes.pods, now)

        # 4. Plan, and start what is due. Calls that are no longer planned are cancelled if unsent.
        new_plan = plan(desired, state, now, None if plan_all else previous, changed)
        state.planned(new_plan.steps, emptying=new_plan.last_instance is not None, now=now)
        self._executor.sync(key, new_plan.due(now))
        self.plans[key] = desired, new_plan
        self._inbox.set_interests(key, _interests(desired, state, new_plan))

        # 5. Report. Conditions, finalizers and readiness gates are written from these statuses.
        self._publish(key, status_of(desired, state, new_plan, self._catalog, now))
        if state.is_unused and not self._executor.is_busy(key):
            self._remove_service(key)
        return new_plan.next_deadline(now) - now

    def _take_in(self, event: Event, state: ServiceState, now: float) -> None:
        known_problem = state.problem_of(event.action)
        match event:
            case actions.Sent(action, at):
                # It cannot be called back now. Its slot takes no other call until it ends.
                state.sent(action, at)
            case actions.Succeeded(action, result):
                # A write is trusted over any listing for a settle time, because reads lag.
                state.succeeded(action, result, now)
            case actions.Failed(action, error):
                # Nothing has changed. The call is made again, after a back-off, if still planned.
                state.failed(action, error, now)
            case actions.OutcomeUnknown(action, error):
                # The reply was lost, so the write may have landed, or may land later. The instance
                # becomes uncertain, and counts as both there and not there: after a back-off, the
                # plan registers it again if it is wanted, and deregisters it if not. Until one of
                # those writes is confirmed, its gate stays shut and its source is not Synced.
                #
                # The service also becomes unsettled for that source. The plan then asks
                # ListOperations until the operations that were running have ended, and lists the
                # service a settle time later. Only that listing lets the source be unbound, and so
                # lose its finalizer, or the record be dropped. A new leader starts out unsettled
                # in the same way, since it has had none of its predecessor's replies.
                state.outcome_unknown(action, error, now)
            case actions.PreconditionFailed(action, found):
                # Someone else has taken the ID since the last listing. Their instance is left.
                state.precondition_failed(action, found, now)
            case actions.Cancelled(action):
                state.cancelled(action, now)
        if (problem := state.problem_of(event.action)) and problem != known_problem:
            log.warning("%s: %s", _subject(event.action, state), problem.message)

    def _rebind(self, key: SourceKey, state: ServiceState, now: float) -> None:
        """Take in the creation, edit or deletion of a source. Only `_advance_bindings` unbinds."""
        source = self._catalog.entries[key].source if key in self._catalog.entries else None
        if bindings.is_unknown(key, source, self._config):
            return
        spec = source.cloud_map if source else None
        names_service = spec is not None and self._inbox.key_of(spec.target) == state.key
        binding = bindings.next_binding(
            state.bindings.get(key), source, self._config, names_service=names_service
        )
        if binding:
            state.bind(key, binding)
        if binding and names_service and spec and spec.app_mesh:
            allowed = self._config.allows(key, spec.target)
            state.take_over_from_app_mesh(key, now, may_own_service=allowed)

    def _move_under_arn(self, state: ServiceState, now: float) -> None:
        """File the sources that give the namespace's name with those that give its ARN.

        Every rule, such as Retain or the oldest source's TTL, then sees all of a service's sources.
        The state that they leave is removed at the end of this reconcile, if nothing is left in it.
        """
        assert state.namespace
        by_name = Target(state.namespace.name, state.key.service)
        key = Target(state.namespace.arn, state.key.service)
        other = self.services.get(key) or self._add_service(key)
        other.take_alias(by_name, state, now)
        self._inbox.set_alias(by_name, key)
        self._inbox.note(key, urgent=True).sources.update(other.bindings)
        for source in other.bindings:
            self.statuses.expect(source, key)

    def _claim_instances(self, state: ServiceState) -> None:
        """Adopt App Mesh's instances, and bind any source that an instance is marked with."""
        for each in bindings.bound_sources(state, self._catalog).values():
            if each.source and each.inherits:
                # A source that is forbidden, or has no Mesh, has only its pods to vouch for it.
                sweep = self._config.settings.app_mesh_only_cluster
                sweep = sweep and not self._config.error_of(each.source)
                pods = self._catalog.pods_in(each.key.namespace)
                found = dict(adoptable(each.source, state.foreign_instances(), pods, sweep=sweep))
                state.adopt(found)
                if found:
                    log.info("Adopted %s in %s.", count_of(len(found), "instance"), each.target)
        # A record can be lost, or lag. An instance's own mark is the last word on whose it is.
        for owner in sorted(state.owners() - state.bindings.keys()):
            if self._config.scope.covers(owner):
                aliases = sorted(state.aliases or {state.key})
                allowed = (each for each in aliases if self._config.allows(owner, each))
                state.bind(owner, Binding(next(allowed, aliases[0])))
                self._inbox.note(state.key).sources.add(owner)

    def _advance_bindings(self, state: ServiceState, now: float) -> dict[SourceKey, BoundSource]:
        """Start draining the sources whose new service is ready, and unbind the drained ones."""
        for key, binding in state.bindings.items():
            if self.statuses.is_confirmed_elsewhere(key, state.key):
                state.bind(key, binding._replace(draining=True))
        sources = bindings.bound_sources(state, self._catalog)
        for key in [key for key, each in sources.items() if bindings.may_unbind(each, state)]:
            state.unbind(key, now)
            del sources[key]
        return sources

    def _publish(self, key: ServiceKey, statuses: Mapping[SourceKey, SourceStatus]) -> None:
        for source in self.statuses.publish(key, statuses):
            self._store.changed.emit(source)
            status = statuses.get(source)
            if status and status.role is Role.ACTIVE and status.unconfirmed is not None:
                self._confirmations.check(self._catalog.entries[source], status.unconfirmed)
                if status.confirmed:  # so the services that it is leaving can be drained
                    for old in self.statuses.services_of(source) - {key}:
                        self._queue.add(old)

    def _inherit(self, record: ServiceRecord) -> None:
        key = Target(record.namespace_arn, record.target.service)
        (self.services.get(key) or self._add_service(key)).inherit(record, clock())
        self._inbox.set_alias(record.target, key)
        for source in record.sources:
            self.statuses.expect(source, key)

    def _add_service(self, key: ServiceKey) -> ServiceState:
        self.services[key] = ServiceState(key, self._config)
        return self.services[key]

    def _remove_service(self, key: ServiceKey) -> None:
        del self.services[key], self.plans[key]
        self._inbox.forget(key)

    async def _work(self, key: ServiceKey) -> bool:
        # A timer can fire a hair early, and must not then fire again without time passing.
        self._queue.add_after(key, max(self.reconcile(key), 0.001))
        return True

    def _pause_after(self, key: ServiceKey) -> float:
        return len(self.plans[key][0].instances) * _PAUSE_PER_INSTANCE if key in self.plans else 0

    def _on_entry(self, key: SourceKey) -> None:
        entry = self._catalog.entries.get(key)
        if entry and bindings.requested_target(entry.source, self._config):
            self._confirmations.expect(key, Change.heard_now())
        else:
            self._confirmations.forget(key)

    def _on_pod(self, pod: Pod) -> None:
        if pod.uid not in self._catalog.pods:
            self._node_loss.forget(pod.uid)

    def _on_node(self, _: str) -> None:
        if self._node_loss.reassess(clock()):
            for key in self.services:
                self._inbox.note(key).everything = True


def _subject(action: Action, state: ServiceState) -> str:
    service = str(state.service or state.key)
    return f"{action.instance_id} in {service}" if isinstance(action, InstanceAction) else service


def _can_affect_any_instance(event: Event) -> bool:
    return not isinstance(event.action, InstanceAction) or isinstance(
        event, actions.PreconditionFailed
    )


def _frees_quota(event: Event) -> bool:
    """Whether a deregistration has ended, or its retry has found the instance gone."""
    gone = isinstance(event, actions.Failed) and actions.code_of(event.error) == "InstanceNotFound"
    ended = gone or isinstance(event, actions.Succeeded)
    return ended and isinstance(event.action, actions.Deregister)


def _interests(desired: DesiredService, state: ServiceState, new_plan: Plan) -> set[Interest]:
    """What the service must be queued for, besides changes to its own sources and their pods."""
    interests = {Interest("pod", name) for name in desired.frozen_pods}
    if desired.specs and not (state.service or desired.family):
        interests.add(Interest("any IP"))
    if any(retry and retry.over_quota for retry in map(state.retry_of, new_plan.instance_steps)):
        interests.add(Interest("quota", state.key.namespace))
    return interests
