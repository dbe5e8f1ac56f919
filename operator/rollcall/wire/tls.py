"""Certificate files that are replaced while they are in use."""

import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rollcall.model.problems import RollcallError

log = logging.getLogger(__name__)


class Pems(NamedTuple):
    chain: bytes
    key: bytes
    authorities: bytes | None


class Certificates:
    """A certificate, its key and its authorities, read again when their files change.

    Raises RollcallError if the files are unusable at first. Later, the last good ones stay.
    """

    def __init__(
        self, chain: str, key: str, authorities: str | None, count: Callable[[str], None]
    ) -> None:
        """`count` is told of each change, as "success" or "error"."""
        self._paths = chain, key, authorities
        self._count = count
        self._last_error = ""
        self.pems = self._validated(self._read())

    def refresh(self) -> bool:
        """Read the files again, and return whether `pems` has changed."""
        try:
            if (found := self._read()) == self.pems:
                return False
            self.pems, self._last_error = self._validated(found), ""
        except RollcallError as error:
            if str(error) != self._last_error:
                log.warning("Keeping the certificate that is in use. %s", error)
                self._last_error = str(error)
                self._count("error")
            return False
        log.info("Loaded the certificate %s again.", self._paths[0])
        self._count("success")
        return True

    def _read(self) -> Pems:
        chain, key, authorities = self._paths
        return Pems(
            _contents(chain), _contents(key), _contents(authorities) if authorities else None
        )

    def _validated(self, pems: Pems) -> Pems:
        chain, key, authorities = self._paths
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(chain, key, password="")  # or OpenSSL asks the terminal
        except OSError as error:
            cause = f"{chain} and {key} are not a certificate and its unencrypted key, in PEM."
            raise RollcallError("BadCertificate", cause) from error
        try:
            if authorities:
                context.load_verify_locations(authorities)
        except OSError as error:
            cause = f"{authorities} holds no certificate in PEM."
            raise RollcallError("BadCertificate", cause) from error
        if pems != self._read():
            raise RollcallError("BadCertificate", f"{chain} changed while it was being read.")
        return pems


def _contents(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise RollcallError("BadCertificate", f"Cannot read {path}: {error.strerror}.") from error
