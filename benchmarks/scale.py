"""Everything that needs a large cluster, on one that grows to 5,000, 10,000 and 50,000 pods."""

import sys
import tempfile
from pathlib import Path

from benchmarks import dns_speed, outputs, slices
from benchmarks.cluster import Cluster, empty_cluster
from benchmarks.figures import compare, peak_mib


def measure(cluster: Cluster) -> None:
    cluster.grow(5_000)
    with outputs.running(cluster) as pid:
        small = outputs.costs(cluster, pid)
    outputs.ask_for_cloud_map(cluster, False)
    cluster.grow(10_000)
    slices.measure(cluster)
    dns_speed.measure(cluster)
    with outputs.running(cluster):
        pass  # so that everything is published before memory is first read
    turnover(cluster)
    outputs.ask_for_cloud_map(cluster, False)
    cluster.grow(50_000)
    slices.measure(cluster)
    with outputs.running(cluster) as pid:
        for layout, large in (outputs.costs(cluster, pid)).items():
            sizes = {"50,000 pods": large, "5,000 pods": small[layout]}
            compare(f"CPU for a change, {layout}", "ms", sizes, "at most 1.25x")
        outputs.call_latency(cluster)
        outputs.at_rest(cluster)
        outputs.thousand_instances(cluster)
        print(f"Peak memory with Cloud Map and identity: {peak_mib(pid):.0f} MiB")
    turnover(cluster)


def turnover(cluster: Cluster) -> None:
    print(cluster.sandbox.run(sys.executable, "-m", "benchmarks.turnover"), end="", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, empty_cluster(Path(scratch)) as cluster:
        measure(cluster)


if __name__ == "__main__":
    dns_speed.require_dnsperf()
    main()
