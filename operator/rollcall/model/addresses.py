"""Which addresses may be taken from outside the cluster."""

import ipaddress
from collections.abc import Sequence

from rollcall.model.pods import canonical_ip

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

ANYWHERE = ipaddress.ip_network("0.0.0.0/0"), ipaddress.ip_network("::/0")
# EC2's metadata, DNS and Pod Identity addresses, which over IPv4 are link-local.
_EC2_LOCAL = ipaddress.ip_network("fd00:ec2::/32")


def admitted(text: str, ranges: Sequence[Network]) -> str:
    """Return an address in canonical form, if it may be used.

    Raises ValueError otherwise, with a message that is worded to follow the address.
    """
    try:
        address = ipaddress.ip_address(canonical_ip(text))
    except ValueError:
        raise ValueError("is not an IP address") from None
    if "%" in text or address.is_link_local or address in _EC2_LOCAL:
        raise ValueError("is link-local")
    if address.is_multicast or address.is_unspecified:
        raise ValueError("is not one host's")
    # A range that merely contains loopback, such as 0.0.0.0/0, does not list it.
    if not any(address in each and each.is_loopback == address.is_loopback for each in ranges):
        raise ValueError("is outside the ranges that are allowed")
    return str(address)
