"""Trouble that the emulator can be told to make."""

import math
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

ACTIONS = ("throttle", "deny", "error", "fail", "slow", "lose-reply")


@dataclass
class Fault:
    """`operation`, `service` (NAMESPACE/SERVICE) and `instance` are globs."""

    action: str
    operation: str = "*"
    service: str = "*"
    instance: str = "*"
    times: float = math.inf
    above: float = 0.0
    """Spare this many calls a second."""
    seconds: float = 5.0
    """For `slow`: how much longer the operation takes."""
    code: str = "INTERNAL_FAILURE"
    """For `fail`: the operation's ErrorCode."""
    _spared: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.action not in ACTIONS:
            raise ValueError(f"the action must be one of {', '.join(ACTIONS)}")
        self.times, self.above, self.seconds = map(float, (self.times, self.above, self.seconds))
        if not all(isinstance(g, str) for g in (self.operation, self.service, self.instance)):
            raise ValueError("operation, service and instance must be strings")

    def strikes(self, operation: str, service: str, instance: str, now: float) -> bool:
        if operation.startswith("Discover") and self.operation == "*":
            service = ""  # so that a service can be watched while all else about it fails
        globs = self.operation, self.service, self.instance
        if self.times <= 0 or not all(map(fnmatchcase, (operation, service, instance), globs)):
            return False
        self._spared = [moment for moment in self._spared if now - moment < 1]
        if len(self._spared) < self.above:
            self._spared.append(now)
            return False
        self.times -= 1
        return True
