"""Which requests a rule takes, and how it ranks among others that take them too.

Every parser here raises ValueError for what Envoy or gRPC would refuse, whatever the CRD admits.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import re2

from rollcall.model.bodies import Body

EXACT, PREFIX, REGEX = "Exact", "PathPrefix", "RegularExpression"
MAX_PROGRAM_SIZE = 500
"""Of a regular expression, in RE2's own measure. `.*` is 12, and a UUID is 72."""

_PATH_RANKS = {PREFIX: 0, REGEX: 1, EXACT: 2}
_TOKEN = re.compile(r"[-\w!#$%&'*+.^`|~]{1,256}", re.ASCII)
_PATH = re.compile(r"/([-\w/.~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*", re.ASCII)
_GRPC_NAME = re.compile(r"[\w.]*", re.ASCII)
# Of a regular expression: a quotation, an escape, a character class, or any other character.
_PIECE = re.compile(r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
# Go and Java lack \C. Envoy reads bytes and gRPC reads UTF-8, so they agree only on ASCII.
_UNPORTABLE = re.compile(r"\\([CpP]|x[{89a-fA-F]|[2-7][0-7]{2})")

_RE2 = re2.Options()
_RE2.log_errors, _RE2.max_mem = False, 2**14


class Pattern(NamedTuple):
    type: str
    """EXACT or REGEX, or for a path PREFIX, whose value then has no slash at its end."""
    value: str
    size: int = 0
    """Of a regular expression."""

    def matches(self, text: str) -> bool:
        if self.type == PREFIX:
            return f"{text}/".startswith(f"{self.value}/")
        if self.type == REGEX:
            return re2.fullmatch(self.value, text, _RE2) is not None
        return text == self.value


ANY_PATH = Pattern(PREFIX, "")

Named = tuple[tuple[str, Pattern], ...]


class Match(NamedTuple):
    """Conditions that must all hold."""

    path: Pattern = ANY_PATH
    method: str | None = None
    headers: Named = ()
    query: Named = ()
    grpc_lengths: tuple[int, int] | None = None
    """In a GRPCRoute, those of the service and the method as they are written."""

    @property
    def rank(self) -> tuple[int, ...]:
        """Its precedence by the specification, which leaves a regular path's place to us."""
        if self.grpc_lengths:
            return *self.grpc_lengths, len(self.headers)
        kind, length = self.path.type, len(self.path.value) if self.path.type == PREFIX else 0
        return _PATH_RANKS[kind], length, bool(self.method), len(self.headers), len(self.query)


def parse_http_match(raw: Body) -> Match:
    path = raw.get("path") or {}
    kind, value = path.get("type", PREFIX), path.get("value", "/")
    if kind in (EXACT, PREFIX):
        value = checked_path(value).rstrip("/") if kind == PREFIX else checked_path(value)
    return Match(
        path=Pattern(kind, value) if kind == PREFIX else _pattern(kind, value),
        method=token(raw["method"]) if "method" in raw else None,
        headers=_headers(raw),
        query=_first_of_each((token(q["name"]), q) for q in raw.get("queryParams") or ()),
    )


def parse_grpc_match(raw: Body) -> Match:
    given = raw.get("method") or {}
    service, method = given.get("service", ""), given.get("method", "")
    path = _grpc_path(given.get("type", EXACT), service, method)
    return Match(path, headers=_headers(raw), grpc_lengths=(len(service), len(method)))


def token(name: str) -> str:
    if not _TOKEN.fullmatch(name):
        raise ValueError(f"{name[:60]!r} is not a valid name in HTTP")
    return name


def checked_path(path: str) -> str:
    if not _PATH.fullmatch(path):
        raise ValueError(f"{path[:60]!r} is not a percent-encoded path that starts with /")
    return path


def _program_size(regex: str) -> int:
    """Return a regular expression's size in RE2. Raises ValueError if a client would refuse it."""
    problem = f"the regular expression {regex[:60]!r}"
    escapes = (found.start() for found in re.finditer(r"\\.", regex))
    if not regex.isascii() or any(_UNPORTABLE.match(regex, at) for at in escapes):
        raise ValueError(f"{problem} has \\C, \\p or more than ASCII, which is not supported")
    try:
        compiled = re2.compile(regex, _RE2)
    except re2.error as error:
        raise ValueError(f"RE2 refuses {problem}: {error.args[0][:100].decode()}") from error
    if compiled.groupindex:  # of which each client refuses some spelling or some repeat
        raise ValueError(f"{problem} has a named group, which is not supported")
    size: int = compiled.programsize
    if size > MAX_PROGRAM_SIZE:
        raise ValueError(f"{problem} has the size {size} in RE2, and may have {MAX_PROGRAM_SIZE}")
    return size


def _pattern(kind: str, value: str) -> Pattern:
    if kind not in (EXACT, REGEX):
        raise ValueError(f"the match type {kind[:60]!r} is not supported")
    if not value:
        raise ValueError("a match has an empty value")
    return Pattern(kind, value, _program_size(value) if kind == REGEX else 0)


def _headers(raw: Body) -> Named:
    return _first_of_each((token(each["name"]).lower(), each) for each in raw.get("headers") or ())


def _first_of_each(conditions: Iterable[tuple[str, Body]]) -> Named:
    """The specification has a later condition on the same name ignored."""
    first: dict[str, Pattern] = {}
    for name, raw in conditions:
        if name not in first:
            first[name] = _pattern(raw.get("type", EXACT), raw["value"])
    return tuple(first.items())


def _grpc_path(kind: str, service: str, method: str) -> Pattern:
    if kind != EXACT:
        parts = (_unanchored(_pattern(kind, each or "[^/]+").value) for each in (service, method))
        return _pattern(REGEX, "".join(f"/(?:{each})" for each in parts))
    if not _GRPC_NAME.fullmatch(service + method):
        raise ValueError(f"{f'{service}/{method}'[:60]!r} is not a gRPC service and method")
    if service := service.removeprefix("."):
        return Pattern(EXACT, f"/{service}/{method}") if method else Pattern(PREFIX, f"/{service}")
    return _pattern(REGEX, f"/[^/]+/{re.escape(method)}") if method else ANY_PATH


def _unanchored(regex: str) -> str:
    """Drop each ^ and $, which mean the ends of one part and could not match inside a path."""
    pieces = _PIECE.findall(regex)
    return "".join(each for each in pieces if each not in ("^", "$", r"\A", r"\z"))
