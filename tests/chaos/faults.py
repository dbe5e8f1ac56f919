"""What goes wrong. Each fault returns what ends it."""

import contextlib
import signal

from rollcall.model.problems import RollcallError
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from tests.harness.operator import Operator
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually

WATCHED = ["pods", "services", "virtualnodes", "endpointslices", "localinstances", "nodes"]


class Replica:
    """An operator that reaches the API server through a proxy of its own."""

    def __init__(self, cluster, name, flags, program=None):
        self.name, self.down, self._flags = name, False, flags
        self.operator, self.proxy = Operator(cluster, name), Proxy(cluster.sandbox.control_plane)
        self.operator.program = program or self.operator.program
        self.operator.unread_log()
        self.dns, self.xds = free_ports(2)
        self._kubeconfig = cluster.kubeconfig(
            name, {"token": cluster.operator_token}, self.proxy.url
        )

    def launch(self):
        self.operator.launch(
            f"--dns-listen=127.0.0.1:{self.dns}",
            f"--xds-listen=127.0.0.1:{self.xds}",
            "--lease-duration=3s",
            *self._flags,
            KUBECONFIG=str(self._kubeconfig),
        )

    def supervise(self):
        """As the kubelet would. A replica that starts while the API server is away exits."""
        if self.operator.process and self.operator.process.poll() is not None:
            assert "in the cluster test" not in (log := self.operator.log()), log
            self.operator.kill(free_lease=False)
            self.launch()

    def close(self):
        if self.operator.process:
            self.operator.kill()
        self.proxy.close()


class Faults:
    def __init__(self, space, account, peer, replicas, dice):
        """`account` is the Space in whose Cloud Map namespace the imported service is."""
        self._space, self._replicas, self._dice = space, replicas, dice
        self._account, self._peer = account, peer
        self._restarted = False

    def strike(self):
        """Returns a description, and a function that ends the fault."""
        kinds = [
            self._kill,
            self._freeze,
            self._cut,
            self._black_hole,
            self._lag,
            self._restart_api,
            self._lose_peer,
            self._fail_polls,
        ]
        fault, replica = (
            self._dice.choice([*kinds, *[self._aws] * 3]),
            self._dice.choice(self._replicas),
        )
        return f"{fault.__name__[1:]} {replica.name}", fault(replica) or (lambda: None)

    def _kill(self, replica):
        return self._down(replica, lambda: replica.operator.kill(free_lease=False), replica.launch)

    def _freeze(self, replica):
        def send(number):
            return lambda: replica.operator.process.send_signal(number)

        return self._down(replica, send(signal.SIGSTOP), send(signal.SIGCONT))

    def _down(self, replica, begin, end):
        def recover():
            end()
            replica.down = False

        if replica.down:
            return None
        replica.down = True
        begin()
        return recover

    def _cut(self, replica):
        replica.proxy.cut()

    def _black_hole(self, replica):
        def reset():
            replica.proxy.muted -= resources
            for each in resources:
                replica.proxy.cut(each)

        resources = set(self._dice.sample(WATCHED, self._dice.randint(1, len(WATCHED))))
        replica.proxy.muted |= resources
        return reset

    def _restart_api(self, _):
        if not self._restarted:  # once is enough, and takes seconds
            self._restarted = True
            cluster = self._space.cluster
            # Its watches would come back after its short grace period, and call every Node lost.
            cluster.sandbox.processes.stop("kube-controller-manager")
            with contextlib.suppress(RollcallError):  # raised if a replica exits meanwhile
                cluster.restart_api_server()
            plane = cluster.sandbox.control_plane
            eventually(
                lambda: answers(f"{plane.server}/readyz", plane.certificate, plane.token),
                timeout=90,
            )
            plane.start_controller_manager()

    def _lose_peer(self, _):
        self._peer.go_away()
        return self._peer.come_back

    def _fail_polls(self, _):
        self._account.fault("error", operation="DiscoverInstances", times=self._dice.randint(1, 20))

    def _aws(self, _):
        action = self._dice.choice(["throttle", "error", "fail", "lose-reply", "slow"])
        operation = self._dice.choice(
            ["*", "*egisterInstance", "*Service", "GetOperation", "List*"]
        )
        self._space.fault(action, operation=operation, times=self._dice.randint(1, 10), seconds=2)

    def _lag(self, _):
        self._space.emulator.tune(read_lag=0.7, operation_delay=0.5, health_delay=0.7)
        return self._space.emulator.tune
