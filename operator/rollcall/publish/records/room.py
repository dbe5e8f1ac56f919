"""How the room in one ConfigMap is shared among namespaces. No I/O.

A namespace may hold at most a quarter as much as is still free. So its share is large while the
ConfigMap is empty, and whatever it does, four fifths of the room that it found is left for others.
"""

from collections import Counter
from collections.abc import Collection

from rollcall.model.problems import RollcallError

CAPACITY = 2**20
"""The most data that Kubernetes lets a ConfigMap hold."""
MAX_RECORD_BYTES = 192 * 2**10
_SHARE_OF_FREE_ROOM = 1 / 4


class NoRoomError(RollcallError):
    def __init__(self, message: str) -> None:
        super().__init__("CannotRecord", message)


class Room:
    def __init__(self) -> None:
        self._charges: dict[str, tuple[str, int]] = {}
        """Each entry's namespace and size."""
        self._used: Counter[str] = Counter()
        self._free = CAPACITY

    def payer(self, name: str, namespaces: Collection[str]) -> str:
        """Choose which of an entry's namespaces to charge. With none, it stays as it was."""
        before, size = self._charges.get(name, ("", 0))

        def used_by_others(namespace: str) -> tuple[int, str]:
            return self._used[namespace] - (size if namespace == before else 0), namespace

        return min(namespaces, key=used_by_others, default=before)

    def check(self, name: str, namespace: str, size: int) -> None:
        """Raise NoRoomError unless the entry may have this size. It may always shrink."""
        before, old_size = self._charges.get(name, ("", 0))
        if size <= old_size:
            return
        if size > MAX_RECORD_BYTES:
            raise NoRoomError(
                f"The record would be larger than {MAX_RECORD_BYTES >> 10} KiB. Let fewer sources "
                "share the service."
            )
        used = self._used[namespace] + size - (old_size if namespace == before else 0)
        if used > (self._free + old_size - size) * _SHARE_OF_FREE_ROOM:
            raise NoRoomError(
                f"The namespace {namespace} has used its share of Rollcall's records. Delete "
                "sources that are not needed, or move some to another namespace."
            )

    def charge(self, name: str, namespace: str, size: int) -> None:
        self.release(name)
        self._charges[name] = namespace, size
        self._used[namespace] += size
        self._free -= size

    def release(self, name: str) -> None:
        namespace, size = self._charges.pop(name, ("", 0))
        self._used[namespace] -= size
        self._free += size
