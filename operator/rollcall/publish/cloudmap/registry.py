"""Carries out the steps for one Cloud Map service: one at a time for each instance."""

import contextlib
import logging
from collections.abc import Callable, Set
from typing import NamedTuple

from rollcall.clients.aws import AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.model.aws import Attributes, Service
from rollcall.model.problems import Problem, RollcallError
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.adoption import is_the_controllers
from rollcall.publish.cloudmap.attributes import INITIAL_HEALTH, is_ours, owner_of
from rollcall.publish.cloudmap.flights import Flight, Runways
from rollcall.publish.cloudmap.listing import Listing
from rollcall.publish.cloudmap.plan import (
    Deregister,
    Desired,
    Found,
    Register,
    ReportHealth,
    Step,
    next_step,
)
from rollcall.publish.cloudmap.review import Review
from rollcall.runtime.pacing import backoff, jittered

log = logging.getLogger(__name__)

_QUOTA_RETRY = 60.0


class _Superseded(Exception):  # noqa: N818
    """The step stopped being the right one while it waited for its turn."""


class _Setback(NamedTuple):
    step: Step
    failures: int
    problem: Problem | None

    def delay(self) -> float:
        over_quota = self.problem and self.problem.reason == "QuotaExceeded"
        return jittered(_QUOTA_RETRY) if over_quota else backoff(self.failures)


class Registry:
    def __init__(
        self,
        service: Service,
        listing: Listing,
        review: Review,
        *,
        cloud_map: CloudMap,
        cluster_uid: str,
        runways: Runways,
        desired: Callable[[], Desired],
        changed: Callable[[], None],
        is_unknown: Callable[[SourceKey], bool],
    ) -> None:
        self.service = service
        self.listing = listing
        self.review = review
        self.desired = desired
        self.gone = False
        """The service has been deleted, so there is nothing more to do here."""
        self._cloud_map = cloud_map
        self._cluster_uid = cluster_uid
        self._runways = runways
        self._changed = changed
        self._is_unknown = is_unknown
        self._flights: dict[str, Flight] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._maybe: dict[str, Attributes] = {}  # what a write with no known outcome may have left

    def converge(self) -> None:
        """Start what is needed and call off what no longer is. Never waits."""
        known = {*self.listing.instances, *self._maybe, *self._flights, *self._setbacks}
        for instance_id in sorted(known.union(self.desired().wishes)):
            self._advance(instance_id)

    def abandon(self) -> None:
        self.gone = True
        self._call_off(*self._flights)

    def ours(self) -> dict[str, Attributes]:
        """Every instance of ours that is there, or may be."""
        listed = self.listing.instances.items()
        return self._maybe | {i: a for i, a in listed if is_ours(a, self._cluster_uid)}

    def owners(self) -> set[SourceKey]:
        """The sources that have an instance there, may have, or have one on its way."""
        steps = (flight.step for flight in self._flights.values())
        coming = (step.attributes for step in steps if isinstance(step, Register))
        every = (*self.ours().values(), *self._maybe.values(), *coming)
        return set(filter(None, map(owner_of, every)))

    @property
    def busy(self) -> Set[str]:
        return self._flights.keys()

    def is_pending(self, instance_id: str) -> bool:
        """A step is under way, or Cloud Map has yet to show the health that it was told."""
        health, listed = self.listing.health, instance_id in self.listing.instances
        return instance_id in self._flights or bool(
            health and listed and not health.is_shown(instance_id)
        )

    def is_final(self, instance_id: str) -> bool:
        wishes = self.desired().wishes.get(instance_id)
        held = wishes and wishes[0].held and instance_id in self.listing.instances
        return not (held or self.is_pending(instance_id))

    def is_foreign(self, instance_id: str) -> bool:
        found = self.listing.instances.get(instance_id)
        return found is not None and not is_ours(found, self._cluster_uid)

    def problem(self, instance_id: str) -> Problem | None:
        if setback := self._setbacks.get(instance_id):
            return setback.problem
        health = self.listing.health
        return health.problem if health and not health.is_shown(instance_id) else None

    def _step(self, instance_id: str) -> Step | None:
        if self.gone or not self.listing.taken or self.is_foreign(instance_id):
            return None
        found, health = None, self.listing.health
        if attributes := self._maybe.get(instance_id) or self.listing.instances.get(instance_id):
            healthy = health.believed(instance_id) if health else None
            found = Found(attributes, sure=instance_id not in self._maybe, healthy=healthy)
        wishes = self.desired().wishes.get(instance_id, ())
        return next_step(wishes, found, self.service, self._is_unknown)

    def _advance(self, instance_id: str) -> None:
        step = self._step(instance_id)
        if self.is_foreign(instance_id):
            self._maybe.pop(instance_id, None)
            if instance_id in self.desired().wishes:
                self.listing.take_soon()  # nothing else would tell us that the clash is over
        if flight := self._flights.get(instance_id):
            if flight.sent or flight.step == step:
                return
            self._call_off(instance_id)
        if (setback := self._setbacks.get(instance_id)) and setback.step != step:
            del self._setbacks[instance_id]
            setback = None
        if step is not None:
            flight = self._flights[instance_id] = Flight(instance_id, step, self._fly)
            self._runways.launch(flight, setback.delay() if setback else 0)

    def _call_off(self, *instance_ids: str) -> None:
        for instance_id in instance_ids:
            self._runways.call_off(self._flights.pop(instance_id))

    async def _fly(self, flight: Flight) -> None:
        try:
            await self._send(flight)
        except _Superseded:
            pass
        except RollcallError as error:
            await self._recover(flight, error)
        self._runways.vacate(flight)
        del self._flights[flight.instance_id]
        self._advance(flight.instance_id)
        self._changed()

    async def _send(self, flight: Flight) -> None:
        async def proceed() -> None:
            flight.sent = False
            await self._check_ownership(instance_id)
            if self._step(instance_id) != flight.step:
                raise _Superseded
            flight.sent = True
            self._runways.vacate(flight)

        instance_id = flight.instance_id
        match flight.step:
            case Register(attributes):
                await self._cloud_map.register(self.service, instance_id, attributes, proceed)
                self._registered(instance_id, attributes)
            case Deregister():
                await self._cloud_map.deregister(self.service, instance_id, proceed)
                self._landed(instance_id, None)
            case ReportHealth(healthy):
                await self._cloud_map.report_health(self.service, instance_id, healthy, proceed)
                self._setbacks.pop(instance_id, None)
                if self.listing.health:
                    self.listing.health.tell(instance_id, healthy)

    async def _check_ownership(self, instance_id: str) -> None:
        """Cloud Map has no conditional write, and the listing may be minutes old."""
        try:
            found = await self._cloud_map.instance(self.service, instance_id)
        except AwsError as error:
            if error.code != "InstanceNotFound" and error.problem.reason != "AccessDenied":
                raise
            return
        # Just after we have written to an adopted instance, a read may still show it unmarked.
        lagging = self.listing.is_fresh(instance_id) and is_the_controllers(found)
        if not (
            lagging or is_ours(self.listing.adoptions.marked(instance_id, found), self._cluster_uid)
        ):
            self._landed(instance_id, found)

    def _registered(self, instance_id: str, attributes: Attributes) -> None:
        again = instance_id in self.listing.instances or instance_id in self._maybe
        self._landed(instance_id, attributes)
        if health := self.listing.health:
            # Whether registering again resets the health is not documented, so it is reported.
            health.tell(instance_id, None if again else attributes[INITIAL_HEALTH] == "HEALTHY")

    def _landed(self, instance_id: str, attributes: Attributes | None) -> None:
        self.listing.note(instance_id, attributes)
        self._maybe.pop(instance_id, None)
        self._setbacks.pop(instance_id, None)
        if self.listing.health:
            self.listing.health.forget(instance_id)

    async def _recover(self, flight: Flight, error: RollcallError) -> None:
        instance_id = flight.instance_id
        problem: Problem | None = error.problem
        match error:
            case AwsError() if isinstance(flight.step, ReportHealth):
                problem = self._report_failed(flight, error)
            case AwsError(code="ServiceNotFound"):
                self.gone = True
                return
            case AwsError(code="InstanceNotFound"):
                # Just after a registration this means "not yet". Later it most likely means "gone".
                problem = None
                if not self.listing.is_fresh(instance_id):
                    self._lose_track(instance_id, flight.step)
                    self._landed(instance_id, None)
                    return
            case AwsError(code="DuplicateRequest"):
                problem = None
                self._lose_track(instance_id, flight.step)
                if other := error.reply.get("DuplicateOperationId"):
                    with contextlib.suppress(RollcallError):
                        await self._cloud_map.outcome(self.service, other)
            case AwsError(uncertain=True) if flight.sent:
                self._lose_track(instance_id, flight.step)
        before = self._setbacks.get(instance_id)
        if problem and problem != (before and before.problem):
            log.warning("%s in %s: %s", instance_id, self.service, problem.message)
        failures = before.failures + 1 if before else 1
        self._setbacks[instance_id] = _Setback(flight.step, failures, problem)

    def _report_failed(self, flight: Flight, error: AwsError) -> Problem | None:
        if error.code in ("InstanceNotFound", "ServiceNotFound"):
            # Most likely "not yet". If it is "gone", a listing will show that.
            self.listing.take_soon()
            return None
        if error.uncertain and flight.sent and self.listing.health:
            self.listing.health.tell(flight.instance_id, None)
        return error.problem

    def _lose_track(self, instance_id: str, step: Step) -> None:
        """Until another write lands, the instance counts as both there and not there."""
        before = self._maybe.get(instance_id) or self.listing.instances.get(instance_id)
        after = step.attributes if isinstance(step, Register) else None
        for attributes in filter(None, (before, after)):
            self.listing.doubt(owner_of(attributes))
            self._maybe[instance_id] = attributes
