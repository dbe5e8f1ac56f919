"""The status store: where outputs say how they are doing, and conditions are read from."""

from collections.abc import Callable
from types import MappingProxyType
from typing import NamedTuple

from rollcall.model.audit import AuditEntry
from rollcall.model.bodies import Body
from rollcall.model.pods import Pod
from rollcall.model.problems import Problem
from rollcall.model.sources import SourceKey
from rollcall.runtime.signals import Signal


class Condition(NamedTuple):
    """One output's word on one source."""

    type: str
    synced: bool | None
    """None until the output has had its first look."""
    reason: str
    message: str
    fields: Body = MappingProxyType({})
    """What the output adds to the source's status."""
    needs_finalizer: bool = False
    """The output has something to remove before a deleted source may go."""


Reporter = Callable[[SourceKey], Condition | None]


class StatusStore:
    """Asks each output for its condition when a source's are read. Reading changes nothing."""

    def __init__(self) -> None:
        self.changed: Signal[SourceKey] = Signal()
        self.confirmed: Signal[tuple[SourceKey, float | None]] = Signal()
        """Cloud Map has confirmed a change to a source, which had this trigger time."""
        self.written: Signal[AuditEntry] = Signal()
        self.is_current: Callable[[SourceKey], bool] = lambda key: True
        """Whether Cloud Map's word on a source takes in its latest change. If not, neither `read`
        nor `gate_status` may be believed, and `changed` will be emitted when they may."""
        self.gate_status: Callable[[SourceKey, Pod], list[Problem]] = lambda key, pod: []
        """How a pod stands in each Cloud Map service of a source. "Registered" opens its gate."""
        self._reporters: list[Reporter] = []

    def attach(self, reporter: Reporter) -> None:
        self._reporters.append(reporter)

    def read(self, key: SourceKey) -> list[Condition]:
        """A report from each output that the source uses."""
        return [report for reporter in self._reporters if (report := reporter(key))]
