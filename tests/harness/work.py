"""Counts work, so that a test of cost does not depend on the machine's speed."""

import sys


class Counted(str):
    """Text that is hashed and compared in Python, so that scans by built-in code count too."""

    __slots__ = ()

    def __eq__(self, other):
        return str.__eq__(self, other)

    def __hash__(self):
        return str.__hash__(self)


def lines_run(action):
    """Call a function, and return how many lines of Python that ran."""
    count, previous = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return count
