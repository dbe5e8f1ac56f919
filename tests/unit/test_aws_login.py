"""Trouble with credentials is named as such, and never taken for a write that may have landed."""

import asyncio
import contextlib
import os
import time

import pytest
from aiohttp import web
from botocore.utils import ContainerMetadataFetcher

from rollcall.clients import aws_login
from rollcall.clients.aws import Aws, AwsError
from rollcall.model.bodies import format_time
from rollcall.runtime.http import listening
from rollcall.runtime.rates import DEFAULT_RATES
from rollcall.runtime.values import Address

NOT_TRUSTED = (
    "<ErrorResponse><Error><Code>AccessDenied</Code><Message>Not authorized to perform "
    "sts:AssumeRoleWithWebIdentity</Message></Error></ErrorResponse>"
)
EXPIRING = {"AccessKeyId": "brief", "SecretAccessKey": "x", "Token": "x"}


class Account:
    """Cloud Map, STS and a credentials agent, on one port."""

    def __init__(self):
        self.keys, self.fetches, self.agent_works = [], 0, False
        self.expired = {"expired"}

    async def cloud_map(self, request):
        self.keys.append(request.headers["Authorization"].split("Credential=")[1].split("/")[0])
        if self.keys[-1] in self.expired:
            return web.json_response({"__type": "ExpiredTokenException"}, status=400)
        return web.json_response({"OperationId": "op"})

    async def sts(self, _):
        self.fetches += 1
        return web.Response(text=NOT_TRUSTED, status=403)

    async def agent(self, _):
        expiry = format_time(time.time() + 300)
        return web.json_response(
            EXPIRING | {"Expiration": expiry}, status=200 if self.agent_works else 500
        )

    async def deregister(self):
        return await self.aws.call("DeregisterInstance", ServiceId="s", InstanceId="i")

    async def failure(self):
        with pytest.raises(AwsError) as raised:
            await self.deregister()
        assert (raised.value.problem.reason, raised.value.uncertain) == ("NoCredentials", False)
        return str(raised.value)


@pytest.fixture
async def account(monkeypatch):
    account, app = Account(), web.Application()
    app.router.add_post("/", account.cloud_map)
    app.router.add_post("/sts{slash:/?}", account.sts)
    app.router.add_get("/agent", account.agent)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setattr(ContainerMetadataFetcher, "SLEEP_TIME", 0)
    async with listening(app, Address("127.0.0.1", 0), "") as address:
        account.url = f"http://{address}"
        monkeypatch.setenv("AWS_ENDPOINT_URL_SERVICEDISCOVERY", account.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"{account.url}/sts")
        with contextlib.closing(Aws("us-east-1", DEFAULT_RATES)) as account.aws:
            yield account


@pytest.fixture
def web_identity(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("a-projected-token")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/rollcall")


@pytest.mark.usefixtures("web_identity")
async def test_a_bad_trust_policy_is_sts_s_refusal_and_calls_share_one_fetch(account):
    for message in await asyncio.gather(*(account.failure() for _ in range(10))):
        assert "STS did not give out credentials, so check the role's trust policy" in message
        assert "servicediscovery:" not in message
    assert (account.fetches, account.keys) == (1, [])


@pytest.mark.usefixtures("web_identity")
async def test_sts_being_out_of_reach_is_not_cloud_map_being_so(account, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:1")
    assert "cannot get credentials from STS" in await account.failure()


@pytest.mark.parametrize("works_at_first", [False, True])
async def test_an_agent_that_fails_is_named_and_asked_again(account, monkeypatch, works_at_first):
    monkeypatch.setattr(aws_login, "_MIN_AGE", -1)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{account.url}/agent")
    if works_at_first:
        account.agent_works = True
        await account.deregister()
        account.agent_works = False
        account.expired.add("brief")
        await account.failure()

    assert "Pod Identity agent" in await account.failure()

    account.agent_works, account.expired = True, set()
    assert (await account.deregister())["OperationId"] == "op"


async def test_the_wait_for_credentials_is_bounded(account, monkeypatch, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {pipe}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setattr(aws_login, "FETCH_TIMEOUT", 0.1)
    try:
        assert "has taken over 0.1 s" in await account.failure()
    finally:
        await asyncio.to_thread(pipe.write_text, "")


async def test_a_credentials_file_is_read_again_once_its_keys_are_refused(
    account, monkeypatch, tmp_path
):
    def write(key):
        file.write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = x\n")

    monkeypatch.setattr(aws_login, "_MIN_AGE", -1)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    write("expired")
    assert "ExpiredTokenException" in await account.failure()

    write("renewed")

    await account.deregister()
    assert account.keys == ["expired", "renewed"]
