"""Deliberate faults in the operator, each of which the oracle must convict.

A breakage patches the operator for good, since each seed has a process of its own. Declaring one
here is enough for test_breakages.py to try it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tests.simulation import seams


class Breakage(NamedTuple):
    apply: Callable[[], None]
    invariant: str
    features: list[str]
    """Those that bring the fault out within a few seeds."""


BREAKAGES = {}


def convicted_by(invariant, features):
    def register(apply):
        BREAKAGES[apply.__name__.replace("_", "-")] = Breakage(apply, invariant, features.split())
        return apply

    return register


@convicted_by("record-first", "services")
def records_are_not_stored():
    async def write(self, *arguments):
        pass

    seams.RecordMap.put = write


@convicted_by("synced-means-it", "late")
def operations_are_not_awaited():
    async def outcome(self, *arguments):
        return {"Status": "SUCCESS"}

    seams.CloudMap.outcome = outcome


@convicted_by("foreign-untouched", "foreign denied")
def a_denied_read_counts_as_no_instance():
    async def instance(self, service, instance_id):
        try:
            request = {"ServiceId": service.id, "InstanceId": instance_id}
            return (await self._aws.call("GetInstance", **request))["Instance"]["Attributes"]
        except seams.AwsError as error:
            if error.code in ("InstanceNotFound", "AccessDeniedException"):
                return None
            raise

    seams.CloudMap.instance = instance


@convicted_by("finalizer-holds", "lost-replies late lag")
def a_lost_reply_counts_as_a_failure():
    seams.ServiceState.outcome_unknown = seams.ServiceState.failed


@convicted_by("service-kept", "retain")
def retain_is_forgotten_when_its_source_leaves():
    seams.ServiceState.is_retained = property(lambda self: False)


@convicted_by("health-not-raised", "custom-health lost-nodes crashes")
def a_hold_counts_as_healthy():
    keep = seams.plan._keep

    def keep_healthy(instance_id, chosen, wanted, state, now):
        if chosen.is_held(now):
            ready = chosen.member._replace(state=seams.PodState.REGISTRABLE)
            chosen = chosen._replace(member=ready, held_until=-math.inf)
        return keep(instance_id, chosen, wanted, state, now)

    seams.plan._keep = keep_healthy


@convicted_by("only-wanted-registered", "forbidden moves")
def a_forbidden_source_follows_its_selector():
    role_of, roles = seams.bindings._role, seams.bindings.Role

    def role(key, source, state):
        found = role_of(key, source, state)
        forbidden = found is roles.FROZEN and not source.problem
        return roles.LEAVING if forbidden else found

    seams.bindings._role = role


@convicted_by("make-before-break", "throttling late")
def displaced_instances_do_not_wait_for_their_successors():
    seams.displaced.Displacements._awaiting_successors = lambda self, source: 0


@convicted_by("protected-stays", "protection crashes")
def protection_is_forgotten_at_a_restart():
    inherit = seams.ServiceState.inherit
    seams.ServiceState.inherit = lambda self, record, now: inherit(
        self, record._replace(protect={}), now
    )


@convicted_by("nothing-leaks", "protection")
def protection_does_not_follow_its_pods():
    seams.displaced.Displacements.instances_of = lambda self, pods: set()
