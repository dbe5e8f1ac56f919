"""Reading the health of a few instances, which Cloud Map refuses if any of them is missing."""

import pytest

from rollcall.clients.cloudmap import CloudMap
from tests.harness.planning import CUSTOM, aws_error


class Aws:
    region = "us-east-1"

    def __init__(self):
        self.asked = []

    def in_region(self, region):
        return self

    async def pages(self, operation, **request):
        shown = {"a": "HEALTHY", "b": "UNHEALTHY"}
        self.asked.append(request.get("Instances", "all"))
        ids = request.get("Instances", shown)
        if not shown.keys() >= set(ids):
            raise aws_error("InstanceNotFound")
        yield {"Status": {each: shown[each] for each in ids}}


@pytest.mark.parametrize(
    ("only", "health", "asked"),
    [
        (None, {"a": True, "b": False}, ["all"]),
        ({"b"}, {"b": False}, [["b"]]),
        ({"new"}, {}, [["new"]]),
        ({"a", "new"}, {"a": True, "b": False}, [["a", "new"], "all"]),
    ],
)
async def test_a_missing_instance_hides_no_others_health(only, health, asked):
    aws = Aws()
    assert (await CloudMap(aws).health(CUSTOM, only), aws.asked) == (health, asked)
