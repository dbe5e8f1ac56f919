"""The CPU for one change again, with the Services spread over namespaces, ten to each."""

import tempfile
from pathlib import Path

import uvloop

from benchmarks import outputs
from benchmarks.cluster import empty_cluster
from benchmarks.figures import compare


async def main() -> None:
    costs = {}
    with tempfile.TemporaryDirectory() as scratch:
        async with empty_cluster(Path(scratch), apps_per_namespace=10) as cluster:
            for pods in (5_000, 50_000):
                await cluster.grow(pods)
                async with outputs.running(cluster) as pid:
                    costs[f"{pods:,} pods"] = await outputs.cpu_per_change(cluster, pid)
    compare(
        "CPU for a change, many namespaces", "ms", dict(reversed(costs.items())), "at most 1.25x"
    )


if __name__ == "__main__":
    uvloop.run(main())
