"""The Cloud Map controller: one queue of services, and `reconcile`, which does all the sequencing.

A change in the catalog, the end of a call, or a deadline queues a service's key. `reconcile` then
takes in what has happened, plans, hands the plan to the executor and publishes statuses. It never
waits, and nothing else changes what is known of services. After a change to a pod, or a call about
an instance, it looks only at the instances concerned. After anything else it makes a *full pass*.

A source is *bound* to a service from naming it until none of its instances is left there, and keeps
its finalizer for that long. A service has two *aliases*, with its namespace's name or ARN.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from rollcall.catalog.status import StatusStore
from rollcall.catalog.store import Catalog
from rollcall.catalog.triggers import Change
from rollcall.model.cloudmap import Target
from rollcall.model.pods import Pod
from rollcall.model.problems import count_of, some_of
from rollcall.model.requests import Answer
from rollcall.model.sources import SourceKey, name_of
from rollcall.publish.cloudmap import actions, bindings, causes
from rollcall.publish.cloudmap.actions import Action, Event, InstanceAction
from rollcall.publish.cloudmap.bindings import BoundSource, Role
from rollcall.publish.cloudmap.config import ControllerConfig
from rollcall.publish.cloudmap.confirmations import Confirmations
from rollcall.publish.cloudmap.desired import DesiredService, replaceable
from rollcall.publish.cloudmap.executor import Executor
from rollcall.publish.cloudmap.inbox import Changes, Inbox, Interest
from rollcall.publish.cloudmap.nodeloss import NodeLoss
from rollcall.publish.cloudmap.ownership import Adoption, adoptable, unowned
from rollcall.publish.cloudmap.progress import Progress
from rollcall.publish.cloudmap.record import ServiceRecord
from rollcall.publish.cloudmap.schedule import Schedule
from rollcall.publish.cloudmap.state import Binding, ServiceKey, ServiceState
from rollcall.publish.cloudmap.status import Report, status_of
from rollcall.publish.cloudmap.statuses import SourceStatuses
from rollcall.runtime.pacing import now as clock
from rollcall.runtime.queue import WorkQueue

log = logging.getLogger(__name__)

# A service rests after a full pass, so that a large one whose sources keep changing cannot take up
# the event loop.
_PAUSE_PER_INSTANCE = 50e-6


class ServiceView(NamedTuple):
    """What has been worked out from the catalog and a service's state, since its last full pass."""

    desired: DesiredService
    schedule: Schedule
    progress: Progress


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
        self.views: dict[ServiceKey, ServiceView] = {}
        self.statuses = SourceStatuses(catalog, config)
        self._catalog = catalog
        self._config = config
        self._executor = executor
        self._written = store.written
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
        self.statuses.changed.subscribe(store.changed.emit)
        for record in records:
            self._inherit(record)

    async def run(self) -> None:
        self.start()
        with self.subscribed():
            async with asyncio.TaskGroup() as tasks:
                with self._executor.running_in(tasks):
                    await self._queue.run()

    @contextlib.contextmanager
    def subscribed(self) -> Iterator[None]:
        with (
            self._inbox.subscribed(),
            self._catalog.redefined.subscribed(self._on_source),
            self._catalog.member_changed.subscribed(self._on_member),
            self._catalog.pod_changed.subscribed(self._on_pod),
            self._catalog.node_changed.subscribed(self._on_node),
        ):
            yield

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
        now, state = clock(), self.services.get(key) or self._add_service(key)
        view = self.views.pop(key, None)  # so that a full pass follows an exception

        # 1. Take in what has become of earlier calls, and what else has happened.
        events = self._executor.take_events(key)
        for event in events:
            self._take_in(event, state, now)
            if _frees_quota(event):
                self._inbox.note_freed(key)
        changes = self._inbox.take(key)
        state.urgent |= changes.urgent
        if changes.resync:
            state.resync(now)
        changed = {instance_id for event in events for instance_id in _instance_ids(event)}
        if view and (woken := view.schedule.next_for_quota(changes.freed, events, now)):
            state.wake_for_quota(woken)
            changed.update(woken)

        # 2. For a full pass, settle which sources are bound to the service, and in what role.
        full = False
        if view is None or _needs_full_pass(view, changes, events, state):
            self._settle_bindings(changes, state, now)
            view, full = self._new_view(view, changes, state, now), True
        desired, schedule, progress = view

        # 3. Work out the desired instances of the pods that have changed.
        changed |= desired.update(changes.pods, now)
        changed |= schedule.displacements.instances_of(changes.followed)
        if full:
            changed.update(desired.instances, state.instances)

        # 4. Plan, and start what is due. Calls that are no longer planned are cancelled if unsent.
        slots = schedule.update(changed, desired, state, now)
        ids = [slot for slot in slots if isinstance(slot, str)]
        due = {
            slot: causes.with_cause(step, desired, state, self._catalog)
            for slot, step in schedule.due(slots, now).items()
        }
        self._executor.sync(key, due, only=None if full else slots)
        protected = schedule.displacements.protected
        state.planned(schedule.steps, ids, emptying=bool(schedule.last_instance), now=now)
        state.end_releases(schedule.displacements.has_any)
        self._listen_for(schedule, ids, key)

        # 5. Report. Conditions, finalizers and readiness gates are written from these statuses.
        instances = progress.update(ids, desired, state, schedule, now)
        sources = desired.sources if full else {*instances, *changes.revised, *protected}
        statuses = status_of(sources, desired, state, progress, protected, self._catalog)
        self._publish(key, Report(statuses, instances, complete=full))
        self.views[key] = view
        if state.is_unused and not self._executor.is_busy(key):
            self._remove_service(key)
        return schedule.next_deadline(now) - now

    def release(self, source: SourceKey) -> Answer:
        """Have the source's services let go of what protection keeps."""
        if not (services := self.statuses.services_of(source)):
            return _not_bound(source)
        for key in services:
            changes = self._inbox.note(key, urgent=True)
            changes.released.add(source)
            changes.everything = True
        kept = [
            f"{count_of(each.protected, 'instance')} in {each.target}"
            for each in self.statuses.protected(source)
        ]
        if kept:
            return Answer(True, f"Releasing {some_of(kept)}.")
        if all(self.services[key].is_listed for key in services if key in self.services):
            return Answer(True, "Protection keeps no instance for it.")
        return Answer(True, "Whatever protection keeps will go once Cloud Map has been read.")

    def resync(self, source: SourceKey) -> Answer:
        if not (services := self.statuses.services_of(source)):
            return _not_bound(source)
        for key in services:
            changes = self._inbox.note(key, urgent=True)
            changes.resync = changes.everything = True
        names = some_of(self.statuses.names_of_services(source))
        return Answer(True, f"Listing {names} again. A repair will be a DriftRepaired Event.")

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
        if entry := causes.audit_entry(event):
            self._written.emit(entry)
        if (problem := state.problem_of(event.action)) and problem != known_problem:
            log.warning("%s: %s", _subject(event.action, state), problem.message)

    def _settle_bindings(self, changes: Changes, state: ServiceState, now: float) -> None:
        for source in sorted(changes.sources):
            self._rebind(source, state, now)
        for source in changes.released:
            state.release(source)
        if state.namespace and state.namespace.arn != state.key.namespace:
            self._move_under_arn(state, now)
        self._claim_instances(state, now)
        self._advance_bindings(state, now)

    def _new_view(
        self, before: ServiceView | None, changes: Changes, state: ServiceState, now: float
    ) -> ServiceView:
        sources = bindings.bound_sources(state, self._catalog)
        redefined = changes.sources or changes.everything
        if before and not redefined and before.desired.is_for(sources, state):
            desired = before.desired
        else:
            desired = DesiredService(sources, state, self._catalog, self._node_loss, now)
        self._inbox.set_interests(state.key, _interests(desired, state))
        return ServiceView(desired, Schedule(), Progress())

    def _rebind(self, key: SourceKey, state: ServiceState, now: float) -> None:
        """Take in the creation, edit or deletion of a source. Only `_advance_bindings` unbinds."""
        source = self._catalog.source(key)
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
        changes = self._inbox.note(key, urgent=True)
        changes.sources.update(other.bindings)
        changes.everything = True  # its records have changed, even if it has no source
        for source in other.bindings:
            self.statuses.expect(source, key)

    def _claim_instances(self, state: ServiceState, now: float) -> None:
        """Adopt what another controller has left, and bind any source that an instance names."""
        for each in bindings.bound_sources(state, self._catalog).values():
            if found := dict(self._adoptable(each, state)):
                state.adopt(found)
                log.info("Adopted %s in %s.", count_of(len(found), "instance"), each.target)
        # A record can be lost, or lag. An instance's own mark is the last word on whose it is.
        for owner in sorted(state.owners() - state.bindings.keys()):
            if self._config.scope.covers(owner):
                aliases = sorted(state.aliases or {state.key})
                allowed = (each for each in aliases if self._config.allows(owner, each))
                state.bind(owner, Binding(next(allowed, aliases[0])))
                self._rebind(owner, state, now)

    def _adoptable(self, bound: BoundSource, state: ServiceState) -> Iterator[tuple[str, Adoption]]:
        if bound.source and bound.has_app_mesh_name:
            # A source that is forbidden, or has no Mesh, has only its pods to vouch for it.
            sweep = self._config.settings.app_mesh_only_cluster
            sweep = sweep and not self._config.error_of(bound.source)
            pods = self._catalog.pods_in(bound.key.namespace)
            yield from adoptable(bound.source, state.foreign_instances(), pods, sweep=sweep)
        adopts = bound.role is Role.ACTIVE and bound.spec and bound.spec.adopt
        if adopts and bound.source and state.service and (foreign := state.foreign_instances()):
            # An adopted instance that a mistake kept us from registering again would be removed.
            pods = replaceable(bound.source, self._catalog, state.service)
            yield from unowned(bound.key, foreign, pods)

    def _advance_bindings(self, state: ServiceState, now: float) -> None:
        """Start draining the sources whose new service is ready, and unbind the drained ones."""
        for key, binding in state.bindings.items():
            if self.statuses.is_confirmed_elsewhere(key, state.key):
                state.bind(key, binding._replace(draining=True))
        sources = bindings.bound_sources(state, self._catalog).values()
        for each in bindings.finished(sources, state):
            state.unbind(each.key, now)

    def _listen_for(self, schedule: Schedule, ids: Iterable[str], key: ServiceKey) -> None:
        """Have the service told of room in a quota, and of pods that no source reports on."""
        self._inbox.set_waits_for_quota(key, waits=schedule.waits_for_quota)
        for pod in filter(None, map(schedule.displacements.followed_by, ids)):
            self._inbox.follow(key, pod)

    def _publish(self, key: ServiceKey, report: Report) -> None:
        """Publish statuses, and ask for a full pass wherever they let a binding advance."""
        for source in self.statuses.publish(key, report):
            status = report.sources[source]
            if status.role is Role.ACTIVE and status.confirmed:
                for old in self.statuses.services_to_drain(source):
                    self._inbox.note_bindings(old)
        for source, status in report.sources.items():
            instances = report.instances.get(source, {})
            if status.role is Role.ACTIVE and status.listed:
                entry = self._catalog.entries[source]
                self._confirmations.check(entry, instances, complete=report.complete)
            elif status.role is Role.ACTIVE:  # so that its changed pods do not pile up meanwhile
                self._confirmations.expect(source, Change())
            emptied = instances and not (status.has_instances or report.complete)
            if emptied and status.role is Role.DRAINING:
                self._inbox.note_bindings(key)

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
        del self.services[key], self.views[key]
        self._inbox.forget(key)

    async def _work(self, key: ServiceKey) -> bool:
        """Returns whether that was a full pass, which the queue follows with a pause."""
        before = self.views.get(key)
        # A timer can fire a hair early, and must not then fire again without time passing.
        self._queue.add_after(key, max(self.reconcile(key), 0.001))
        return self.views.get(key) is not before

    def _pause_after(self, key: ServiceKey) -> float:
        view = self.views.get(key)
        return len(view.desired.instances) * _PAUSE_PER_INSTANCE if view else 0

    def _on_source(self, key: SourceKey, pod: Pod | None = None) -> None:
        entry = self._catalog.entries.get(key)
        if entry and bindings.requested_target(entry.source, self._config):
            self._confirmations.expect(key, Change.heard_now(), pod)
        else:
            self._confirmations.forget(key)

    def _on_member(self, change: tuple[SourceKey, Pod]) -> None:
        self._on_source(*change)

    def _on_pod(self, pod: Pod) -> None:
        if pod.uid in self._catalog.pods:  # so that its hold is the same whoever selects it
            self._node_loss.hold(self._catalog.resolve(pod), clock())
        else:
            self._node_loss.forget(pod.uid)

    def _on_node(self, _: str) -> None:
        if self._node_loss.reassess(clock()):
            for key in self.services:
                self._inbox.note(key).everything = True


def _not_bound(source: SourceKey) -> Answer:
    name = name_of(source)
    return Answer(False, f"No Cloud Map service has, or is to have, {name} of {source.namespace}.")


def _subject(action: Action, state: ServiceState) -> str:
    service = str(state.service or state.key)
    return f"{action.instance_id} in {service}" if isinstance(action, InstanceAction) else service


def _instance_ids(event: Event) -> Set[str]:
    """The IDs of the instances that an event is about. There are none if it can affect any."""
    action, has_failed = event.action, isinstance(event, actions.Failed | actions.OutcomeUnknown)
    if isinstance(action, InstanceAction) and not isinstance(event, actions.PreconditionFailed):
        return {action.instance_id}
    if isinstance(action, actions.ReadHealth) and not has_failed:
        return action.only or set()
    return set()


def _needs_full_pass(
    view: ServiceView, changes: Changes, events: list[Event], state: ServiceState
) -> bool:
    if changes.sources or changes.everything:
        return True
    touched = map(_instance_ids, events)
    return not all(ids and view.desired.outlasts(ids, state) for ids in touched)


def _frees_quota(event: Event) -> bool:
    """Whether a deregistration has ended, or its retry has found the instance gone."""
    gone = isinstance(event, actions.Failed) and actions.code_of(event.error) == "InstanceNotFound"
    ended = gone or isinstance(event, actions.Succeeded)
    return ended and isinstance(event.action, actions.Deregister)


def _interests(desired: DesiredService, state: ServiceState) -> set[Interest]:
    """What the service must be queued for, besides changes to its own sources and their pods."""
    interests = {Interest("pod", name) for name in desired.frozen_pods}
    if desired.specs and not (state.service or desired.record_type):
        interests.add(Interest("any IP"))
    return interests
