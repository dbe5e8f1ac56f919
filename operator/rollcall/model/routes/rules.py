"""One rule of a route: its matches, and what is done with the requests that they take."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rollcall.model.bodies import Body
from rollcall.model.problems import Problem
from rollcall.model.routes.matches import PREFIX, Match, checked_path, token

MAX_ATTEMPTS = 100
_MAX_WEIGHT = 1_000_000
_SIZE_OF_DEFAULTS = 200  # what every route is sent with, in bytes

_FIELDS = {"name", "matches", "filters", "backendRefs", "timeouts", "retry"}
_FILTERS = {
    "RequestHeaderModifier": "requestHeaderModifier",
    "ResponseHeaderModifier": "responseHeaderModifier",
    "RequestRedirect": "requestRedirect",
    "URLRewrite": "urlRewrite",
}
# These may be what guards a backend, so their rule must not give way to one without them.
_GUARDS = "ExtensionRef", "ExternalAuth"
_MILLISECONDS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION_PART = r"([0-9]{1,5})(h|ms|m|s)"
_HEADER_VALUE = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f]{1,4096}")
# Envoy brings these old commands of its own up to date before it looks for escapes.
_ALTERED_BY_ENVOY = re.compile(r"%(UPSTREAM_METADATA|DYNAMIC_METADATA|PER_REQUEST_STATE)\(")
_HOSTNAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


class BackendRef(NamedTuple):
    group: str
    kind: str
    namespace: str | None
    name: str
    port: int | None


class HeaderChanges(NamedTuple):
    set: tuple[tuple[str, str], ...] = ()
    add: tuple[tuple[str, str], ...] = ()
    remove: tuple[str, ...] = ()


class UrlChange(NamedTuple):
    """What a redirect or a rewrite changes. None leaves a part as it is."""

    hostname: str | None = None
    full_path: str | None = None
    prefix: str | None = None
    """What replaces the prefix that matched, with no slash at its end."""


class Redirect(NamedTuple):
    url: UrlChange
    scheme: str | None
    port: int | None
    status: int


class Retry(NamedTuple):
    attempts: int | None
    codes: tuple[int, ...]
    backoff: int


class Rule(NamedTuple):
    """Durations are in milliseconds, and 0 means none."""

    matches: tuple[Match, ...]
    size: int
    """About how many bytes it takes in xDS, for one name and port."""
    backends: tuple[tuple[BackendRef, int], ...] = ()
    """With their weights."""
    request_headers: HeaderChanges = HeaderChanges()
    response_headers: HeaderChanges = HeaderChanges()
    rewrite: UrlChange | None = None
    redirect: Redirect | None = None
    timeout: int = 0
    backend_timeout: int = 0
    retry: Retry | None = None
    unresolved_filter: Problem | None = None


class IncompatibleFiltersError(ValueError):
    pass


def parse_rule(raw: Body, parse_match: Callable[[Body], Match]) -> Rule:
    """Raises ValueError or KeyError for a rule that cannot be served as it is written."""
    matches = tuple(map(parse_match, raw.get("matches") or [{}]))
    rule = Rule(matches, _size(raw, matches))
    holders = raw, *(raw.get("backendRefs") or ())
    kinds = {each["type"] for holder in holders for each in holder.get("filters") or ()}
    if guards := kinds.intersection(_GUARDS):
        message = f"The filter {min(guards)} is not supported, so its rule answers with an error."
        return rule._replace(unresolved_filter=Problem("InvalidKind", message))
    if unknown := raw.keys() - _FIELDS:
        raise ValueError(f"{min(unknown)} is not supported")
    filters, timeouts = _filters(raw), raw.get("timeouts") or {}
    rewrite, redirect = filters.get("URLRewrite"), filters.get("RequestRedirect")
    if redirect is not None and (rewrite is not None or raw.get("backendRefs")):
        raise IncompatibleFiltersError("a redirect excludes a rewrite, and backends")
    return rule._replace(
        backends=tuple(map(_backend, raw.get("backendRefs") or ())),
        request_headers=_header_changes(filters.get("RequestHeaderModifier", {})),
        response_headers=_header_changes(filters.get("ResponseHeaderModifier", {})),
        rewrite=None if rewrite is None else _url_change(rewrite, matches),
        redirect=None if redirect is None else _redirect(redirect, matches),
        timeout=_milliseconds(timeouts.get("request", "0s")),
        backend_timeout=_milliseconds(timeouts.get("backendRequest", "0s")),
        retry=_retry(raw["retry"]) if "retry" in raw else None,
    )


def format_duration(milliseconds: int) -> str:
    def parts(rest: int) -> Iterator[str]:
        for unit, length in _MILLISECONDS.items():
            count, rest = divmod(rest, length)
            yield f"{count}{unit}" if count else ""

    return "".join(parts(milliseconds)) or "0s"


def _size(raw: Body, matches: tuple[Match, ...]) -> int:
    """Each match is sent with all the rest of its rule, and twice if it has a prefix."""
    action = json.dumps({**raw, "matches": None})
    rest = len(action) + action.count("%") + _SIZE_OF_DEFAULTS  # a percent sign is sent doubled
    copies = (2 if each.path.type == PREFIX and each.path.value else 1 for each in matches)
    written = raw.get("matches") or [{}]
    return sum(n * (rest + len(json.dumps(each))) for n, each in zip(copies, written, strict=True))


def _filters(raw: Body) -> dict[str, Body]:
    found: dict[str, Body] = {}
    for each in raw.get("filters") or ():
        if (kind := each["type"]) not in _FILTERS:
            raise ValueError(f"the filter {kind[:60]} is not supported")
        if kind in found:
            raise IncompatibleFiltersError(f"the filter {kind} is given twice")
        found[kind] = each[_FILTERS[kind]]
    return found


def _backend(raw: Body) -> tuple[BackendRef, int]:
    if raw.get("filters"):
        raise ValueError("filters on a backend are not supported")
    kind = raw.get("group", ""), raw.get("kind", "Service")
    reference = BackendRef(*kind, raw.get("namespace"), raw["name"], raw.get("port"))
    return reference, _within("weight", raw.get("weight", 1), 0, _MAX_WEIGHT)


def _header_changes(raw: Body) -> HeaderChanges:
    def pairs(field: str) -> tuple[tuple[str, str], ...]:
        first: dict[str, str] = {}
        for each in raw.get(field) or ():
            name = _changeable(each["name"])
            first.setdefault(name, _header_value(name, each["value"]))
        return tuple(first.items())

    removed = tuple(map(_changeable, raw.get("remove") or ()))
    return HeaderChanges(pairs("set"), pairs("add"), removed)


def _changeable(header: str) -> str:
    if token(header).lower() == "host":
        raise ValueError("only URLRewrite can change the Host header")
    return header.lower()


def _header_value(name: str, value: str) -> str:
    if not _HEADER_VALUE.fullmatch(value):
        raise ValueError(f"the header {name} is empty, too long, or has a control character")
    if found := _ALTERED_BY_ENVOY.search(value):
        raise ValueError(f"the header {name} has {found[0]}, which Envoy cannot send as it is")
    return value


def _url_change(raw: Body, matches: tuple[Match, ...]) -> UrlChange:
    hostname, path = raw.get("hostname"), raw.get("path")
    if hostname is not None and not _HOSTNAME.fullmatch(hostname):
        raise ValueError(f"{hostname[:60]!r} is not a hostname")
    if path is None:
        return UrlChange(hostname)
    if path["type"] == "ReplaceFullPath":
        return UrlChange(hostname, full_path=checked_path(path["replaceFullPath"] or "/"))
    if any(each.path.type != PREFIX for each in matches):
        raise ValueError("ReplacePrefixMatch needs a PathPrefix match")
    return UrlChange(hostname, prefix=checked_path(path["replacePrefixMatch"] or "/").rstrip("/"))


def _redirect(raw: Body, matches: tuple[Match, ...]) -> Redirect:
    scheme, status = raw.get("scheme"), raw.get("statusCode", 302)
    if scheme not in (None, "http", "https") or status not in (301, 302, 303, 307, 308):
        raise ValueError("a redirect needs http or https, and 301, 302, 303, 307 or 308")
    port = _within("port", raw["port"], 1, 65535) if "port" in raw else None
    return Redirect(_url_change(raw, matches), scheme, port, status)


def _retry(raw: Body) -> Retry:
    attempts = raw.get("attempts")
    return Retry(
        None if attempts is None else _within("retry.attempts", attempts, 1, MAX_ATTEMPTS),
        tuple(sorted({_within("retry.codes", each, 400, 599) for each in raw.get("codes") or ()})),
        _milliseconds(raw.get("backoff", "0s")),
    )


def _within(field: str, number: int, least: int, most: int) -> int:
    if not least <= number <= most:
        raise ValueError(f"{field} must be from {least} to {most}, and is {number}")
    return number


def _milliseconds(duration: str) -> int:
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", duration):
        raise ValueError(f"{duration[:60]!r} is not a duration, such as 500ms or 1m30s")
    return sum(int(n) * _MILLISECONDS[unit] for n, unit in re.findall(_DURATION_PART, duration))
