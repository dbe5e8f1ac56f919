"""Counts work, so that a test of cost does not depend on the machine's speed."""

import contextlib
import sys
from collections import Counter


class Counted(str):
    """Text that is hashed and compared in Python, so that scans by built-in code count too."""

    __slots__ = ()

    def __eq__(self, other):
        return str.__eq__(self, other)

    def __hash__(self):
        return str.__hash__(self)


@contextlib.contextmanager
def counting_lines():
    """Count the lines of Python that a block runs, by file."""
    counts, previous = Counter(), sys.gettrace()

    def trace(frame, event, argument):
        counts[frame.f_code.co_filename] += event == "line"
        return trace

    sys.settrace(trace)
    try:
        yield counts
    finally:
        sys.settrace(previous)


def lines_run(action):
    """Call a function, and return how many lines of Python that ran."""
    with counting_lines() as counts:
        action()
    return counts.total()
