"""Tags on the services that Rollcall creates, and namespaces in other regions."""

import contextlib

import boto3
import pytest

from rollcall.model.bodies import CLOUD_MAP_IMPORT
from tests.harness.installation import Installation
from tests.harness.waiting import eventually


@pytest.fixture
def installation(space, any_operator):
    with contextlib.closing(Installation(any_operator, space)) as installation:
        yield installation


def test_only_a_service_that_rollcall_creates_is_tagged(space, installation):
    def tags(name):
        arn = space.services()[name]["Arn"]
        listed = space.emulator.client.list_tags_for_resource(ResourceARN=arn)["Tags"]
        return {each["Key"]: each["Value"] for each in listed}

    installation.restart("--cloud-map-tag=team=shop", "--cloud-map-tag=Cost Center=a=b")
    space.create_service("theirs")
    for name in ("web", "theirs"):
        space.virtual_node(name)
        space.wait_for("Synced", name)

    assert (tags("web"), tags("theirs")) == ({"team": "shop", "Cost Center": "a=b"}, {})


def test_an_arn_in_another_region_is_published_to_imported_from_and_cleaned_up(
    space, installation, cluster
):
    def services():
        return [each["Name"] for each in ireland.list_services()["Services"]]

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    ireland = boto3.client("servicediscovery", "eu-west-1", endpoint_url=space.emulator.url, **keys)
    ireland.create_http_namespace(Name=space.name)  # a namesake of the one in our own region
    [namespace] = eventually(lambda: ireland.list_namespaces()["Namespaces"])
    # One registration each in a long time, so the two regions cannot be sharing a limit.
    installation.restart("--cloud-map-rate=RegisterInstance=0.001:1")
    ip = space.pod("web-0")
    space.virtual_node()
    space.virtual_node("far", cloud_map={"namespaceName": namespace["Arn"]})
    spec = {"namespaceName": namespace["Arn"], "serviceName": "far"}
    space.create(CLOUD_MAP_IMPORT, CLOUD_MAP_IMPORT.body({"name": "far"}, spec=spec))
    space.virtual_node(
        "typo", cloud_map={"namespaceName": namespace["Arn"].replace("west", "wset")}
    )

    space.wait_for_instances(ip)
    space.wait_for("Synced", "far")
    eventually(
        lambda: space.get(CLOUD_MAP_IMPORT, "far").get("status", {}).get("readyInstances"), 1
    )
    assert (services(), list(space.services())) == (["far"], ["web"])
    assert "'eu-wset-1' is not one of Cloud Map's regions" in space.wait_for(
        "NamespaceNotFound", "typo"
    )
    space.force_delete("typo")

    installation.operator.stop()
    installation.cleanup()
    assert (services(), space.services(), installation.records()) == ([], {}, [])
