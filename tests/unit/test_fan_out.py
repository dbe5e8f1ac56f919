from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from rollcall.serve.xds.stream import Stream
from rollcall.serve.xds.subscription import StateOfTheWorld
from tests.harness.world import World
from tests.harness.xds import EDS, request

NAME = "web.shop.svc.cluster.local:80"


def test_streams_share_a_response_but_none_gets_a_nonce_twice_or_from_before_it_opened():
    world, nonces = World(), {}
    world.service("web")
    world.settle()

    def exchange(stream):
        [response] = stream.responses()
        nonce = DiscoveryResponse.FromString(response).nonce
        assert nonce not in nonces[stream]
        nonces[stream].add(nonce)
        stream.receive(request(EDS, NAME, response_nonce=nonce).SerializeToString())
        return response

    for _ in range(20):
        stream = Stream(world.cache, StateOfTheWorld, "", lambda: None)
        nonces[stream] = set().union(*nonces.values())
        stream.receive(request(EDS, NAME).SerializeToString())
        exchange(stream)

    for number in range(3):
        world.pod(f"web-{number}", "web")
        world.settle()
        responses = list(map(exchange, nonces))
        assert len(set(map(id, responses))) <= 2
