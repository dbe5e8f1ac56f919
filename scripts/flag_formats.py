"""What each flag's parser accepts, in a form that the chart's `_checks.tpl` can apply.

The chart's schema has only the types. It could not add up a duration or find a CIDR's host bits,
and it would refuse a value by printing a regular expression. tests/e2e/test_chart_values.py holds
these formats against the parsers.
"""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from rollcall.model.cloudmap import MAX_TTL
from rollcall.model.tenancy import PLACEHOLDER_IN_BRACKETS, AllowRule
from rollcall.runtime import values
from rollcall.runtime.rates import DEFAULT_RATES, parse_rate
from rollcall.runtime.settings import FLAGS


class Format(NamedTuple):
    expected: str
    pattern: str
    """The whole value must match this, in Go's syntax."""
    unless: str = ""
    """No part of the value may match this."""
    measure: Literal["", "number", "seconds", "hostBits"] = ""
    """How to make a number of the pattern's first group. It must lie from `least` to `most`."""
    least: float = 0
    most: float = sys.float_info.max


_NAME = r"[A-Za-z0-9][-\w.]{0,99}"
_FLOAT = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUP = "[0-9a-fA-F]{1,4}"


def _groups(least: int, most: int) -> str:
    some = f"{_GROUP}(?::{_GROUP}){{{max(least - 1, 0)},{most - 1}}}"
    return "" if most == 0 else some if least else f"(?:{some})?"


_IPV6 = "|".join([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))])
# The forms outside the group are rare, and their host bits are left to the operator: a netmask,
# an IPv6 address that ends in an IPv4 one, and one with a scope.
_CIDR = (
    rf"\s*(?:({_IPV4}(?:/0*(?:3[0-2]|[12]?\d))?|(?:{_IPV6})(?:/0*(?:12[0-8]|1[01]\d|\d?\d))?)"
    rf"|{_IPV4}/{_IPV4}|(?:::|{_GROUP}:)[0-9a-fA-F:]*{_IPV4}(?:/\d+)?|(?:{_IPV6})%[^/%]+(?:/\d+)?)\s*"
)
_DURATION = Format(
    "a duration, such as 30s, 5m or 1h30m",
    r"\s*((?:\d+(?:\.\d+)?(?:ms|s|m|h))*\d+(?:\.\d+)?(?:ms|s|m|h)?)\s*",
    measure="seconds",
)
# Kubernetes has no container port 0, though the operator would take it for "any".
_LISTEN = Format(
    'HOST:PORT, where the host may be left out, as in ":5353"',
    r".*:([1-9]\d*)",
    measure="number",
    most=65535,
)


def _at_least(seconds: int) -> Format:
    expected = f"a duration of at least {seconds}s, such as 30s, 5m or 1h30m"
    return _DURATION._replace(expected=expected, least=seconds)


def _one_of(*choices: str) -> Format:
    expected = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return Format(expected, rf"\s*(?i:{'|'.join(choices)})\s*")


_BY_PARSER: dict[Callable[[str], object], Format] = {
    values.cluster_name: Format(
        "up to 100 letters, digits, dots, dashes and underscores: a name, and not an ARN", _NAME
    ),
    values.dns_label: Format(
        "up to 63 lower-case letters, digits and inner dashes",
        "[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?",
    ),
    values.zone: Format(
        "a domain name of up to 90 characters, such as shop.internal",
        r"\s*[\w-]{1,63}(?:\.[\w-]{1,63})*\.?\s*",
        unless=r"\S{90}[\w-]|\S{92}",
    ),
    values.duration: _DURATION,
    values.period: _at_least(1),
    values.lease: _at_least(3),
    values.ttl: Format(
        f"whole seconds, from 0 to {MAX_TTL}", r"\s*(\d+)\s*", measure="number", most=MAX_TTL
    ),
    values.count: Format("a whole number above 0", r"\s*(\d+)\s*", measure="number", least=1),
    values.fraction: Format(
        "a number from 0 to 1, such as 0.55", rf"\s*({_FLOAT})\s*", measure="number", most=1
    ),
    values.Address.parse: _LISTEN,
    values.Peer.parse: Format(
        "NAME=HOST:PORT, such as west=xds.west.example:15010",
        rf"\s*{_NAME}=.+:(\d+)\s*",
        measure="number",
        most=65535,
    ),
    values.network: Format(
        "a CIDR with no host bits set, such as 10.8.0.0/14", _CIDR, measure="hostBits", most=0
    ),
    values.peer_network: Format(
        "NAME=CIDR with no host bits set, such as west=10.8.0.0/14",
        rf"\s*{_NAME}={_CIDR}",
        measure="hostBits",
        most=0,
    ),
    values.tag: Format(
        "KEY=VALUE, such as team=shop, of letters, digits, spaces and _.:/+@-, and not under aws:",
        r"\s*[\pL\pN_.:/+@-][\pL\pN_ .:/+@-]{0,127}=[\pL\pN_ .:/=+@-]{0,256}\s*",
        unless=r"^\s*(?i:aws):",
    ),
    AllowRule.parse: Format(
        "NAMESPACE=CLOUD_MAP_NAMESPACE/SERVICE, such as shop=shop.internal/*, or * to allow all, "
        "with any {namespace} outside square brackets",
        r"\s*\*\s*|[^=]*[^=\s][^=]*=.*\S.*/[^/]*[^/\s][^/]*",
        unless=PLACEHOLDER_IN_BRACKETS.pattern,
    ),
    parse_rate: Format(
        "OPERATION=PER_SECOND:BURST, such as RegisterInstance=20:40, for one of "
        + ", ".join(DEFAULT_RATES),
        rf"\s*(?:{'|'.join(DEFAULT_RATES)})\s*=\s*({_FLOAT})\s*:0*[1-9]\d*\s*",
        measure="number",
        least=sys.float_info.min,
        most=1e6,
    ),
}
_BY_FLAG = {
    "admin_listen": _LISTEN._replace(
        expected='HOST:PORT that the kubelet\'s probes can reach, so not loopback, such as ":8080"',
        unless=rf"^\s*\[?(?:localhost|127(?:\.{_OCTET}){{3}}|[0:]*:0*1)\]?:\d+$",
    ),
    "default_health_check": _one_of("None", "Custom"),
    "log_format": _one_of("text", "json"),
    "log_level": _one_of("debug", "info", "warning", "error"),
}


def flag_formats(value_of: Mapping[str, str]) -> str:
    """Return the JSON of each parsed flag's format. `value_of` names each flag's chart value."""
    formats = {}
    for name, flag in FLAGS.items():
        if flag.parse is str:
            continue
        option = name.replace("_", "-")
        if (found := _BY_FLAG.get(name) or _BY_PARSER.get(flag.parse)) is None:
            sys.exit(f"Give the parser of --{option} a format in scripts/flag_formats.py.")
        anchored = found._replace(pattern=f"(?s)^(?:{found.pattern})$")
        formats[option] = {"value": value_of[option], **anchored._asdict()}
    return json.dumps(formats, indent=1) + "\n"
