"""Parsers for the values of flags. Each raises ValueError with what it expected."""

import ipaddress
import math
import re
from collections.abc import Callable
from typing import NamedTuple, Self

from rollcall.model.addresses import Network
from rollcall.model.cloudmap import MAX_TTL
from rollcall.model.names import is_label

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|$)"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or bool(self.ip and self.ip.is_loopback)

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """The host as an IP address, or None if it is a name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse HOST:PORT. An empty host means every interface."""
        host, colon, port = text.strip().rpartition(":")
        if not (colon and port.isdecimal() and int(port) <= 65535):
            raise ValueError("expected HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080")
        return cls(host.strip("[]"), int(port))


class Peer(NamedTuple):
    name: str
    address: Address

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, address = text.strip().partition("=")
        if not address.rpartition(":")[0]:
            raise ValueError("expected NAME=HOST:PORT, such as west=xds.west.example:15010")
        return cls(cluster_name(name), Address.parse(address))


def network(text: str) -> Network:
    try:
        return ipaddress.ip_network(text.strip())
    except ValueError:
        raise ValueError("expected a CIDR with no host bits set, such as 10.8.0.0/14") from None


def peer_network(text: str) -> tuple[str, Network]:
    name, equals, cidr = text.strip().partition("=")
    if not equals:
        raise ValueError("expected NAME=CIDR, such as west=10.8.0.0/14")
    return cluster_name(name), network(cidr)


def lease(text: str) -> float:
    if duration(text) < 3:
        raise ValueError("expected at least 3s, since a peer is heard from once a second")
    return duration(text)


def duration(text: str) -> float:
    if not re.fullmatch(f"({_DURATION_PART})+", text.strip()):
        raise ValueError("expected a duration, such as 30s, 5m or 1h30m")
    parts = re.findall(_DURATION_PART, text.strip())
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in parts)


def period(text: str) -> float:
    """Parse a duration that something repeats at, which must be too long to spin."""
    seconds = duration(text)
    if seconds < 1:
        raise ValueError("expected at least 1s")
    return seconds


def ttl(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) <= MAX_TTL):
        raise ValueError(f"expected whole seconds, from 0 to {MAX_TTL}")
    return int(text)


def count(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) > 0):
        raise ValueError("expected a whole number above 0")
    return int(text)


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def fraction(text: str) -> float:
    if not 0 <= number(text) <= 1:
        raise ValueError("expected a number from 0 to 1, such as 0.55")
    return float(text)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise ValueError(f"expected {', '.join(choices[:-1])} or {choices[-1]}")

    return parse


def dns_label(text: str) -> str:
    if not is_label(text):
        raise ValueError("expected up to 63 lower-case letters, digits and inner dashes")
    return text


def zone(text: str) -> str:
    name = text.strip().lower().removesuffix(".")
    # Short enough for a negative answer to fit in 512 bytes, whatever was asked.
    if not re.fullmatch(r"(?=.{1,90}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", name):
        raise ValueError("expected a domain name of up to 90 characters, such as shop.internal")
    return name


def cluster_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,99}", text, re.ASCII):
        raise ValueError("expected up to 100 letters, digits, dots, dashes and underscores")
    return text


def tag(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"((?!(?i:aws):)[\w .:/+@-]{1,128})=([\w .:/=+@-]{0,256})", text.strip())
    if match is None:
        raise ValueError(
            "expected KEY=VALUE, of up to 128 and 256 letters, digits, spaces and _.:/+@-, "
            "with a key that does not start with aws:"
        )
    return match[1].rstrip(), match[2].lstrip()
