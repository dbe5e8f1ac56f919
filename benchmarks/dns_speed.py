"""Rollcall's DNS beside CoreDNS (kubernetes plugin and cache), on one control plane, by dnsperf."""

import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.cluster import Cluster, empty_cluster
from benchmarks.figures import ROUNDS, compare, peak_mib
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.programs import install
from rollcall.sandbox.sandbox import Sandbox

NAMES, SECONDS = 100, 4


class Run(NamedTuple):
    rate: float
    lost: int
    latencies: list[float]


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


def race(title: str, ports: dict[str, int], queries: Path, expected: str) -> float:
    """Returns CoreDNS's rate."""
    rates: dict[str, list[float]] = {name: [] for name in ports}
    for _ in range(ROUNDS):
        for name, port in ports.items():
            rates[name].append(dnsperf(port, queries, expected, "-l", str(SECONDS)).rate)
    compare(title, "a second", rates)
    return statistics.median(rates["CoreDNS"])


def during_a_relist(cluster: Cluster, pid: int, port: int, queries: Path, rate: float) -> None:
    listings = 'rollcall_watch_listings_total{kind="Pod"}'
    before = cluster.metrics(listings)

    # An operator that has lost sight of its Lease for this long lists everything again.
    os.kill(pid, signal.SIGSTOP)
    time.sleep(11)

    def relisted() -> None:
        os.kill(pid, signal.SIGCONT)
        while cluster.metrics(listings) == before:
            time.sleep(0.5)

    options = "-l", "120", "-Q", str(round(rate)), "-q", "2000", "-v"
    run = dnsperf(port, queries, "NOERROR", *options, until=relisted)
    p99, worst = run.latencies[len(run.latencies) * 99 // 100], run.latencies[-1]
    print(
        f"While relisting {cluster.pods:,} pods, {len(run.latencies) / run.rate:.0f} s: "
        f"asked {rate:,.0f}/s, achieved {run.rate:,.0f}/s, "
        f"{run.lost} lost, p99 {p99 * 1000:.1f} ms, maximum {worst * 1000:.1f} ms"
    )


def measure(cluster: Cluster) -> None:
    sandbox, [port] = cluster.sandbox, free_ports(1)
    existing, missing = sandbox.state / "existing", sandbox.state / "missing"
    existing.write_text("".join(f"s{n}.default.svc.cluster.local A\n" for n in range(NAMES)))
    missing.write_text("".join(f"m{n}.default.svc.cluster.local A\n" for n in range(1_000_000)))
    pid = cluster.start_rollcall("--no-cloud-map", f"--dns-listen=127.0.0.1:{port}")
    ports = {"Rollcall": port, "CoreDNS": start_coredns(sandbox)}
    cluster.wait_until_ready()
    cluster.quiet(pid)
    baseline = race("Existing names", ports, existing, "NOERROR")
    race("Distinct missing names", ports, missing, "NXDOMAIN")
    for _ in range(ROUNDS):
        during_a_relist(cluster, pid, port, existing, baseline / 4)
    print(f"Peak memory with DNS: {peak_mib(pid):.0f} MiB, worker {peak_mib(child_of(pid)):.0f}")
    for name in ("rollcall", "coredns"):
        cluster.stop(name)


def child_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def require_dnsperf() -> None:
    if not shutil.which("dnsperf"):
        sys.exit("This needs dnsperf. On Debian or Ubuntu: apt-get install dnsperf")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, empty_cluster(Path(scratch)) as cluster:
        cluster.grow(10_000)
        measure(cluster)


if __name__ == "__main__":
    require_dnsperf()
    main()
