"""A certificate authority of a test's own."""

import datetime
import ipaddress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Issued(NamedTuple):
    cert: Path
    key: Path
    ca: Path

    def flags(self, prefix="--xds-tls-"):
        return [f"{prefix}{name}={path}" for name, path in self._asdict().items()]

    def as_secret(self):
        names = {"tls.crt": self.cert, "tls.key": self.key, "ca.crt": self.ca}
        return {name: path.read_text() for name, path in names.items()}


class Authority:
    def __init__(self, folder, name="ca"):
        self.path = folder / f"{name}.crt"
        self._name = _subject(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.path.write_bytes(self._signed(name, self._key, constraints))

    def issue(self, name, *hosts):
        """For 127.0.0.1, and for `hosts`. Issuing a name again replaces its files."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *map(x509.DNSName, hosts)]
        issued = Issued(*(self.path.with_name(f"{name}.{e}") for e in ("crt", "key")), self.path)
        issued.cert.write_bytes(self._signed(name, key, x509.SubjectAlternativeName(names)))
        issued.key.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return issued

    def _signed(self, name, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name,
            _subject(name),
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        )
        return (
            builder.add_extension(extension, False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(PEM)
        )


def _subject(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
