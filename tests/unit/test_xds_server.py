"""The server over real gRPC: bad input, slow clients and TLS."""

import asyncio
import contextlib
import queue
import socket
import threading

import grpc
import pytest
from grpc import StatusCode

from rollcall.model.problems import RollcallError
from rollcall.runtime.settings import Settings
from rollcall.runtime.values import Address
from rollcall.sandbox.processes import free_ports
from rollcall.serve.xds import limits
from rollcall.serve.xds.server import XdsServer
from tests.harness.certificates import Authority
from tests.harness.relay import Relay
from tests.harness.waiting import eventually
from tests.harness.world import World
from tests.harness.xds import ADS, CDS, EDS, Client, addresses, channel, request, unpacked

WEB = "web.shop.vn.cluster.local:8080"


def server_on(address, world=None, **flags):
    return XdsServer((world or World()).snapshots, Settings.read({"xds_listen": address, **flags}))


class Served:
    def __init__(self, stack, loop, *, synced=True, **flags):
        self.world, [self.port], self.synced = World(), free_ports(1), asyncio.Event()
        self.world.node("web")
        self._stack, self.do = stack, loop.call_soon_threadsafe
        self.server = server_on(f"127.0.0.1:{self.port}", self.world, **flags)
        started = threading.Event()

        async def wait():
            started.set()
            await (asyncio.sleep(0) if synced else self.synced.wait())

        stack.callback(asyncio.run_coroutine_threadsafe(self.server.run(wait), loop).cancel)
        assert started.wait(30)

    def client(self, *tls, port=None):
        return self._stack.enter_context(
            contextlib.closing(Client(channel(port or self.port, *tls)))
        )

    def admits(self, *tls):
        return not isinstance(self.client(*tls).ask(request(CDS)), grpc.RpcError)


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield loop
    eventually(lambda: not asyncio.all_tasks(loop))
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def serve(loop, caplog):
    with contextlib.ExitStack() as stack:
        yield lambda **flags: Served(stack, loop, **flags)
    assert not [each for each in caplog.get_records("call") if each.exc_info]


def tls_flags(issued):
    return {f"xds_tls_{name}": str(path) for name, path in issued._asdict().items()}


def test_nothing_is_sent_before_the_catalog_is_synced(serve):
    served = serve(synced=False)
    (client := served.client()).send(request(CDS))
    eventually(lambda: served.server._streams)
    served.do(served.world.node, "db")
    served.do(served.synced.set)
    assert len(client.receive().resources) == 2


@pytest.mark.parametrize(
    ("bad", "code", "words"),
    [
        (request(CDS, node=None), StatusCode.INVALID_ARGUMENT, "node with an ID"),
        (request(""), StatusCode.INVALID_ARGUMENT, "type URL"),
        (b"\xff\xff\xff", StatusCode.INVALID_ARGUMENT, "not a discovery request"),
        (
            request(CDS, node={"id": "a", "metadata": {"rollcall.dev/namespaces": 7}}),
            StatusCode.INVALID_ARGUMENT,
            "list of namespaces",
        ),
        (request(EDS, "x" * 513), StatusCode.RESOURCE_EXHAUSTED, "512 characters"),
        (request(EDS, *map(str, range(20_001))), StatusCode.RESOURCE_EXHAUSTED, "20000"),
        (request(EDS, "x" * limits.MAX_REQUEST_BYTES), StatusCode.RESOURCE_EXHAUSTED, "larger"),
    ],
    ids=range(7),
)
def test_bad_input_ends_that_stream_alone(serve, bad, code, words):
    served = serve()
    nonce = (bystander := served.client()).ask(request(EDS, WEB)).nonce
    bystander.send(request(EDS, WEB, response_nonce=nonce))

    error = served.client().ask(bad)

    assert (error.code(), words in error.details()) == (code, True)
    served.do(served.world.pod, "web-0", "web")
    assert addresses(unpacked(bystander.receive().resources[0])) == ["10.0.0.1:8080"]


def test_types_and_streams_are_limited_and_a_place_is_given_back(serve):
    served = serve(xds_max_streams="1")
    first = served.client()
    for number in range(limits.MAX_TYPES):
        assert not first.ask(request(f"type-{number}")).resources
    assert "--xds-max-streams" in served.client().ask(request(CDS)).details()
    assert "64 types" in first.ask(request(CDS)).details()
    eventually(served.admits)


def test_a_client_that_has_finished_asking_is_still_answered(serve):
    (client := serve().client()).send(request(CDS))
    client.finish()
    assert (len(client.receive().resources), client.receive()) == (1, None)


def test_silent_and_stalled_clients_are_dropped_and_delay_nobody(serve):
    served = serve(xds_client_timeout="1s")
    with contextlib.closing(Relay(served.port)) as relay:
        mute, unanswering, stalled = (
            served.client(),
            served.client(),
            served.client(port=relay.port),
        )
        unanswering.ask(request(CDS))
        stalled.send(request(EDS, WEB, response_nonce=stalled.ask(request(EDS, WEB)).nonce))
        relay.flowing = False
        served.do(served.world.pod, "web-0", "web")

        eventually(lambda: addresses(unpacked(served.client().ask(request(EDS, WEB)).resources[0])))
        assert {each.receive().code() for each in (mute, unanswering)} == {
            StatusCode.DEADLINE_EXCEEDED
        }
        eventually(lambda: not served.server.admin_routes["/xds/clients"]({}))


def test_a_client_that_is_dropped_in_the_middle_of_a_write_is_told(serve):
    served = serve(xds_client_timeout="1s")
    names = [f"{number:0500}" for number in range(3000)]
    narrow = [("grpc.http2.bdp_probe", 0)]  # so that the window stays smaller than the response
    with grpc.insecure_channel(f"127.0.0.1:{served.port}", narrow) as own:
        requests = queue.Queue()
        call = own.stream_stream(ADS + "StreamAggregatedResources")(iter(requests.get, None), 30)
        requests.put(request(EDS, *names).SerializeToString())
        [streams] = served.server._streams.values()
        eventually(lambda: any(each.closed for each in list(streams)))
        with pytest.raises(grpc.RpcError, match="has not answered"):
            list(call)
        requests.put(None)


def test_mutual_tls_admits_only_the_authority_s_clients_and_follows_rotation(serve, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    own, elder, younger = old.issue("server"), old.issue("elder"), new.issue("younger")
    (trusted := tmp_path / "trusted").write_bytes(old.path.read_bytes())
    served = serve(**tls_flags(own._replace(ca=trusted)))
    nonce = (connected := served.client(old.path, elder)).ask(request(CDS)).nonce
    assert not any(served.admits(*tls) for tls in [(), (old.path,), (old.path, younger)])

    own.key.write_bytes(younger.key.read_bytes())  # as if half way through a rotation
    assert served.admits(old.path, elder)
    new.issue("server")
    trusted.write_bytes(new.path.read_bytes())

    assert served.admits(new.path, younger)
    assert not served.admits(new.path, elder)
    assert connected.ask(request(EDS, WEB, response_nonce=nonce)).resources


def test_tls_without_an_authority_asks_for_no_certificate(serve, tmp_path):
    own = Authority(tmp_path).issue("server")
    served = serve(xds_tls_cert=str(own.cert), xds_tls_key=str(own.key))
    assert (served.admits(own.ca), served.admits()) == (True, False)


def test_a_mistake_in_the_settings_is_named(tmp_path):
    authority = Authority(tmp_path)
    own, other = authority.issue("server"), authority.issue("other")
    mistakes = {
        "--xds-plaintext": {},
        "needs both": {"xds_tls_ca": str(own.ca)},
        "Cannot read .*missing": tls_flags(own._replace(cert=tmp_path / "missing")),
        "not a certificate and its": tls_flags(own._replace(key=other.key)),
        "holds no certificate": tls_flags(own._replace(ca=own.key)),
    }
    for words, flags in mistakes.items():
        with pytest.raises(RollcallError, match=words):
            server_on(":15010", **flags)
    server_on(":15010", xds_plaintext=True)


def test_a_port_in_use_is_named(loop):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        server = server_on(str(Address(*taken.getsockname())))
        with pytest.raises(RollcallError, match=r"already in use.*--xds-listen"):
            asyncio.run_coroutine_threadsafe(server.run(None), loop).result(30)
