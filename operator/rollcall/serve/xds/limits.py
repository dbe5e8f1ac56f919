"""What one stream may ask for, and how it is told that it has asked for more."""

from collections.abc import Collection

from grpc import StatusCode

MAX_REQUEST_BYTES = 4 * 2**20
MAX_NAMES = 20_000
MAX_NAME_LENGTH = 512
MAX_TYPES = 64


class Refusal(Exception):  # noqa: N818
    """An error that ends one stream, with the status that its client is sent."""

    def __init__(self, code: StatusCode, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


def invalid(message: str) -> Refusal:
    return Refusal(StatusCode.INVALID_ARGUMENT, "InvalidRequest", message)


def over_limit(message: str) -> Refusal:
    return Refusal(StatusCode.RESOURCE_EXHAUSTED, "OverLimit", message)


def check_count(names: int) -> None:
    if names > MAX_NAMES:
        raise over_limit(f"A stream may name {MAX_NAMES} resources, not {names}.")


def check_names(names: Collection[str]) -> None:
    check_count(len(names))
    if max(map(len, names), default=0) > MAX_NAME_LENGTH:
        raise over_limit(f"A name, ID or type URL may have {MAX_NAME_LENGTH} characters.")
