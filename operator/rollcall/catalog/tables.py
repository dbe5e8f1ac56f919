"""The LocalInstances objects, as the watch has shown them."""

from rollcall.catalog.by_name import ByNameIndex
from rollcall.model.tables import Table
from rollcall.runtime.signals import Signal


class Tables:
    """Holds the watched identity tables, by Node."""

    def __init__(self) -> None:
        self.changed: Signal[str] = Signal()
        self.stored: ByNameIndex[str, Table] = ByNameIndex()
        self._highest: dict[str, int] = {}

    def highest_revision(self, table: Table) -> int:
        """Return the highest revision that a table has been seen with.

        A revision that is lowered by hand must still rise from where it was.
        """
        return max(table.revision, self._highest.get(table.uid, 0))

    def put(self, table: Table) -> None:
        self._highest[table.uid] = self.highest_revision(table)
        self.stored.put(table.node, table)
        self.changed.emit(table.node)

    def drop(self, uid: str) -> None:
        self._highest.pop(uid, None)
        if node := self.stored.drop(uid):
            self.changed.emit(node)
