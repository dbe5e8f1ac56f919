"""The records at their stated capacity. This is too slow for `make unit`."""

import pytest

from rollcall.publish.records.room import NoRoomError
from tests.harness.config_maps import ConfigMaps, record, save


async def test_one_namespace_can_record_20000_services():
    kube = ConfigMaps()
    new = [record(f"checkout-api-{number}", "payments") for number in range(20_000)]

    await save(await kube.service_records(), *new)

    assert (await kube.service_records()).known == {each.target: each for each in new}


async def test_five_namespaces_that_take_all_they_can_leave_room_for_thousands():
    kube = ConfigMaps()
    records = await kube.service_records()
    for greedy in "abcde":
        refused = 0
        for number in range(500):
            large = record(f"{greedy}{number}{'x' * 2000}", greedy, sources=20)
            try:
                await save(records, large)
            except NoRoomError:
                refused += 1
        assert refused > 100

    records = await kube.service_records()
    await save(records, *(record(f"web-{number}", "shop") for number in range(5_000)))
    with pytest.raises(NoRoomError, match="The namespace a has used its share"):
        await save(records, record("one-more", "a"))
