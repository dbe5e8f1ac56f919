import pytest

from rollcall.model.bodies import format_time
from rollcall.model.leases import is_live, seconds_left


@pytest.mark.parametrize(
    ("holder", "now", "left"),
    [
        ("a", 100, 15),
        ("a", 110, 5),
        ("a", 115, 0),
        ("a", 40, 15),  # its holder's clock is ahead of ours
        ("", 100, 0),
    ],
)
def test_how_long_a_lease_is_held(holder, now, left):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": format_time(100)}
    assert seconds_left({"spec": spec}, now) == left
    assert is_live({"spec": spec}, now) == (left > 0)
