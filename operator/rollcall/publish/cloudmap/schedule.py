"""One service's plan, kept up to date one instance at a time. No I/O."""

import bisect
import math
from collections.abc import Iterable, Set
from operator import itemgetter

from rollcall.publish.cloudmap import actions, plan
from rollcall.publish.cloudmap.actions import Event, Slot, Step, slot_of
from rollcall.publish.cloudmap.desired import DesiredService
from rollcall.publish.cloudmap.displaced import Displacements
from rollcall.publish.cloudmap.state import NEVER, ServiceState
from rollcall.runtime.sorted_list import SortedList

SUCCESSOR_WAIT = 5.0
"""How long a service's last instance may outlive its pod, while its successor is registered."""

_TIME = itemgetter(0)


class Schedule:
    """Holds the steps that `plan` gives, filed so that no question needs a search through them.

    Make a new one after any change that is not to single pods or instances.
    """

    def __init__(self) -> None:
        self.steps: dict[Slot, Step] = {}
        """Everything that is left to do or to wait for. An instance in order has no step."""
        self.last_instance: str | None = None
        """The instance whose deregistration waits for its successor's registration."""
        self.displacements = Displacements()
        self._probe: str | None = None
        self._upkeep: dict[Slot, Step] | None = None
        self._service_steps: dict[Slot, Step] = {}
        # The rest hold instance IDs.
        self._deadlines: SortedList[tuple[float, str]] = SortedList()
        self._refused: SortedList[tuple[float, str]] = SortedList()  # for quota, by when to retry
        self._refused_until: dict[str, float] = {}
        self._arriving: set[str] = set()
        self._staying: set[str] = set()
        self._leaving: set[str] = set()
        self._clashing: set[str] = set()
        self._reported: set[str] = set()

    @property
    def waits_for_quota(self) -> bool:
        return bool(self._refused)

    def next_for_quota(self, freed: int, events: Iterable[Event], now: float) -> list[str]:
        """The refused registrations to try: one for each freed place, or all if a probe got in."""
        succeeded = [slot_of(e.action) for e in events if isinstance(e, actions.Succeeded)]
        count = len(self._refused) if self._probe in succeeded else freed
        ids = (instance_id for _, instance_id in self._refused[: count + 1])
        return [each for each in ids if self.steps[each].due > now][:count]

    def due(self, slots: Iterable[Slot], now: float) -> dict[Slot, Step]:
        steps = ((slot, self.steps.get(slot)) for slot in slots)
        return {slot: step for slot, step in steps if step and step.action and step.due <= now}

    def next_deadline(self, now: float) -> float:
        moments = [step.due for step in self._service_steps.values() if step.due > now]
        return min([*moments, *map(_TIME, self._deadlines[:1])], default=math.inf)

    def update(
        self, changed: Set[str], desired: DesiredService, state: ServiceState, now: float
    ) -> list[Slot]:
        """Plan these instances, any whose time has come, and the service. Returns those slots."""
        passed = self._deadlines[: bisect.bisect_right(self._deadlines, now, key=_TIME)]
        ids = {*changed, *(instance_id for _, instance_id in passed)}
        ids.update(self._singled_out())
        for instance_id in sorted(ids):
            step = plan.instance_step(instance_id, desired, state, now)
            self._file(instance_id, step, state, now)
            self.displacements.note(instance_id, step, desired, state, now)
        ids.update(self._keep_displaced(ids, desired, state, now))
        self._hold_last_instance(state, now)
        self._choose_probe(state, now)
        ids.update(self._singled_out())
        before = self._service_steps
        self._plan_service(ids, desired, state)
        return [*sorted(ids), *(before | self._service_steps)]

    def _singled_out(self) -> list[str]:
        """The instances whose steps depend on the others'."""
        return [each for each in (self.last_instance, self._probe) if each]

    def _keep_displaced(
        self, planned: Set[str], desired: DesiredService, state: ServiceState, now: float
    ) -> list[str]:
        """Call off the removal of each displaced instance that stays. Returns those it affects."""
        displacements = self.displacements
        changed = displacements.decide(desired, state.releasing)
        for instance_id in sorted({*changed, *filter(displacements.is_kept, planned)}):
            if (pod := displacements.pod_of(instance_id)) and displacements.is_kept(instance_id):
                step = plan.kept_step(instance_id, pod, state, now)
            else:
                step = plan.instance_step(instance_id, desired, state, now)
            self._file(instance_id, step, state, now)
        return changed

    def _hold_last_instance(self, state: ServiceState, now: float) -> None:
        """Put off the removal that would empty the service while a registration is on its way.

        Resolvers cache an empty name for minutes, which is worse than a dead address for seconds.
        """
        self.last_instance = None
        if self._leaving and self._arriving and not self._staying:
            last = self.last_instance = max(self._leaving)
            since = now if state.emptying_since is None else state.emptying_since
            step = self.steps[last]
            self._file(last, step._replace(due=max(step.due, since + SUCCESSOR_WAIT)), state, now)

    def _choose_probe(self, state: ServiceState, now: float) -> None:
        """Have the registration that was refused first try again once the latest refusal is old.

        If they all did, thousands of them would use up the rate limit that every service shares.
        """
        self._probe = None
        if self._refused:
            (_, self._probe), (due, _) = self._refused[0], self._refused[-1]
            self._file(self._probe, self.steps[self._probe]._replace(due=due), state, now)

    def _plan_service(self, ids: Set[str], desired: DesiredService, state: ServiceState) -> None:
        if self._upkeep is None or _upkeep_depends_on(ids, state):
            self._upkeep = plan.upkeep_steps(desired, state)
        reads = plan.read_steps(desired, state, self._reported, has_clash=bool(self._clashing))
        for slot in self._service_steps:
            del self.steps[slot]
        self._service_steps = reads | self._upkeep
        self.steps.update(self._service_steps)

    def _file(self, instance_id: str, step: Step | None, state: ServiceState, now: float) -> None:
        self._remove(instance_id)
        instance, action = state.instance(instance_id), step and step.action
        if instance.report:
            self._reported.add(instance_id)
        if instance.observed and not isinstance(instance.operation, actions.Deregister):
            group = self._leaving if isinstance(action, actions.Deregister) else self._staying
            group.add(instance_id)
        if step is None:
            return
        self.steps[instance_id] = step
        for moment in (step.due, step.expires):
            if now < moment < math.inf:
                self._deadlines.add((moment, instance_id))
        if instance.is_foreign:
            self._clashing.add(instance_id)
        retry = instance.retry if instance.retry and instance.retry.action == action else None
        if retry and retry.awaits_room:
            self._refused.add((retry.due, instance_id))
            self._refused_until[instance_id] = retry.due
        elif isinstance(action, actions.Register) and not (retry and retry.over_quota):
            self._arriving.add(instance_id)

    def _remove(self, instance_id: str) -> None:
        for group in (self._arriving, self._staying, self._leaving, self._clashing, self._reported):
            group.discard(instance_id)
        if step := self.steps.pop(instance_id, None):
            self._deadlines.discard((step.due, instance_id))
            self._deadlines.discard((step.expires, instance_id))
        if instance_id in self._refused_until:
            self._refused.discard((self._refused_until.pop(instance_id), instance_id))


def _upkeep_depends_on(ids: Set[str], state: ServiceState) -> bool:
    """While a service is in use, its upkeep depends only on the adoptions that its record lists."""
    instances = map(state.instance, ids)
    adoption_ended = any(each.adoption and each.written_at > NEVER for each in instances)
    return adoption_ended or not (state.service and state.bindings)
