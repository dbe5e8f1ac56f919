"""Python's cycle collector, tuned for a process that holds and parses very many objects."""

import gc


def tune_collector() -> None:
    # A listing allocates millions of short-lived, acyclic objects; scanning them finds nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
