"""The ConfigMaps that hold the records, as named pieces of text.

Their names are fixed, so that RBAC can grant these and no others.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from typing import Self

from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import CONFIG_MAP
from rollcall.model.problems import RollcallError, count_of
from rollcall.publish.records.room import Room

log = logging.getLogger(__name__)

FORMAT_1_NAME = "rollcall-records"
SHARD_NAMES = tuple(f"rollcall-records-{number}" for number in range(64))
CONFIG_MAP_NAMES = (FORMAT_1_NAME, *SHARD_NAMES)

_READS_AT_ONCE = 16


class RecordMap:
    """One ConfigMap. Writes that arrive while one is under way go out together in the next."""

    def __init__(self, kube: Kube, namespace: str, name: str) -> None:
        self.data: dict[str, str] = {}
        self.room = Room()
        self._kube = kube
        self._namespace = namespace
        self._name = name
        self._ours: set[str] = set()
        self._unwritten: dict[str, str | None] = {}
        self._unconfirmed: set[str] = set()
        self._turn = asyncio.Lock()

    async def load(self) -> None:
        self.data = await self._read()
        for name, text in self.data.items():
            self.room.charge(name, "", _size(name, text))

    def claim(self, name: str, payer: str) -> None:
        """Take an entry that was loaded to be this process's own."""
        self._ours.add(name)
        self.room.charge(name, payer, _size(name, self.data[name]))

    async def put(self, name: str, text: str, payer: str) -> None:
        """Store an entry, and return once that is confirmed."""
        self.room.check(name, payer, _size(name, text))
        self.room.charge(name, payer, _size(name, text))
        self._ours.add(name)
        await self._write(name, text)

    async def remove(self, name: str) -> None:
        self._ours.discard(name)
        await self._write(name, None)
        self.room.release(name)

    async def restore(self) -> None:
        """Put back our entries, if someone has deleted or edited them."""
        if not self._ours:
            return
        async with self._turn:
            stored = await self._read()
            ours = {name: text for name, text in self.data.items() if name in self._ours}
            self.data = stored | ours
            if lost := {name: text for name, text in ours.items() if stored.get(name) != text}:
                log.warning("Restoring %s in %s.", count_of(len(lost), "record"), self._name)
                await self._send(lost)

    async def _read(self) -> dict[str, str]:
        stored = await self._kube.get(CONFIG_MAP.path(self._namespace, self._name)) or {}
        return dict(stored.get("data") or {})

    async def _write(self, name: str, text: str | None) -> None:
        self._unwritten[name] = text
        async with self._turn:
            # A write that failed may have landed all the same.
            is_stored = name not in self._unconfirmed and self.data.get(name) == text
            if name not in self._unwritten and is_stored:
                return
            batch, self._unwritten = self._unwritten | {name: text}, {}
            await self._send(batch)

    async def _send(self, batch: Mapping[str, str | None]) -> None:
        path = CONFIG_MAP.path(self._namespace, self._name)
        merged = {name: text for name, text in {**self.data, **batch}.items() if text is not None}
        self._unconfirmed.update(batch)
        try:
            if await self._kube.patch(path, {"data": batch}) is None:
                metadata = {"name": self._name, "labels": {"app.kubernetes.io/name": "rollcall"}}
                body = CONFIG_MAP.body(metadata, data=merged)
                await self._kube.create(CONFIG_MAP.path(self._namespace), body)
        except KubeError as error:
            cause = f"Cannot write the ConfigMap {self._namespace}/{self._name}. {error}"
            raise RollcallError("CannotRecord", cause) from error
        self.data = merged
        self._unconfirmed.difference_update(batch)


class RecordStore:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.maps = {name: RecordMap(kube, namespace, name) for name in CONFIG_MAP_NAMES}

    @classmethod
    async def load(cls, kube: Kube, namespace: str, shards: Iterable[str] = SHARD_NAMES) -> Self:
        store = cls(kube, namespace)
        # A migrating record is written to its shard before it leaves here, so none is missed.
        await store.maps[FORMAT_1_NAME].load()
        unread = [store.maps[name] for name in shards]
        for start in range(0, len(unread), _READS_AT_ONCE):
            await asyncio.gather(*(each.load() for each in unread[start : start + _READS_AT_ONCE]))
        return store


class RecordGuard:
    def __init__(self, store: RecordStore, period: float) -> None:
        self._store = store
        self._period = period

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            try:
                for each in self._store.maps.values():
                    await each.restore()
            except RollcallError as error:
                log.warning("Cannot check the records. %s", error)


def _size(name: str, text: str) -> int:
    return len(name) + len(text.encode())
