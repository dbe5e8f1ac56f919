"""Lets the streams that are told of one change share one response, which may be large."""

import secrets


class FanOut:
    def __init__(self) -> None:
        self.latest = 0
        """The highest serial number that any stream has been given."""
        self._prefix = secrets.token_hex(3)
        self._parts: list[bytes] = []
        self._joined = b""

    def serial_after(self, last: int) -> int:
        """Return a stream's next serial number, which others share if they can."""
        self.latest = max(self.latest, last + 1)
        return self.latest

    def nonce(self, serial: int) -> str:
        return f"{self._prefix}-{serial}"

    def joined(self, parts: list[bytes]) -> bytes:
        if parts != self._parts:  # which is quick, since the long ones are the same objects
            self._parts, self._joined = parts, b"".join(parts)
        return self._joined
