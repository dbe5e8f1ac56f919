import contextlib

import pytest
from aiohttp import web

from rollcall.clients.aws import Aws, AwsError
from rollcall.runtime.http import listening
from rollcall.runtime.rates import DEFAULT_RATES
from rollcall.runtime.values import Address


@pytest.mark.parametrize("text", ["", "<html>Please log in.</html>"])
async def test_a_success_that_is_not_cloud_map_s_is_a_lost_reply(monkeypatch, text):
    async def answer(_):
        return web.Response(text=text)

    app = web.Application()
    app.router.add_post("/", answer)
    async with listening(app, Address("127.0.0.1", 0), "") as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SERVICEDISCOVERY", f"http://{address}")
        aws = Aws("us-east-1", DEFAULT_RATES)
        with contextlib.closing(aws), pytest.raises(AwsError, match="not Cloud Map's") as raised:
            await aws.call("DeregisterInstance", ServiceId="s", InstanceId="i")
    assert raised.value.uncertain
