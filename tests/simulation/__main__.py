"""Run seeds of the simulation: python -m tests.simulation 1-1000"""

import argparse
import gc
import itertools
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from tests.simulation import seams
from tests.simulation.breakages import BREAKAGES
from tests.simulation.trace import Violation
from tests.simulation.workload import FEATURES, Run

_LINES_OF_A_FAILURE = 40


class Outcome(NamedTuple):
    seed: int
    invariant: str | None
    failure: str | None
    lines: list[str]
    counts: Counter
    cpu_seconds: float


def play(options, seed):
    began, run = time.process_time(), Run(seed, options.without, options.only)
    invariant = failure = None
    if options.breakage:
        BREAKAGES[options.breakage].apply()
    try:
        run.play()
    except Violation as violation:
        invariant, failure = violation.invariant, str(violation)
    except Exception:
        invariant, failure = "simulation-error", f"simulation-error: {traceback.format_exc()}"
    trace = run.sim.trace
    lines = trace.lines if options.trace else trace.lines[-_LINES_OF_A_FAILURE:]
    return Outcome(seed, invariant, failure, lines, trace.counts, time.process_time() - began)


def outcomes(options):
    """Each seed has a process of its own, so that none depends on those that ran before it."""
    seams.service_model()
    gc.freeze()
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        yield from pool.imap(partial(play, options), options.seeds)


def print_coverage(counts):
    for group, rows in itertools.groupby(sorted(counts.items()), lambda row: row[0][0]):
        print(f"\n{group}")
        for (_, name), count in rows:
            print(f"{count:9,}  {name}")


def seed_range(text):
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.simulation")
    parser.add_argument("seeds", type=seed_range, help="FIRST-LAST, or one seed")
    parser.add_argument("--trace", action="store_true", help="print each trace, as for one seed")
    parser.add_argument("--without", nargs="+", default=(), choices=FEATURES, metavar="FEATURE")
    parser.add_argument("--only", nargs="+", default=(), choices=FEATURES, metavar="FEATURE")
    parser.add_argument("--breakage", choices=BREAKAGES, help="break the operator on purpose")
    parser.add_argument("--stop-at", metavar="INVARIANT", help="stop once a seed has broken this")
    parser.add_argument("--jobs", type=int, help="how many seeds run at once; default: one a core")
    options = parser.parse_args()
    options.trace |= len(options.seeds) == 1
    return options


def main():
    options = parse_options()
    counts, failed, played, cpu_seconds = Counter(), defaultdict(list), 0, 0.0
    for outcome in outcomes(options):
        counts += outcome.counts
        played += 1
        cpu_seconds += outcome.cpu_seconds
        if outcome.failure or options.trace:
            print(f"The trace of seed {outcome.seed}:", *outcome.lines, sep="\n")
        if outcome.failure:
            failed[outcome.invariant].append(outcome.seed)
            print(f"Seed {outcome.seed} breaks {outcome.failure}\n", flush=True)
        if options.stop_at in failed:
            break
    if not options.trace:
        print_coverage(counts)
    passed = played - sum(map(len, failed.values()))
    print(f"\n{passed} of {played} seeds passed, in {cpu_seconds:.1f} s of CPU time.")
    for invariant, seeds in sorted(failed.items()):
        print(f"Broke {invariant}:", *seeds)
    if failed and not options.trace:
        print("For the whole trace of one: make simulate SEEDS=N")
    return 1 if failed else 0


if __name__ == "__main__":
    # The order of a set of strings depends on this, which Python reads only as it starts.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
