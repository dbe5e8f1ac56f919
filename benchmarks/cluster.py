"""A control plane that is filled with the workload, and in which nothing else runs."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path

import requests

from benchmarks import workload
from benchmarks.figures import cpu_seconds
from rollcall.clients.kube import Kube
from rollcall.model.bodies import NAMESPACE, NODE, POD, SERVICE, VIRTUAL_NODE, Kind
from rollcall.runtime.shipped import crd_manifests
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import ROLLCALL, Sandbox, running_sandbox

HOME = "default"
_ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts")


class Cluster:
    """Each app has a Service for Kubernetes to keep, and a twin with a VirtualNode for Rollcall."""

    def __init__(self, sandbox: Sandbox, kube: Kube, apps_per_namespace: int | None) -> None:
        self.sandbox = sandbox
        self.kube = kube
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

    async def grow(self, pods: int) -> None:
        async def add_app(number: int) -> None:
            await self.kube.create(SERVICE.path(self.home(number)), workload.service(f"s{number}"))
            await self.add_twin(f"s{number}", {"app": f"s{number}"}, self.home(number))

        async def add_pod(number: int) -> None:
            await self.kube.create(self.pod_path(number).rpartition("/")[0], workload.pod(number))
            status = {"status": workload.pod_status(number)}
            await self.kube.patch(f"{self.pod_path(number)}/status", status)

        print(f"Growing to {pods:,} pods", flush=True)
        apps = range(self.apps, pods // workload.PODS_PER_SERVICE)
        for name in set(map(self.home, apps)) - {HOME}:
            await self.kube.create(NAMESPACE.path(), NAMESPACE.body({"name": name}))
            await self.kube.create(_ACCOUNT.path(name), _ACCOUNT.body({"name": "default"}))
        await for_each(add_app, apps)
        await for_each(add_pod, range(self.pods, pods))
        self.pods = pods

    async def add_twin(self, name: str, labels: dict[str, str], home: str = HOME) -> None:
        await self.kube.create(VIRTUAL_NODE.path(home), workload.virtual_node(name, labels))
        await self.kube.create(SERVICE.path(home), workload.twin(name))

    async def set_ready(self, number: int, ready: bool) -> None:
        status = {"status": {"conditions": workload.conditions(ready=ready)}}
        await self.kube.patch(f"{self.pod_path(number)}/status", status)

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

    async def quiet(self, *others: int) -> None:
        """Wait until the API server and these processes have next to nothing to do."""
        pids = self.sandbox.processes.pid("kube-apiserver"), *others
        while True:
            before, began = sum(map(cpu_seconds, pids)), time.monotonic()
            await asyncio.sleep(1)
            if sum(map(cpu_seconds, pids)) - before < 0.1 * (time.monotonic() - began):
                return


async def for_each(act: Callable[[int], Awaitable[object]], numbers: Iterable[int]) -> None:
    async def work() -> None:
        for number in shared:
            await act(number)

    shared = iter(numbers)
    await asyncio.gather(*(work() for _ in range(16)))


@contextlib.asynccontextmanager
async def empty_cluster(
    directory: Path, apps_per_namespace: int | None = None
) -> AsyncIterator[Cluster]:
    with contextlib.ExitStack() as stack:
        sandbox = await asyncio.to_thread(stack.enter_context, running_sandbox(directory, print))
        sandbox.kubectl("apply", "-f", "-", stdin=crd_manifests())
        for name in ("kubelet", "kube-scheduler", "kube-controller-manager"):
            sandbox.processes.stop(name)  # they would only compete for the CPU
        sandbox.kubectl("delete", "nodes", "--all")
        async with Kube.connect(str(sandbox.control_plane.kubeconfig)) as kube:
            nodes = range(workload.NODES)
            await for_each(lambda n: kube.create(NODE.path(), workload.node(n)), nodes)
            yield Cluster(sandbox, kube, apps_per_namespace)
