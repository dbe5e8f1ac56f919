"""Keeping credentials fresh, and what happens when that fails."""

import asyncio
import json
import os
import time

import pytest
from aiohttp import web

from rollcall.clients import login
from rollcall.clients.kube import Kube
from rollcall.model.bodies import POD, format_time
from rollcall.model.problems import RollcallError
from tests.harness.stub_api import Plugin, until, watching


@pytest.fixture
def clock(monkeypatch):
    """The login's monotonic clock, which stands still but for `clock[0] += seconds`."""
    clock = [0.0]
    monkeypatch.setattr(login, "now", lambda: clock[0])
    return clock


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


async def token_sent(kube, stub_api):
    await kube.get("/api")
    return stub_api.requests[-1].headers["Authorization"].removeprefix("Bearer ")


def refusing(token):
    return lambda r: web.Response(status=401) if token in r.headers["Authorization"] else None


async def test_a_failed_refresh_fails_no_request_and_is_paced(stub_api, plugin, clock, caplog):
    plugin.answers(token="old")
    async with Kube.connect(stub_api.kubeconfig(plugin.user())) as kube:
        plugin.does("exit 3")
        clock[0] += 301
        assert await token_sent(kube, stub_api) == "old"
        await until(lambda: "failed with exit code 3" in caplog.text)
        assert {await token_sent(kube, stub_api) for _ in range(20)} == {"old"}

        stub_api.intercept = refusing("old")
        for _ in range(3):
            with pytest.raises(RollcallError, match=r"exec plugin .* failed with exit code 3"):
                await kube.get("/api")
        assert plugin.runs() == 2

        plugin.answers(token="new")
        clock[0] += 3
        assert await token_sent(kube, stub_api) == "new"


async def test_a_plugin_that_hangs_holds_up_no_request_and_is_ended(
    stub_api, plugin, clock, tmp_path, monkeypatch, caplog
):
    plugin.answers(token="old")
    hanging = tmp_path / "pid"
    async with Kube.connect(stub_api.kubeconfig(plugin.user())) as kube:
        plugin.does(f"echo $$ > {hanging}.new; mv {hanging}.new {hanging}; exec sleep 600")
        monkeypatch.setattr(login, "_REFRESH_TIMEOUT", 0)
        clock[0] += 301
        assert await token_sent(kube, stub_api) == "old"
        await until(lambda: "did not come in time" in caplog.text)

        hanging.unlink(missing_ok=True)
        monkeypatch.setattr(login, "_REFRESH_TIMEOUT", 600)
        clock[0] += 3
        assert await token_sent(kube, stub_api) == "old"
        await until(hanging.exists)
        assert await token_sent(kube, stub_api) == "old"
    await until(lambda: not os.access(f"/proc/{hanging.read_text().strip()}", os.F_OK))


async def test_an_expired_token_is_replaced_once_before_it_is_sent(stub_api, plugin, clock):
    plugin.answers(token="old", expirationTimestamp=format_time(time.time() - 5))
    async with Kube.connect(stub_api.kubeconfig(plugin.user())) as kube:
        plugin.answers(token="new", expirationTimestamp=format_time(time.time() + 3600))
        clock[0] += 2
        await asyncio.gather(*(kube.get("/api") for _ in range(10)))
    assert [each.headers["Authorization"] for each in stub_api.requests] == ["Bearer new"] * 10
    assert plugin.runs() == 2


async def test_a_token_file_that_is_away_for_a_while_fails_no_request(
    stub_api, tmp_path, clock, caplog
):
    (tmp_path / "token").write_text("old")
    async with Kube.connect(stub_api.kubeconfig({"tokenFile": "token"})) as kube:
        (tmp_path / "token").unlink()
        clock[0] += 301
        await kube.get("/api")
        await until(lambda: "Keeping the present credentials" in caplog.text)
        assert await token_sent(kube, stub_api) == "old"


async def test_a_plugin_may_return_a_certificate_beside_its_token(stub_api, plugin):
    cert, key, _ = stub_api.authority.issue("me")
    plugin.answers(token="t", clientCertificateData=cert.read_text(), clientKeyData=key.read_text())
    shown = []
    stub_api.intercept = lambda request: shown.append(request.get_extra_info("peercert"))
    async with Kube.connect(stub_api.kubeconfig(plugin.user())) as kube:
        assert await token_sent(kube, stub_api) == "t"
    assert shown[0]["subject"] == ((("commonName", "me"),),)


def printing(**reply):
    return f"echo '{json.dumps({'apiVersion': Plugin.VERSION} | reply)}'"


@pytest.mark.parametrize(
    ("script", "fields", "cause"),
    [
        ("echo secret", {}, "did not print a valid ExecCredential"),
        (printing(status={"token": "t", "expirationTimestamp": "secret"}), {}, "did not print a"),
        (printing(status={}), {}, "must return a token"),
        (printing(status={"clientKeyData": "secret"}), {}, "a certificate with its key"),
        (printing(status={"token": "secret"}, apiVersion="v2"), {}, "another apiVersion"),
        ("", {"apiVersion": "client.authentication.k8s.io/v1alpha1"}, "needs the apiVersion"),
        ("", {"interactiveMode": "Always"}, "standard input is not a terminal"),
        ("", {"interactiveMode": "Sometimes"}, "interactiveMode 'Sometimes'"),
        ("", {"command": "./absent", "installHint": "Ask Ann."}, "No such file.*Ask Ann"),
        ("", {"command": ""}, "has no command"),
    ],
)
async def test_a_plugin_that_gives_no_credential_is_named_with_the_cause(
    stub_api, plugin, monkeypatch, script, fields, cause
):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    plugin.does(script)
    with pytest.raises(RollcallError, match=f"its exec plugin .*{cause}") as raised:
        await login.Login.load(stub_api.kubeconfig(plugin.user(**fields)))
    assert "secret" not in str(raised.value)


async def test_kopf_impersonates_too_and_a_retry_repeats_no_header(stub_api):
    answers = [web.Response(status=429, headers={"Retry-After": "0"})]
    stub_api.intercept = lambda _: answers.pop() if answers else None
    user = {"token": "t", "as": "ann", "as-groups": ["a", "b"]}
    async with Kube.connect(stub_api.kubeconfig(user)) as kube, watching(kube):
        await until(stub_api.watches)
    for request in stub_api.requests:
        assert request.headers.getall("Impersonate-User") == ["ann"]
        assert request.headers.getall("Impersonate-Group") == ["a", "b"]


async def test_a_path_in_the_server_s_url_changes_no_metric_and_hides_no_broken_watch(stub_api):
    stub_api.prefix, counted = "/k8s/clusters/c-m-1", []
    stub_api.intercept = lambda r: web.Response(status=403) if "watch" in r.query else None
    async with Kube.connect(stub_api.kubeconfig()) as kube, watching(kube) as (watcher, _, _):
        await kube.guarded(counted.append).patch(POD.path("shop", "web-0") + "/status", {})
        await until(watcher.staleness)
    assert counted == ["pods/status"]
    assert all(each.path.startswith("/k8s/clusters/c-m-1/api") for each in stub_api.requests)
