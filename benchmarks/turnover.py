"""The operator's memory before and after 200,000 pod replacements.

It runs here in full, against the cluster, and the replacements are fed to its Pod handler.
"""

import asyncio
import os
import uuid
from typing import Any
from unittest import mock

import uvloop

from benchmarks import workload
from benchmarks.figures import resident_mib
from rollcall import app
from rollcall.runtime.collector import TRIM_PERIOD
from rollcall.runtime.settings import Settings
from rollcall.runtime.values import Address
from rollcall.watch.handlers import watch_specs
from rollcall.watch.informer import WatchSpec

REPLACEMENTS = 200_000


async def mib_at_rest() -> float:
    while True:
        before = os.times().user
        await asyncio.sleep(2)
        if os.times().user - before < 0.1:
            await asyncio.sleep(2 * TRIM_PERIOD)  # for idle connections to close, and a trim
            return resident_mib(os.getpid())


async def replace(handler: WatchSpec, uids: list[str]) -> None:
    """Each pod's successor has a new name, UID and address."""
    for serial in range(REPLACEMENTS):
        number = serial % len(uids)
        status = workload.pod_status(len(uids) + serial)
        body = workload.as_stored(workload.pod(number), status=status)
        handler.drop(uids[number])
        uids[number] = str(uuid.uuid4())
        body["metadata"].update(name=f"pod-{len(uids) + serial}", uid=uids[number])
        handler.put(body)
        if serial % 50 == 49:
            await asyncio.sleep(0)
        if serial % 50_000 == 49_999:
            print(f"After {serial + 1:,}: {resident_mib(os.getpid()):.0f} MiB", flush=True)


async def main() -> None:
    def noting(*arguments: Any) -> list[WatchSpec]:
        started.set_result((specs := watch_specs(*arguments), arguments[1].catalog))
        return specs

    started = asyncio.get_running_loop().create_future()
    with mock.patch.object(app, "watch_specs", noting):
        running = asyncio.create_task(app.run(Settings(admin_listen=Address("127.0.0.1", 0))))
        specs, catalog = await started
    before = await mib_at_rest()
    uids = sorted(catalog.pods, key=lambda uid: int(catalog.pods[uid].name.removeprefix("pod-")))
    await replace(specs[0], uids)
    after = await mib_at_rest()
    print(
        f"Memory after {REPLACEMENTS:,} replacements: {after:.0f} MiB, from {before:.0f}; "
        f"{after / before:.2f}x (target: at most 1.1x)"
    )
    running.cancel()
    await asyncio.wait([running])


if __name__ == "__main__":
    uvloop.run(main())
