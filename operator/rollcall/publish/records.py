"""What Rollcall must remember between runs, in one ConfigMap that Helm does not own.

Each entry is a JSON object with a format `version`. One that this process cannot call its own is
reported and left exactly as it is.
"""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, Self, TypeVar

from rollcall.clients.kube import Kube, KubeError
from rollcall.model.bodies import CONFIG_MAP, Body
from rollcall.model.problems import RollcallError

log = logging.getLogger(__name__)

CONFIG_MAP_NAME = "rollcall-records"
FORMAT_VERSION = 1


class RecordStore:
    """The ConfigMap. Writes that arrive while one is under way go out together in the next."""

    def __init__(self, kube: Kube, namespace: str, data: dict[str, str]) -> None:
        self.data = data
        self.ours: set[str] = set()
        self._kube = kube
        self._namespace = namespace
        self._unwritten: dict[str, str | None] = {}
        self._unconfirmed: set[str] = set()
        self._turn = asyncio.Lock()

    @classmethod
    async def load(cls, kube: Kube, namespace: str) -> Self:
        stored = await kube.get(CONFIG_MAP.path(namespace, CONFIG_MAP_NAME)) or {}
        return cls(kube, namespace, dict(stored.get("data") or {}))

    def entries_of(self, kind: str) -> list[tuple[str, str]]:
        return [(name, text) for name, text in self.data.items() if name.startswith(f"{kind}.")]

    async def write(self, name: str, text: str | None) -> None:
        """Store an entry, or with None remove it, and return once that is confirmed."""
        if text is None:
            self.ours.discard(name)
        else:
            self.ours.add(name)
        self._unwritten[name] = text
        async with self._turn:
            if name not in self._unwritten and self._holds(name, text):
                return
            batch, self._unwritten = self._unwritten | {name: text}, {}
            await self._send(batch)

    def _holds(self, name: str, text: str | None) -> bool:
        """Whether this is stored for certain. A write that failed may have landed all the same."""
        return name not in self._unconfirmed and self.data.get(name) == text

    async def restore(self) -> None:
        """Put back our entries, if someone has deleted or edited them."""
        async with self._turn:
            stored = (await self.load(self._kube, self._namespace)).data
            ours = {name: text for name, text in self.data.items() if name in self.ours}
            self.data = stored | ours
            if lost := {name: text for name, text in ours.items() if stored.get(name) != text}:
                log.warning("Restoring %d records in %s.", len(lost), CONFIG_MAP_NAME)
                await self._send(lost)

    async def _send(self, batch: Mapping[str, str | None]) -> None:
        path = CONFIG_MAP.path(self._namespace, CONFIG_MAP_NAME)
        merged = {name: text for name, text in {**self.data, **batch}.items() if text is not None}
        self._unconfirmed.update(batch)
        try:
            if await self._kube.patch(path, {"data": batch}) is None:
                metadata = {
                    "name": CONFIG_MAP_NAME,
                    "labels": {"app.kubernetes.io/name": "rollcall"},
                }
                body = CONFIG_MAP.body(metadata, data=merged)
                await self._kube.create(CONFIG_MAP.path(self._namespace), body)
        except KubeError as error:
            where = f"{self._namespace}/{CONFIG_MAP_NAME}"
            raise RollcallError(
                "CannotRecord", f"Cannot write the ConfigMap {where}. {error}"
            ) from error
        self.data = merged
        self._unconfirmed.difference_update(batch)


class RecordGuard:
    def __init__(self, store: RecordStore, period: float) -> None:
        self._store = store
        self._period = period

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            try:
                await self._store.restore()
            except RollcallError as error:
                log.warning("Cannot check the records. %s", error)


class Storable(Protocol):
    def to_json(self) -> Body: ...


K = TypeVar("K")
R = TypeVar("R", bound=Storable)


class Records(Generic[K, R]):
    """The entries of one kind that belong to one scope, such as a cluster and a region."""

    def __init__(
        self, store: RecordStore, kind: str, scope: Body, parse: Callable[[Body], tuple[K, R]]
    ) -> None:
        self.known: dict[K, R] = {}
        self._unconfirmed: set[K] = set()
        self._store = store
        self._kind = kind
        self._scope = {"version": FORMAT_VERSION, **scope}
        self._parse = parse
        for name, text in store.entries_of(kind):
            self._load(name, text)

    def holds(self, key: K, record: R | None) -> bool:
        """Whether this record, or with None no record, is what is stored for certain."""
        return self.known.get(key) == record and key not in self._unconfirmed

    async def save(self, key: K, record: R) -> None:
        text = json.dumps({**self._scope, **record.to_json()}, separators=(",", ":"))
        await self._write(key, text)
        self.known[key] = record

    async def remove(self, key: K) -> None:
        await self._write(key, None)
        self.known.pop(key, None)

    async def _write(self, key: K, text: str | None) -> None:
        self._unconfirmed.add(key)
        await self._store.write(self._name(key), text)
        self._unconfirmed.discard(key)

    def _name(self, key: K) -> str:
        digest = hashlib.sha256(json.dumps([*self._scope.values(), str(key)]).encode())
        return f"{self._kind}.{digest.hexdigest()[:24]}"

    def _load(self, name: str, text: str) -> None:
        try:
            raw = json.loads(text)
            others = [f"{k} {raw[k]}" for k, ours in self._scope.items() if raw[k] != ours]
            if others:
                log.warning("Leaving the record %s alone: it is for %s.", name, ", ".join(others))
                return
            key, record = self._parse(raw)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("Leaving the record %s alone: it cannot be read (%r).", name, error)
        else:
            self.known[key] = record
            self._store.ours.add(name)
