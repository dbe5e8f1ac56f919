"""Failures that a user can act on. They become a condition or an exit message, never a trace."""

from typing import NamedTuple


class Problem(NamedTuple):
    reason: str
    """A CamelCase word for conditions and Events."""
    message: str
    """The cause and, where there is one, the fix."""


class RollcallError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(reason, message)


def some_of(names: list[str], limit: int = 5) -> str:
    """Name a few, so that a message stays short however many there are."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")
