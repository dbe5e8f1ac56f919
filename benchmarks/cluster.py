"""A control plane that is filled with the workload, and in which nothing else runs."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from benchmarks import workload
from benchmarks.figures import cpu_seconds
from rollcall.model.bodies import NAMESPACE, NODE, POD, SERVICE, VIRTUAL_NODE, Kind
from rollcall.runtime.shipped import crd_manifests
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import ROLLCALL, Sandbox, running_sandbox
from tests.harness.api import Api

HOME = "default"
_ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts")


class Cluster:
    """Each app has a Service for Kubernetes to keep, and a twin with a VirtualNode for Rollcall."""

    def __init__(self, sandbox: Sandbox, apps_per_namespace: int | None) -> None:
        self.sandbox = sandbox
        self.api = Api(sandbox.control_plane)
        self.apps_per_namespace = apps_per_namespace
        """With none, everything is in HOME."""
        self.pods = 0
        self.admin = f"127.0.0.1:{free_ports(1)[0]}"

    @property
    def apps(self) -> int:
        return self.pods // workload.PODS_PER_SERVICE

    def home(self, app: int) -> str:
        return f"team-{app // self.apps_per_namespace}" if self.apps_per_namespace else HOME

    def pod_path(self, number: int) -> str:
        return POD.path(self.home(number // workload.PODS_PER_SERVICE), f"pod-{number}")

    def grow(self, pods: int) -> None:
        def add_app(number: int) -> None:
            self.api.create(SERVICE.path(self.home(number)), workload.service(f"s{number}"))
            self.add_twin(f"s{number}", {"app": f"s{number}"}, self.home(number))

        def add_pod(number: int) -> None:
            self.api.create(self.pod_path(number).rpartition("/")[0], workload.pod(number))
            status = {"status": workload.pod_status(number)}
            self.api.patch(f"{self.pod_path(number)}/status", status)

        print(f"Growing to {pods:,} pods", flush=True)
        apps = range(self.apps, pods // workload.PODS_PER_SERVICE)
        for name in set(map(self.home, apps)) - {HOME}:
            self.api.create(NAMESPACE.path(), NAMESPACE.body({"name": name}))
            self.api.create(_ACCOUNT.path(name), _ACCOUNT.body({"name": "default"}))
        for_each(add_app, apps)
        for_each(add_pod, range(self.pods, pods))
        self.pods = pods

    def add_twin(self, name: str, labels: dict[str, str], home: str = HOME) -> None:
        self.api.create(VIRTUAL_NODE.path(home), workload.virtual_node(name, labels))
        self.api.create(SERVICE.path(home), workload.twin(name))

    def set_ready(self, number: int, ready: bool) -> None:
        status = {"status": {"conditions": workload.conditions(ready=ready)}}
        self.api.patch(f"{self.pod_path(number)}/status", status)

    def start_rollcall(self, *flags: str, name: str = "rollcall") -> int:
        command = [*ROLLCALL, "run", f"--admin-listen={self.admin}", "--cloud-map-allow=*", *flags]
        return self.sandbox.processes.start(name, command).pid

    def wait_until_ready(self) -> None:
        self.sandbox.processes.wait_for("Rollcall", lambda: answers(f"http://{self.admin}/readyz"))

    def stop(self, name: str) -> None:
        self.sandbox.processes.check()
        self.sandbox.processes.stop(name, signal.SIGTERM)  # which hands the Lease back

    def metrics(self, prefix: str) -> dict[str, float]:
        lines = requests.get(f"http://{self.admin}/metrics", timeout=30).text.splitlines()
        samples = (line.rpartition(" ") for line in lines if line.startswith(prefix))
        return {name: float(value) for name, _, value in samples}

    def quiet(self, *others: int) -> None:
        """Wait until the API server and these processes have next to nothing to do."""
        pids = self.sandbox.processes.pid("kube-apiserver"), *others
        while True:
            before, began = sum(map(cpu_seconds, pids)), time.monotonic()
            time.sleep(1)
            if sum(map(cpu_seconds, pids)) - before < 0.1 * (time.monotonic() - began):
                return


def for_each(act: Callable[[int], object], numbers: Iterable[int]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(act, numbers))


@contextlib.contextmanager
def empty_cluster(directory: Path, apps_per_namespace: int | None = None) -> Iterator[Cluster]:
    with running_sandbox(directory, print) as sandbox:
        sandbox.kubectl("apply", "-f", "-", stdin=crd_manifests())
        for name in ("kubelet", "kube-scheduler", "kube-controller-manager"):
            sandbox.processes.stop(name)  # they would only compete for the CPU
        sandbox.kubectl("delete", "nodes", "--all")
        cluster = Cluster(sandbox, apps_per_namespace)
        for_each(lambda n: cluster.api.create(NODE.path(), workload.node(n)), range(workload.NODES))
        yield cluster
