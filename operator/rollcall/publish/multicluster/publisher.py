"""Runs the three publishers of the Multi-Cluster Services API, each with a queue of its own."""

import asyncio

from rollcall.catalog.state import ClusterState
from rollcall.catalog.status import StatusStore
from rollcall.clients.kube import Kube
from rollcall.publish.multicluster.exports import ExportStatusPublisher
from rollcall.publish.multicluster.imports import ImportPublisher
from rollcall.publish.multicluster.slices import ImportSlices
from rollcall.publish.multicluster.view import View


class MulticlusterPublisher:
    def __init__(self, state: ClusterState, statuses: StatusStore, kube: Kube) -> None:
        self._view = View(state)
        self._slices = ImportSlices(state, self._view, statuses, kube)
        self._imports = ImportPublisher(state, self._view, self._slices, kube)
        self._exports = ExportStatusPublisher(state, self._view, kube)

    async def run(self) -> None:
        with self._view.subscribed():
            async with asyncio.TaskGroup() as tasks:
                for each in (self._slices, self._imports, self._exports):
                    tasks.create_task(each.run())
