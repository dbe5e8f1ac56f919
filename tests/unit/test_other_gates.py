"""Whether a pod waits for other readiness gates is the rule of its source's kind, everywhere."""

import pytest

from rollcall.catalog.store import Catalog
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.members import PodState
from rollcall.model.sources import parse_stored
from tests.harness import bodies, records

INVALID = {"matchExpressions": [{"key": "app", "operator": "In", "values": []}]}


@pytest.mark.parametrize(
    ("kind", "state"),
    [("virtualnode", PodState.UNREADY), ("appmesh-virtualnode", PodState.REGISTRABLE)],
)
def test_an_invalid_selector_does_not_change_the_rule(kind, state):
    def put_source(**spec):
        body = records.served(bodies.virtual_node("web", **spec))
        source = SOURCE_KINDS[kind].parse(body)
        catalog.put_source(source, parse_stored(body))
        return source

    catalog = Catalog()
    catalog.put_node(records.node())
    gated = records.condition("Ready", False, reason="ReadinessGatesNotReady")
    conditions = [records.condition("ContainersReady", True), gated]
    catalog.put_pod(records.pod(conditions=conditions, readinessGates=[{"conditionType": "other"}]))
    key = put_source().key
    assert [member.state for member in catalog.members_of(key)] == [state]

    assert put_source(podSelector=INVALID).selector_invalid

    assert [member.state for member in catalog.members_of(key)] == [state]
    assert [member.state for member in catalog.members_in("shop", kind)] == [state]
