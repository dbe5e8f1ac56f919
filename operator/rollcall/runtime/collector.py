"""Python's cycle collector, tuned for a process that holds and parses very many objects."""

import gc


def tune_collector() -> None:
    # A listing allocates millions of short-lived, acyclic objects; scanning them finds nothing.
    # The threshold is well above what one of its pages holds.
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
