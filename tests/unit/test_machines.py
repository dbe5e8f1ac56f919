"""What a Service with no selector registers from its hand-written slices."""

import pytest

from rollcall.model.slices import parse_slice
from rollcall.model.sources import SourceKey
from tests.harness import records
from tests.harness.world import World

DB, OTHER = "10.0.0.1", "10.0.0.2"


def listing(*addresses, **ports):
    body = {
        "metadata": {"name": "db"},
        "addressType": "IPv4",
        "ports": [{"name": name, "port": n, "protocol": "TCP"} for name, n in ports.items()],
        "endpoints": [{"addresses": [each]} for each in addresses],
    }
    return parse_slice(records.served(body))


@pytest.mark.parametrize(
    ("slices", "registered", "reason"),
    [
        ([listing(DB, http=81), listing(DB, OTHER, metrics=9100)], {DB: 81}, None),
        ([listing(http=81), listing(OTHER, metrics=9100)], {}, None),
        ([listing(DB, http=81), listing(DB, OTHER, http=81)], {DB: 81, OTHER: 81}, None),
        ([listing(DB, http=81), listing(DB, http=82)], {DB: 81}, "SharedAddress"),
        ([listing(DB, htp=81)], {DB: None}, "MissingPort"),
        ([], {}, None),
    ],
)
def test_a_machine_is_registered_from_the_slices_that_have_the_port(slices, registered, reason):
    world, key = World(), SourceKey("service", "shop", "db")
    world.service("db", annotations={"cloud-map": "shop.internal"}, selector=None)
    for order in (slices, slices[::-1]):
        world.catalog.set_hand_written(key, order)
        found = world.catalog.entries[key].source
        problem = found.address_problem or found.spec_warning
        assert {each.address: each.port for each in found.addresses} == registered
        assert (problem and problem.reason) == reason
