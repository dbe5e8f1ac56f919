"""What happened in a run, how often, and the first invariant that it broke."""

import logging
from collections import Counter


class Violation(AssertionError):  # noqa: N818
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Trace(logging.Handler):
    """It also takes the operator's log, in which an exception fails the run."""

    def __init__(self, loop):
        super().__init__()
        self.lines = []
        self.counts = Counter()
        self.violation = None
        self._loop = loop

    def say(self, actor, text):
        self.lines.append(f"{self._loop.now:9.3f}  {actor:<8}  {text}")

    def count(self, group, name):
        self.counts[group, name] += 1

    def fail(self, invariant, detail):
        """Stop the run. Raising here would let the operator catch it."""
        if self.violation is None:
            self.violation = Violation(invariant, detail)
            self.say("ORACLE", str(self.violation))
            self._loop.stop()

    def emit(self, record):
        if record.exc_info or record.levelno >= logging.ERROR:
            self.fail("no-exception", self.format(record))
        else:
            self.say("log", record.getMessage())
