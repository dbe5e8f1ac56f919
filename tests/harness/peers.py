"""Two clusters that are each other's peers, over mutual TLS."""

import contextlib
import json

from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness.certificates import Authority
from tests.harness.cluster import Cluster
from tests.harness.dns import ask, gist
from tests.harness.operator import Operator
from tests.harness.relay import Relay
from tests.harness.space import Space


class Side:
    """A cluster, one replica in it, and the load balancer through which the other reaches that."""

    def __init__(self, cluster, name, other, authority):
        self.cluster, self.name, self.other = cluster, name, other
        self.xds, self.dns = free_ports(2)
        self.tls = authority.issue(name, name)
        self.balancer = Relay(self.xds)

    def flags(self, peer, *, xds=None, tls=None):
        return (
            f"--cluster-name={self.name}",
            f"--xds-listen=127.0.0.1:{xds or self.xds}",
            *([] if xds else [f"--dns-listen=127.0.0.1:{self.dns}"]),
            *(tls or self.tls).flags(),
            f"--peer={peer.name}={peer.balancer.address}",
            *(f"--peer-cidr={peer.name}={each}" for each in ("127.19.0.0/16", "198.19.0.0/16")),
            "--peer-lease=6s",
        )

    def resolve(self, name="web"):
        return gist(ask(self.dns, f"{name}.{self.space.name}.svc.clusterset.local"))[1]

    def peer(self):
        [found] = json.loads(self.cluster.rollcall("status", "-ojson").stdout)["peers"]
        return found


@contextlib.contextmanager
def two_sides(cluster, folder):
    """The given cluster is the east, and a second control plane is the west."""
    authority = Authority(folder)
    with running_sandbox(folder, print) as sandbox:
        east = Side(cluster, "east", "west", authority)
        west = Side(Cluster(sandbox), "west", "east", authority)
        west.operator, west.authority = Operator(west.cluster, "operator"), authority
        with contextlib.closing(east.balancer), contextlib.closing(west.balancer):
            yield east, west


@contextlib.contextmanager
def peered(sides, space, operator, *flags):
    """Both sides running, and each with a namespace of this space's name."""
    east, west = sides
    east.operator, east.space, west.space = operator, space, Space(west.cluster, twin=space)
    for side, peer in (sides, sides[::-1]):
        side.balancer.ports, side.balancer.flowing = [side.xds], True
        side.operator.ensure(*side.flags(peer), *flags)
    yield sides
    west.space.close()
    log = west.operator.unread_log()
    assert "Traceback" not in log
    assert "Grant that through RBAC" not in log
