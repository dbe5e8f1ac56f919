"""Reading the value of one `rollcall.dev/` annotation, on a source of any kind."""

import re
from collections.abc import Mapping, Sequence

from rollcall.model.problems import RollcallError

PREFIX = "rollcall.dev/"


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in re.split(r"[,\n]", text) if item.strip()]


def single_value(text: str) -> str:
    return text.strip().removesuffix(",").strip()


def keyword(key: str, text: str, choices: Sequence[str]) -> str:
    """Return the choice that the text names, in any case. Raises RollcallError."""
    for choice in choices:
        if choice.lower() == single_value(text).lower():
            return choice
    raise wrong_value(key, text, " or ".join(choices))


def parse_flag(key: str, text: str) -> bool:
    return keyword(key, text, ("true", "false")) == "true"


def is_exported(annotations: Mapping[str, str]) -> bool:
    """Read `rollcall.dev/export` from an object's annotations. Raises RollcallError."""
    return parse_flag("export", annotations.get(f"{PREFIX}export", "false"))


def wrong_value(key: str, text: str, expected: str) -> RollcallError:
    return invalid_annotation(f"{PREFIX}{key} has {text[:100]!r}; expected {expected}.")


def invalid_annotation(message: str) -> RollcallError:
    return RollcallError("InvalidAnnotation", message)
