"""The CPU for one change again, with the Services spread over namespaces, ten to each."""

import tempfile
from pathlib import Path

from benchmarks import outputs
from benchmarks.cluster import empty_cluster
from benchmarks.figures import compare


def main() -> None:
    costs = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        empty_cluster(Path(scratch), apps_per_namespace=10) as cluster,
    ):
        for pods in (5_000, 50_000):
            cluster.grow(pods)
            with outputs.running(cluster) as pid:
                costs[f"{pods:,} pods"] = outputs.cpu_per_change(cluster, pid)
    compare(
        "CPU for a change, many namespaces", "ms", dict(reversed(costs.items())), "at most 1.25x"
    )


if __name__ == "__main__":
    main()
