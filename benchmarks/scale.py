"""Everything that needs a large cluster, on one that grows to 5,000, 10,000 and 50,000 pods."""

import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks import dns_speed, outputs, slices
from benchmarks.cluster import Cluster, empty_cluster
from benchmarks.figures import compare, peak_mib


async def measure(cluster: Cluster) -> None:
    await cluster.grow(5_000)
    async with outputs.running(cluster) as pid:
        small = await outputs.costs(cluster, pid)
    await outputs.ask_for_cloud_map(cluster, False)
    await cluster.grow(10_000)
    await slices.measure(cluster)
    await dns_speed.measure(cluster)
    async with outputs.running(cluster):
        pass  # so that everything is published before memory is first read
    turnover(cluster)
    await outputs.ask_for_cloud_map(cluster, False)
    await cluster.grow(50_000)
    await slices.measure(cluster)
    async with outputs.running(cluster) as pid:
        for layout, large in (await outputs.costs(cluster, pid)).items():
            sizes = {"50,000 pods": large, "5,000 pods": small[layout]}
            compare(f"CPU for a change, {layout}", "ms", sizes, "at most 1.25x")
        await outputs.call_latency(cluster)
        await outputs.at_rest(cluster)
        await outputs.thousand_instances(cluster)
        print(f"Peak memory with Cloud Map and identity: {peak_mib(pid):.0f} MiB")
    turnover(cluster)


def turnover(cluster: Cluster) -> None:
    print(cluster.sandbox.run(sys.executable, "-m", "benchmarks.turnover"), end="", flush=True)


async def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        async with empty_cluster(Path(scratch)) as cluster:
            await measure(cluster)


if __name__ == "__main__":
    dns_speed.require_dnsperf()
    uvloop.run(main())
