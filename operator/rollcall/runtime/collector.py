"""Memory management, tuned for a process that holds and parses very many objects."""

import asyncio
import ctypes
import gc
from collections.abc import Hashable

# The collector counts objects, and each request leaves a few in a cycle that holds its whole body.
_USUAL = 2_000, 10, 10
# A listing allocates millions of short-lived, acyclic objects, and scanning them finds nothing.
# This is well above what one of its pages holds.
_WHILE_LISTING = 200_000, 10, 10

TRIM_PERIOD = 30.0

_listings: set[Hashable] = set()


def tune_collector() -> None:
    gc.freeze()
    gc.set_threshold(*_USUAL)
    gc.enable()


def note_listing(which: Hashable, *, under_way: bool) -> None:
    if under_way:
        _listings.add(which)
    else:
        _listings.discard(which)
    gc.set_threshold(*(_WHILE_LISTING if _listings else _USUAL))


async def keep_trimming() -> None:
    """Return free heap pages to the system periodically, which glibc does only if asked."""
    while trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.sleep(TRIM_PERIOD)
        trim(0)
