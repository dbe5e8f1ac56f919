"""Typed records, and how each is stored in the two formats.

An entry is a JSON object with a format `version`. One that this process cannot call its own is
reported and left exactly as it is.

Format 2 spreads the entries over shards by their names. Format 1 had them all in one ConfigMap,
and is all that earlier releases read. Saving a record writes format 2 first and removes format 1
after that, so a record that is found in format 1 is migrated by saving it, and a kill at any step
leaves it in one or both.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Generic, Protocol, Self, TypeVar

from rollcall.model.bodies import Body
from rollcall.publish.records.room import NoRoomError
from rollcall.publish.records.store import FORMAT_1_NAME, SHARD_NAMES, RecordMap, RecordStore

log = logging.getLogger(__name__)


class Record(Protocol):
    @property
    def namespaces(self) -> Collection[str]:
        """The Kubernetes namespaces whose sources it is for. One of them pays for its room."""

    @property
    def needed_after_rollback(self) -> bool:
        """Whether an earlier release would do harm without it. If so, format 1 keeps a copy."""

    def to_json(self) -> Body: ...

    def migrating(self, newer_format: Self | None) -> Self:
        """Return what to go by, given this record in format 1 and any in format 2."""


K = TypeVar("K")
R = TypeVar("R", bound=Record)


class Records(Generic[K, R]):
    """The records of one kind that belong to one scope, such as a cluster and a region."""

    def __init__(
        self,
        store: RecordStore,
        kind: str,
        scope: Body,
        parse: Callable[[Body], tuple[K, R]],
        only: Collection[K] | None = None,
    ) -> None:
        self._format_1: _Entries[K, R] = _Entries(store, 1, kind, scope)
        self._format_2: _Entries[K, R] = _Entries(store, 2, kind, scope)
        self._format_1.load(parse, only)
        self._format_2.load(parse, only)
        self.known = dict(self._format_2.stored)
        for key, record in self._format_1.stored.items():
            self.known[key] = record.migrating(self.known.get(key))

    def holds(self, key: K, record: R | None) -> bool:
        """Whether this record, or with None no record, is what is stored for certain."""
        copy = record if record is not None and record.needed_after_rollback else None
        return self._format_2.holds(key, record) and self._format_1.holds(key, copy)

    async def save(self, key: K, record: R) -> None:
        await self._format_2.put(key, record)
        self.known[key] = record
        if record.needed_after_rollback:
            try:
                await self._format_1.put(key, record)
            except NoRoomError as error:
                log.warning("A rollback would not find the record of %s. %s", key, error)
            else:
                return
        await self._format_1.remove(key)

    async def remove(self, key: K) -> None:
        await self._format_1.remove(key)
        await self._format_2.remove(key)
        self.known.pop(key, None)


def shard_of(kind: str, scope: Body, key: object) -> str:
    """Return the name of the ConfigMap that holds a record in format 2."""
    return _config_map_name(2, _entry_name(2, kind, scope, key))


def entries_of(store: RecordStore, kind: str) -> Iterator[str]:
    """Yield the text of every entry of a kind, whatever its format and scope."""
    for each in store.maps.values():
        yield from (text for name, text in each.data.items() if name.startswith(f"{kind}."))


class _Entries(Generic[K, R]):
    """Those records as one format has them."""

    def __init__(self, store: RecordStore, version: int, kind: str, scope: Body) -> None:
        self.stored: dict[K, R] = {}
        self._unconfirmed: set[K] = set()
        self._store = store
        self._version = version
        self._kind = kind
        self._scope = scope

    def load(self, parse: Callable[[Body], tuple[K, R]], only: Collection[K] | None) -> None:
        """Read the entries with these keys, or with None, all of them."""
        names = [FORMAT_1_NAME] if self._version == 1 else SHARD_NAMES
        maps = (self._store.maps[name] for name in names)
        everything = ((each, name) for each in maps for name in each.data)
        for config_map, name in everything if only is None else map(self._place, only):
            if name.startswith(f"{self._kind}.") and name in config_map.data:
                self._load(config_map, name, parse)

    def holds(self, key: K, record: R | None) -> bool:
        return self.stored.get(key) == record and key not in self._unconfirmed

    async def put(self, key: K, record: R) -> None:
        if self.holds(key, record):
            return
        config_map, name = self._place(key)
        payer = config_map.room.payer(name, record.namespaces)
        raw = {"version": self._version, **self._scope, "chargedTo": payer, **record.to_json()}
        self._unconfirmed.add(key)
        await config_map.put(name, json.dumps(raw, separators=(",", ":")), payer)
        self._unconfirmed.discard(key)
        self.stored[key] = record

    async def remove(self, key: K) -> None:
        if self.holds(key, None):
            return
        config_map, name = self._place(key)
        self._unconfirmed.add(key)
        await config_map.remove(name)
        self._unconfirmed.discard(key)
        self.stored.pop(key, None)

    def _place(self, key: K) -> tuple[RecordMap, str]:
        name = _entry_name(self._version, self._kind, self._scope, key)
        return self._store.maps[_config_map_name(self._version, name)], name

    def _load(self, config_map: RecordMap, name: str, parse: Callable[[Body], tuple[K, R]]) -> None:
        try:
            raw = json.loads(config_map.data[name])
            expected = {"version": self._version, **self._scope}
            if others := [f"{k} {raw[k]}" for k, ours in expected.items() if raw[k] != ours]:
                log.warning("Leaving the record %s alone: it is for %s.", name, ", ".join(others))
                return
            key, record = parse(raw)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("Leaving the record %s alone: it cannot be read (%r).", name, error)
        else:
            self.stored[key] = record
            config_map.claim(name, str(raw.get("chargedTo", "")))


def _entry_name(version: int, kind: str, scope: Body, key: object) -> str:
    digest = hashlib.sha256(json.dumps([version, *scope.values(), str(key)]).encode())
    return f"{kind}.{digest.hexdigest()[:24]}"


def _config_map_name(version: int, entry_name: str) -> str:
    if version == 1:
        return FORMAT_1_NAME
    return SHARD_NAMES[int(entry_name[-4:], 16) % len(SHARD_NAMES)]
