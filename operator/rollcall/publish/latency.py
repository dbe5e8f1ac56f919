"""How long changes take to be published."""

import math
import time

from rollcall.catalog.triggers import Change
from rollcall.runtime import metrics


class Latency:
    """Records one output's latencies. Create one when a term begins."""

    def __init__(self, output: str) -> None:
        self._began = math.floor(time.time())
        self._since_trigger = metrics.TRIGGER_TO_PUBLISHED.labels(output)
        self._since_event = metrics.EVENT_TO_PUBLISHED.labels(output)

    def published(self, change: Change) -> None:
        # After a restart every source's trigger is its creation, which may be months ago.
        if change.trigger is not None and change.trigger >= self._began:
            self._since_trigger.observe(max(time.time() - change.trigger, 0))
        if change.received is not None:
            self._since_event.observe(time.monotonic() - change.received)
