"""Which proxy leads to the API server, what is said when it fails, and that peers take none."""

import asyncio
import traceback

import pytest
from yarl import URL

from rollcall.clients import login
from rollcall.clients.kube import Kube, KubeError
from rollcall.clients.proxies import proxy_for
from rollcall.model.problems import RollcallError
from rollcall.remote.peers import Peers
from rollcall.runtime.settings import Settings
from tests.harness.stub_api import HOST, item, until, watching
from tests.harness.tunnel import tunnel
from tests.harness.world import World

SERVER = URL("https://api.example.com")
PASSWORD = "hunter2"


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.example.com", "", False),
        ("api.example.com", "*", True),
        ("api.example.com", "other, API.example.com ,", True),
        ("api.example.com", "example.com", True),
        ("api.example.com", ".example.com", True),
        ("api.example.com", "*.example.com", True),
        ("example.com", ".example.com", False),
        ("api.example.com", "ample.com", False),
        ("api.example.com", "example.com:443", True),
        ("api.example.com:6443", "example.com:443", False),
        ("api.example.com", "10.0.0.0/8", False),
        ("10.100.0.1", "10.100.0.1", True),
        ("10.100.0.1", "10.100.0.1:443", True),
        ("10.100.0.1", "10.100.0.7/16", True),
        ("10.100.0.1", "10.101.0.0/16,fd00::/8,nonsense/8,0.1", False),
        ("[fd00::1]", "fd00:0::1", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "fd00::/108", True),
        ("[fd00::1]", "fd00::2,10.0.0.0/8", False),
        ("localhost", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy(server, no_proxy, direct):
    environment = {"HTTPS_PROXY": "http://proxy:3128", "no_proxy": no_proxy}
    assert (proxy_for(URL(f"https://{server}"), None, environment) is None) == direct


@pytest.mark.parametrize(
    ("scheme", "field", "environment", "expected"),
    [
        ("https", None, {"HTTPS_PROXY": "a:1", "https_proxy": "b:1"}, "http://a:1"),
        ("https", None, {"HTTPS_PROXY": "", "https_proxy": "https://b:1/"}, "https://b:1"),
        ("https", None, {"HTTP_PROXY": "a:1", "ALL_PROXY": "b:1"}, None),
        ("http", None, {"HTTP_PROXY": "a:1", "HTTPS_PROXY": "b:1"}, "http://a:1"),
        ("https", "http://c:1", {"HTTPS_PROXY": "a:1", "NO_PROXY": "*"}, "http://c:1"),
        ("https", None, {"HTTPS_PROXY": "socks5://a:1", "NO_PROXY": "*"}, None),
    ],
)
def test_which_setting_wins(scheme, field, environment, expected):
    proxy = proxy_for(SERVER.with_scheme(scheme), field, environment)
    assert (proxy and str(proxy.url)) == expected


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"socks5://ann:{PASSWORD}@proxy:1080", "is a socks5 proxy; only http and https"),
        (f"http://ann:{PASSWORD}@proxy:port", "is not a URL"),
        (f"http://ann:{PASSWORD}#@proxy", "is not a URL"),
        (f"http://ann:12/{PASSWORD}@proxy", "must end at the port"),
        (f"http://a%3An:{PASSWORD}@proxy", "has a colon"),
        ("http://", "is not a URL"),
    ],
)
def test_an_unusable_proxy_is_refused_without_its_password(url, cause):
    for name, field, environment in [("proxy-url", url, {}), ("PROXY", None, {"HTTPS_PROXY": url})]:
        with pytest.raises(RollcallError, match=f"{name} {cause}") as raised:
            proxy_for(SERVER, field, environment)
        assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_kopf_and_writes_go_through_the_proxy(stub_api, monkeypatch, scheme):
    stub_api.items = [item("web")]
    tls = stub_api.tls() if scheme == "https" else None
    async with tunnel(monkeypatch, stub_api.port, tls) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://ann:p@{proxy.address}")
        async with Kube.connect(stub_api.kubeconfig(server=f"https://{HOST}")) as kube:
            assert await kube.create("/api/v1/pods", item("new")) == item("new")
            async with watching(kube) as (_, seen, _):
                await until(lambda: seen)
    assert set(proxy.asked) == {("CONNECT", f"{HOST}:443", "Basic YW5uOnA=")}


async def test_a_pod_s_own_account_goes_through_the_proxy_too(stub_api, monkeypatch, tmp_path):
    def load_incluster_config(found):
        found.host, found.ssl_ca_cert = f"https://{HOST}", str(stub_api.authority.path)

    (tmp_path / "namespace").write_text("shop")
    monkeypatch.setattr(login, "_POD_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setattr(login.config, "load_incluster_config", load_incluster_config)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.delenv("KUBECONFIG")
    async with tunnel(monkeypatch, stub_api.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        async with Kube.connect() as kube:
            assert await kube.get("/api")
    assert proxy.asked == [("CONNECT", f"{HOST}:443", None)]


@pytest.mark.parametrize(("scheme", "method"), [("https", "CONNECT"), ("http", "GET")])
async def test_a_proxy_s_refusal_shows_no_password(stub_api, monkeypatch, scheme, method):
    async with tunnel(monkeypatch) as proxy:
        cluster = {"proxy-url": f"http://ann:{PASSWORD}@{proxy.address}"}
        kubeconfig = stub_api.kubeconfig(server=f"{scheme}://127.0.0.1:{stub_api.port}", **cluster)
        async with Kube.connect(kubeconfig) as kube:
            with pytest.raises(KubeError, match="407") as raised:
                await kube.get("/api")
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    assert [(each[0], each[2]) for each in proxy.asked] == [(method, "Basic YW5uOmh1bnRlcjI=")]


async def test_a_proxy_that_is_away_is_named(stub_api, monkeypatch):
    async with tunnel(monkeypatch) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:{PASSWORD}@{proxy.address}")
    said = f"The proxy http://{proxy.address}, from HTTPS_PROXY, cannot be reached"
    async with Kube.connect(stub_api.kubeconfig(server=f"https://{HOST}")) as kube:
        with pytest.raises(KubeError, match=said):
            await kube.get("/api")


@pytest.mark.parametrize("variable", ["https_proxy", "http_proxy", "grpc_proxy"])
async def test_peering_takes_no_proxy(monkeypatch, variable):
    reached = []

    def note(_, writer):
        reached.append(writer.close())

    async with (
        await asyncio.start_server(note, "127.0.0.1", 0) as peer,
        tunnel(monkeypatch) as proxy,
    ):
        monkeypatch.setenv(variable, f"http://{proxy.address}")
        flag = [f"b=127.0.0.1:{peer.sockets[0].getsockname()[1]}"]
        settings = Settings.read({"peer": flag, "peer_cidr": ["b=10.0.0.0/8"]})
        peers = Peers(settings, "a", World("a", peer=flag).shards.cluster_set)
        task = asyncio.create_task(peers.run(None))
        await until(lambda: reached or proxy.asked)
        task.cancel()
        await asyncio.wait([task])
    assert not proxy.asked
