"""Checks requests against botocore's model, including the limits that botocore itself skips."""

import re
from functools import cache
from typing import Any

import botocore.session

_TYPES: dict[str, list[type]] = {
    "structure": [dict],
    "map": [dict],
    "list": [list],
    "string": [str],
    "integer": [int],
    "long": [int],
    "timestamp": [int, float],
}


class Refusal(Exception):  # noqa: N818
    """An error reply. `members` are the error's other fields."""

    def __init__(self, code: str, message: str, status: int = 400, **members: str) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.members = members


def invalid(message: str) -> Refusal:
    return Refusal("InvalidInput", message)


@cache
def service_model() -> Any:
    return botocore.session.get_session().get_service_model("servicediscovery")


def validate(operation: str, request: object) -> None:
    _check(service_model().operation_model(operation).input_shape, request, "request")


def _check(shape: Any, value: Any, where: str) -> None:
    if type(value) not in _TYPES[shape.type_name]:
        raise invalid(f"{where} must be a {shape.type_name}")
    _check_bounds(shape.metadata, value, where)
    if shape.type_name == "structure":
        _check_structure(shape, value, where)
    elif shape.type_name == "list":
        for item in value:
            _check(shape.member, item, f"an item of {where}")
    elif shape.type_name == "map":
        for key, item in value.items():
            _check(shape.key, key, f"the key {key!r} of {where}")
            _check(shape.value, item, f"{where}[{key!r}]")


def _check_structure(shape: Any, value: dict[str, Any], where: str) -> None:
    if missing := set(shape.required_members) - value.keys():
        raise invalid(f"{where} lacks {', '.join(sorted(missing))}")
    for name, member in value.items():
        if name not in shape.members:
            raise invalid(f"{where} has no member {name}")
        _check(shape.members[name], member, name)


def _check_bounds(limits: dict[str, Any], value: Any, where: str) -> None:
    size = value if isinstance(value, int | float) else len(value)
    if not limits.get("min", size) <= size <= limits.get("max", size):
        raise invalid(f"{where} must be within {limits.get('min', 0)} and {limits.get('max')}")
    if value not in limits.get("enum", [value]):
        raise invalid(f"{where} must be one of {limits['enum']}")
    if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
        raise invalid(f"{where} must match {limits['pattern']}")
