"""A stand-in for the Kube client that holds only ConfigMaps, for tests of the records."""

import asyncio
import json
import math

from rollcall.clients.kube import KubeError
from rollcall.model.cloudmap import Target
from rollcall.model.sources import SourceKey
from rollcall.publish.cloudmap.record import ServiceRecord, service_records
from rollcall.publish.records.store import RecordStore

CLUSTER_UID = "0b1f4a52-6f1d-4a0e-9d55-3c1f0c6b7a11"
ARN = "arn:aws:servicediscovery:us-east-1:123456789012:namespace/ns-0123456789abcdef"


class ConfigMaps:
    def __init__(self):
        self.data = {}
        self.writes_left = math.inf
        """After this many, each write fails."""

    def records(self):
        return [json.loads(text) for data in self.data.values() for text in data.values()]

    async def store(self):
        return await RecordStore.load(self, "state")

    async def service_records(self):
        """As a new leader would find them."""
        return service_records(await self.store(), CLUSTER_UID, "us-east-1")

    async def get(self, path):
        name = path.rpartition("/")[2]
        return {"data": self.data[name]} if name in self.data else None

    async def create(self, path, body):
        return await self._write(body["metadata"]["name"], body["data"])

    async def patch(self, path, patch):
        name = path.rpartition("/")[2]
        if name not in self.data:
            return None
        return await self._write(name, self.data[name] | patch["data"])

    async def _write(self, name, data):
        await asyncio.sleep(0)
        data = {key: text for key, text in data.items() if text is not None}
        self.writes_left -= 1
        if self.writes_left < 0:
            raise KubeError(0, "It did not answer in time.")
        assert sum(len(key + text) for key, text in data.items()) <= 2**20
        self.data[name] = data
        return {}


def record(service, *namespaces, sources=1, **fields):
    """A record of a usual size, with so many sources in each of these namespaces."""
    keys = [
        SourceKey("virtualnode", n, f"{service}-{i}") for n in namespaces for i in range(sources)
    ]
    usual = ServiceRecord(
        Target("production.internal", service),
        ARN,
        "srv-0123456789abcdef",
        dict.fromkeys(keys, CLUSTER_UID),
    )
    return usual._replace(**fields)


async def save(records, *new):
    await asyncio.gather(*(records.save(each.target, each) for each in new))
