"""Reading a process's costs, and printing a comparison."""

import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

ROUNDS = int(os.environ.get("ROUNDS", "3"))


def cpu_seconds(pid: int) -> float:
    """Of all its live threads, to the nanosecond."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def peak_mib(pid: int) -> float:
    return _status(pid, "VmHWM") / 1024


def resident_mib(pid: int) -> float:
    return _status(pid, "VmRSS") / 1024


def p99(samples: Sequence[float]) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[98]


def compare(title: str, unit: str, rounds: Mapping[str, Sequence[float]], target: str = "") -> None:
    """The first of `rounds` is divided by the second."""
    medians = {name: statistics.median(each) for name, each in rounds.items()}
    shown = (
        f"{name} {_short(medians[name])} {unit} ({_short(min(each))}-{_short(max(each))})"
        for name, each in rounds.items()
    )
    ours, theirs = medians.values()
    goal = f" (target: {target})" if target else ""
    print(f"{title}: {', '.join(shown)}; {ours / theirs:.2f}x{goal}", flush=True)


def _short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _status(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0])
