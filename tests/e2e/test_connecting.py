"""Given the same kubeconfig, Rollcall sends a server what the real kubectl sends it."""

import asyncio
import os
import pty
import subprocess

import pytest

from rollcall.clients.kube import Kube
from rollcall.model.problems import RollcallError
from rollcall.sandbox.programs import find_programs
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.stub_api import HOST, Plugin
from tests.harness.tunnel import tunnel


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


async def run(command, kubeconfig, stdin=subprocess.DEVNULL):
    return await asyncio.to_thread(
        subprocess.run,
        command,
        env=os.environ | {"KUBECONFIG": kubeconfig},
        stdin=stdin,
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.fixture(scope="module")
def kubectl():
    return [find_programs(print)["kubectl"], "get", "--raw", "/api"]


async def get(kubeconfig):
    async with Kube.connect(kubeconfig) as kube:
        await kube.get("/api")


def identity_in(request):
    headers = ((name.lower(), value) for name, value in request.headers.items())
    return sorted(each for each in headers if each[0].startswith(("authorization", "impersonate")))


EVERYTHING = {
    "as": "ann",
    "as-uid": "7",
    "as-groups": ["viewers", "system:authenticated"],
    "as-user-extra": {"example.com/scope": ["read", "list"], "reason": ["audit"]},
}


@pytest.mark.parametrize(
    ("user", "headers"),
    [({"as": "ann"}, 2), (EVERYTHING, 8), ({"as-groups": []}, 1), ({"token": "static"}, 1)],
)
async def test_it_is_the_same_user(stub_api, kubectl, plugin, user, headers):
    plugin.answers(token="issued")
    kubeconfig = stub_api.kubeconfig(plugin.user() | user)

    assert (await run(kubectl, kubeconfig)).returncode == 0
    await get(kubeconfig)

    theirs, ours = map(identity_in, stub_api.requests[-2:])
    assert ours == theirs
    assert len(ours) == headers


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"as-groups": ["viewers"]}, "without `as`"),
        ({"as-uid": "7"}, "without `as`"),
        ({"as-user-extra": {"a": ["b"]}}, "without `as`"),
        ({"as": "ann", "as-groups": "viewers"}, "as-groups must hold a list"),
        ({"as": "ann", "as-user-extra": ["a"]}, "must map names to lists"),
        ({"as": ["ann"]}, "not one line of text"),
        ({"as": "ann\nbob"}, "not one line of text"),
        ({"username": "ann", "password": "p"}, "both a token and a username"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider 'azure' is not supported"),
        ({"auth-provider": {"name": "oidc"}, "exec": {"command": "true"}}, "both exec and auth-"),
    ],
)
async def test_a_user_that_kubectl_refuses_is_refused(stub_api, kubectl, user, cause):
    kubeconfig = stub_api.kubeconfig({"token": "t"} | user)

    assert (await run(kubectl, kubeconfig)).returncode != 0
    with pytest.raises(RollcallError, match=cause):
        await get(kubeconfig)
    assert not stub_api.requests


@pytest.mark.parametrize("provide", [False, True])
async def test_a_plugin_is_told_the_same(stub_api, kubectl, plugin, provide):
    plugin.answers(token="$TOKEN")
    user = plugin.user(provideClusterInfo=provide, env=[{"name": "TOKEN", "value": "from-env"}])
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}
    cluster = {"tls-server-name": "127.0.0.1", "disable-compression": True}
    kubeconfig = stub_api.kubeconfig(user, extensions=[extension], **cluster)

    assert (await run(kubectl, kubeconfig)).returncode == 0
    await get(kubeconfig)

    theirs, ours = plugin.told()
    assert ours == theirs
    assert ("cluster" in ours["spec"]) == provide
    assert stub_api.requests[-1].headers["Authorization"] == "Bearer from-env"
    assert stub_api.requests[-1].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize(("mode", "token"), [("IfAvailable", "code-1234"), ("Never", "code-")])
async def test_a_plugin_prompts_and_reads_the_terminal(stub_api, kubectl, plugin, mode, token):
    plugin.answers("echo 'Your code?' >&2; read code", token="code-$code")
    kubeconfig = stub_api.kubeconfig(plugin.user(interactiveMode=mode))

    for command in (kubectl, [*ROLLCALL, "release-gates"]):
        stub_api.requests.clear()
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"1234\n")
        done = await run(command, kubeconfig, terminal)
        os.close(keyboard)
        os.close(terminal)

        assert "Your code?" in done.stderr
        assert stub_api.requests[0].headers["Authorization"] == f"Bearer {token}"
        assert plugin.told()[-1]["spec"]["interactive"] == (mode != "Never")


@pytest.mark.parametrize(
    ("host", "variable", "field", "connects"),
    [
        (HOST, "HTTPS_PROXY", False, 1),
        (HOST, "https_proxy", False, 1),
        ("127.0.0.1", "HTTPS_PROXY", False, 0),
        ("127.0.0.1", None, True, 1),
    ],
)
async def test_it_takes_the_same_proxy(
    stub_api, kubectl, monkeypatch, host, variable, field, connects
):
    async with tunnel(monkeypatch, stub_api.port) as proxy:
        url = f"http://ann:p%40ss%C3%A9@{proxy.address}"
        cluster = {"server": f"https://{host}:{stub_api.port}", "proxy-url": url if field else None}
        if variable:
            monkeypatch.setenv(variable, url)
        kubeconfig = stub_api.kubeconfig({"token": "t"}, **cluster)

        assert (await run(kubectl, kubeconfig)).returncode == 0
        theirs, proxy.asked = proxy.asked, []
        await get(kubeconfig)

    assert proxy.asked == theirs
    assert len(theirs) == connects
    assert "Proxy-Authorization" not in stub_api.requests[-1].headers


def test_a_context_that_impersonates_has_only_that_user_s_rights(cluster):
    user = {"token": cluster.sandbox.control_plane.token, "as": "ann", "as-groups": ["viewers"]}
    done = cluster.rollcall("release-gates", KUBECONFIG=str(cluster.kubeconfig("ann", user)))
    assert 'User "ann" cannot list' in done.stderr
