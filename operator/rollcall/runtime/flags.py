"""How a setting is declared and read."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple


class Flag(NamedTuple):
    help: str
    default: str | bool | tuple[()] | None
    """As a user would write it. A bool makes the flag a switch, and `()` makes it repeatable."""
    metavar: str = ""
    parse: Callable[[str], object] = str

    def read(self, given: str | bool | list[str] | tuple[()] | None) -> object:
        if isinstance(given, list | tuple):
            return tuple(map(self.parse, given))
        return self.parse(given) if isinstance(given, str) else given


class BadFlag(ValueError):  # noqa: N818
    def __init__(self, name: str, given: object, cause: ValueError) -> None:
        super().__init__(f"{' '.join(given) if isinstance(given, list) else given!r}: {cause}")
        self.flag = f"--{name.replace('_', '-')} (or ROLLCALL_{name.upper()})"


def flag_field(*args: Any) -> Any:
    flag = Flag(*args)
    return field(default=flag.read(flag.default), metadata={"flag": flag})
