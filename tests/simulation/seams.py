"""Every import of Rollcall that the simulation makes, and where it joins the real code."""

import contextlib
from unittest import mock

from rollcall.catalog.state import ClusterState
from rollcall.clients.aws import Aws, AwsError
from rollcall.clients.cloudmap import CloudMap
from rollcall.clients.installation import Installation
from rollcall.clients.kube import KubeError
from rollcall.model.members import PodState
from rollcall.model.problems import RollcallError
from rollcall.publish import leader
from rollcall.publish.cloudmap import bindings, displaced, plan
from rollcall.publish.cloudmap.state import ServiceState
from rollcall.publish.records.store import RecordMap
from rollcall.runtime.settings import Settings
from rollcall.sandbox.cloudmap.faults import Fault
from rollcall.sandbox.cloudmap.model import Model
from rollcall.sandbox.cloudmap.resources import new_namespace
from rollcall.sandbox.cloudmap.state import ACCOUNT, World
from rollcall.sandbox.cloudmap.validation import service_model
from rollcall.watch.handlers import watch_specs
from tests.simulation.names import CLUSTER_NAME, CLUSTER_UID, REGION, STATE_NAMESPACE

__all__ = [
    "ACCOUNT",
    "AwsError",
    "CloudMap",
    "Fault",
    "KubeError",
    "Model",
    "PodState",
    "RecordMap",
    "Replica",
    "RollcallError",
    "ServiceState",
    "World",
    "aws_through",
    "bindings",
    "displaced",
    "new_namespace",
    "plan",
    "service_model",
]


class Replica:
    """The memory of one operator process."""

    def __init__(self, flags):
        settings = Settings.read({"endpoint_slices": False, "identity": False, **flags})
        state = ClusterState(settings, CLUSTER_NAME)
        installation = Installation(CLUSTER_UID, CLUSTER_NAME, STATE_NAMESPACE)
        self.publish = leader.Leader(settings, installation, REGION, state, None).publish
        self.handlers = {
            f"{each.kind.api_version}/{each.kind.plural}": (each.put, each.drop)
            for each in watch_specs(settings, state, STATE_NAMESPACE)
        }


@contextlib.contextmanager
def aws_through(transmit):
    """Have each request that leaves the real limiter go to `transmit`, with its term's check."""

    class SimulatedAws(Aws):
        def __init__(self, region, rates, before_send):
            super().__init__(region, rates, before_send)
            self._check_term = before_send

        async def _transmit(self, operation, params):
            self._check_term()
            return await transmit(operation, params)

    with mock.patch.object(leader, "Aws", SimulatedAws):
        yield
