from types import SimpleNamespace

from rollcall.clients.dryrun import DryRunCloudMap
from rollcall.model.aws import Service


async def test_a_dry_run_hides_a_real_instance_and_keeps_nothing_of_an_imagined_one():
    async def pages(operation, **_):
        yield {"Instances": [{"Id": "real"}]}

    aws = SimpleNamespace(region="us-east-1", pages=pages, in_region=lambda _: aws)
    cloud_map = DryRunCloudMap(aws)
    service = Service("id", "arn", "web", frozenset(), custom_health=True)
    await cloud_map.register(service, "imagined", {"a": "b"}, None)
    assert (await cloud_map.instances(service)).keys() == {"real", "imagined"}
    for each in ("real", "imagined"):
        await cloud_map.deregister(service, each, None)
    assert await cloud_map.instances(service) == await cloud_map.health(service) == {}
    assert cloud_map._instances == {"arn": {"real": None}}
