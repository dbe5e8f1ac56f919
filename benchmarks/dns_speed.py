"""Rollcall's DNS beside CoreDNS (kubernetes plugin and cache), on one control plane, by dnsperf."""

import asyncio
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import requests

from rollcall.clients.kube import Kube
from rollcall.model.bodies import LEASE, POD, SERVICE, Body
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.programs import install
from rollcall.sandbox.sandbox import Sandbox, running_sandbox

PODS, SERVICES, NAMES, ROUNDS, SECONDS = 10_000, 200, 100, 3, 4


class Run(NamedTuple):
    rate: float
    lost: int
    latencies: list[float]


def pod(number: int) -> Body:
    """About 4 KB once it is stored."""
    env = [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(14)]
    container = {"name": "app", "image": "app", "env": env, "ports": [{"containerPort": 8080}]}
    metadata = {"name": f"pod-{number}", "labels": {"app": f"s{number % SERVICES}"}}
    return POD.body(
        metadata, spec={"nodeName": f"node-{number % 4 + 1}", "containers": [container]}
    )


async def populate(kubeconfig: str) -> None:
    async def add_pod(number: int) -> None:
        await kube.create(POD.path("default"), pod(number))
        ready = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
        status = {"podIP": f"198.18.{number // 250}.{number % 250 + 1}", "conditions": ready}
        await kube.patch(POD.path("default", f"pod-{number}/status"), {"status": status})

    async def add_service(number: int) -> None:
        spec = {"selector": {"app": f"s{number}"}, "ports": [{"name": "http", "port": 80}]}
        await kube.create(SERVICE.path("default"), SERVICE.body({"name": f"s{number}"}, spec=spec))

    async def in_batches(add: Callable[[int], Awaitable[None]], count: int) -> None:
        for start in range(0, count, 25):
            await asyncio.gather(*map(add, range(start, start + 25)))

    async with Kube.connect(kubeconfig) as kube:
        await in_batches(add_service, SERVICES)
        await in_batches(add_pod, PODS)


def start_coredns(sandbox: Sandbox) -> int:
    [port], corefile = free_ports(1), sandbox.state / "Corefile"
    plugin = f"kubernetes {{\n kubeconfig {sandbox.control_plane.kubeconfig} rollcall-sandbox\n }}"
    corefile.write_text(f"cluster.local:{port} {{\n bind 127.0.0.1\n cache\n {plugin}\n}}\n")
    processes = sandbox.processes
    processes.start("coredns", [install(["coredns"], print) / "bin/coredns", "-conf", corefile])
    processes.wait_for("CoreDNS", lambda: "CoreDNS-" in processes.log("coredns").read_text())
    return port


def dnsperf(
    port: int, queries: Path, expected: str, *options: str, until: Callable[[], None] | None = None
) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        command = ["dnsperf", "-s", "127.0.0.1", "-p", str(port), "-d", str(queries), *options]
        with subprocess.Popen(command, stdout=output) as process:
            if until:
                try:
                    until()
                finally:
                    process.send_signal(signal.SIGINT)
        output.seek(0)
        text = output.read()
    summary = dict(re.findall(r"^ +([A-Z][\w ]+): +(.*)$", text, re.MULTILINE))
    if not re.fullmatch(rf"{expected} \d+ \(100.00%\)", summary["Response codes"]):
        sys.exit(f"Wrong answers on port {port}: {summary['Response codes']}")
    latencies = sorted(map(float, re.findall(r"^> [A-Z]+ \S+ \S+ ([\d.]+)$", text, re.MULTILINE)))
    return Run(
        float(summary["Queries per second"]), int(summary["Queries lost"].split()[0]), latencies
    )


def compare(title: str, ports: dict[str, int], queries: Path, expected: str) -> float:
    """Returns CoreDNS's rate."""
    rates: dict[str, list[float]] = {name: [] for name in ports}
    for _ in range(ROUNDS):
        for name, port in ports.items():
            rates[name].append(dnsperf(port, queries, expected, "-l", str(SECONDS)).rate)
    medians = {name: statistics.median(each) for name, each in rates.items()}
    shown = (
        f"{name} {medians[name]:,.0f}/s ({min(r):,.0f}-{max(r):,.0f})" for name, r in rates.items()
    )
    print(f"{title}: {', '.join(shown)}; {medians['Rollcall'] / medians['CoreDNS']:.2f}x")
    return medians["CoreDNS"]


def metric(admin: str, sample: str) -> float:
    text = requests.get(f"{admin}/metrics", timeout=30).text
    return float(text.partition(f"\n{sample} ")[2].split()[0])


def during_a_relist(sandbox: Sandbox, admin: str, queries: Path, rate: float) -> None:
    listings = 'rollcall_watch_listings_total{kind="Pod"}'
    before = metric(admin, listings)

    def relisted() -> None:
        """The operator lists everything again when it wins its Lease back."""
        patch = '{"spec": {"holderIdentity": "benchmark", "leaseDurationSeconds": 1}}'
        sandbox.kubectl("patch", LEASE.plural, "rollcall", "--type=merge", "-p", patch)
        while metric(admin, listings) == before:
            time.sleep(0.5)

    options = "-l", "120", "-Q", str(round(rate)), "-q", "2000", "-v"
    run = dnsperf(sandbox.dns_port, queries, "NOERROR", *options, until=relisted)
    p99, worst = run.latencies[len(run.latencies) * 99 // 100], run.latencies[-1]
    print(
        f"While relisting {PODS:,} pods, {len(run.latencies) / run.rate:.0f} s: "
        f"asked {rate:,.0f}/s, achieved {run.rate:,.0f}/s, "
        f"{run.lost} lost, p99 {p99 * 1000:.1f} ms, maximum {worst * 1000:.1f} ms"
    )


def peak_memory(pid: int) -> str:
    status = Path(f"/proc/{pid}/status").read_text()
    return f"{int(status.partition('VmHWM:')[2].split()[0]) // 1024} MiB"


def main(directory: Path) -> None:
    existing, missing = directory / "existing", directory / "missing"
    existing.write_text("".join(f"s{n}.default.svc.cluster.local A\n" for n in range(NAMES)))
    missing.write_text("".join(f"m{n}.default.svc.cluster.local A\n" for n in range(1_000_000)))
    with running_sandbox(directory, print) as sandbox:
        for name in ("kubelet", "kube-scheduler", "kube-controller-manager"):
            sandbox.processes.stop(name)  # they would only compete for the CPU
        print(f"Creating {PODS:,} pods in {SERVICES} Services")
        asyncio.run(populate(str(sandbox.control_plane.kubeconfig)))
        admin = sandbox.start_operator()
        ports = {"Rollcall": sandbox.dns_port, "CoreDNS": start_coredns(sandbox)}
        time.sleep(5)  # for the first writes and the API server's garbage to pass
        baseline = compare("Existing names", ports, existing, "NOERROR")
        compare("Distinct missing names", ports, missing, "NXDOMAIN")
        for _ in range(ROUNDS):
            during_a_relist(sandbox, admin, existing, baseline / 4)
        pid = sandbox.processes.pid("rollcall")
        worker = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        print(f"Peak memory: operator {peak_memory(pid)}, DNS worker {peak_memory(worker)}")


if __name__ == "__main__":
    if not shutil.which("dnsperf"):
        sys.exit("This needs dnsperf. On Debian or Ubuntu: apt-get install dnsperf")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
