"""`rollcall run` as a process, with the chart's ServiceAccount and nothing more."""

import signal

import requests
from prometheus_client.parser import text_string_to_metric_families

from rollcall.model.bodies import LEASE
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.waiting import eventually

STATE_NAMESPACE = "rollcall-system"
# The same behaviour as the defaults, with less waiting.
QUICK = (
    "--cluster-name=test",
    f"--state-namespace={STATE_NAMESPACE}",
    "--cloud-map-settle-time=1s",
    "--cloud-map-rate=ListNamespaces=20:20",
    "--cloud-map-rate=ListServices=50:50",
    "--node-loss-delay=5s",
    "--lease-duration=7.5s",  # renewed each second
)


class Operator:
    def __init__(self, cluster, name):
        self.name = name
        self.process = None
        self.program = ROLLCALL
        self._cluster = cluster
        self._processes = cluster.sandbox.processes
        self._launched_with = None
        self._read_to = 0

    def ensure(self, *flags, **environment):
        """Run with these settings, restarting only if they are not the present ones."""
        if not self.process or self._launched_with != (flags, environment):
            self.restart(*flags, **environment)

    def restart(self, *flags, **environment):
        self.stop()
        self.start(*flags, **environment)

    def start(self, *flags, **environment):
        self.launch(*flags, **environment)
        self.wait_until_publishing()

    def launch(self, *flags, **environment):
        self.launch_exactly("run", *QUICK, *flags, **environment)
        self._launched_with = flags, environment

    def launch_exactly(self, *arguments, **environment):
        """Only the port is changed, to a free one on loopback."""
        self._launched_with = None
        self._started_at = len(self._whole_log())
        self.url = f"http://127.0.0.1:{free_ports(1)[0]}"
        environment = {"KUBECONFIG": str(self._cluster.operator_kubeconfig), **environment}
        command = [*self.program, *arguments, f"--admin-listen={self.url[7:]}"]
        self.process = self._processes.start(self.name, command, **environment)

    def wait_until_ready(self):
        self._processes.wait_for(self.name, lambda: answers(f"{self.url}/readyz"))

    def wait_until_publishing(self):
        self._processes.wait_for(self.name, lambda: "Publishing for" in self.log())

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process = None
            assert self._processes.stop(self.name, signal.SIGTERM) == 0

    def kill(self, *, free_lease=True):
        self.process = None
        self._processes.stop(self.name)
        if free_lease:  # which only saves waiting for it to run out
            self._cluster.api.delete(LEASE.path(STATE_NAMESPACE, "rollcall"))

    def log(self):
        """Since the last start."""
        return self._whole_log()[self._started_at :]

    def unread_log(self):
        whole = self._whole_log()
        unread, self._read_to = whole[self._read_to :], len(whole)
        return unread

    def metrics(self):
        return requests.get(f"{self.url}/metrics", timeout=10).text

    def metric(self, name, /, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.metrics())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def writes(self, resource):
        return self.metric("rollcall_kubernetes_writes_total", resource=resource)

    def wait_a_while(self, renewals=1):
        """Let the operator's own clock run on, for tests that expect it to do nothing."""
        goal = self.writes("leases") + renewals + 1
        eventually(lambda: self.writes("leases") >= goal)

    def _whole_log(self):
        path = self._processes.log(self.name)
        return path.read_text() if path.exists() else ""
