"""Choosing the proxy for the API server by kubectl's rules, and sending requests through it.

aiohttp's own reading of the environment knows no CIDR in NO_PROXY, passes over an https:// proxy,
and takes credentials from ~/.netrc.
"""

import ipaddress
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from rollcall.model.problems import RollcallError


class Proxy(NamedTuple):
    url: URL
    """It has no user or password, so that no message can show them."""
    authorization: str | None
    named_by: str
    """The kubeconfig's field, or the environment variable."""

    async def send(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        headers = {"Proxy-Authorization": self.authorization} if self.authorization else {}
        request.update_proxy(self.url, None, headers)
        if not request.is_ssl():  # there is no CONNECT to carry them
            request.headers.update(headers)
        try:
            return await send(request)
        except aiohttp.ClientHttpProxyError as error:
            raise self._failure(f"answered {error.status} {error.message}") from None
        except aiohttp.ClientProxyConnectionError as error:
            raise self._failure(f"cannot be reached: {error.strerror or error.os_error}") from None

    def _failure(self, what: str) -> aiohttp.ClientConnectionError:
        return aiohttp.ClientConnectionError(f"The proxy {self.url}, from {self.named_by}, {what}")


def proxy_for(server: URL, proxy_url: str | None, environment: Mapping[str, str]) -> Proxy | None:
    """Return the proxy that leads to a server, if any. Raises RollcallError for a bad one."""
    if proxy_url:
        return _parse(str(proxy_url), "the kubeconfig's proxy-url")
    name, value = _variable(environment, f"{server.scheme}_proxy")
    if not value or _is_exempt(server, _variable(environment, "no_proxy")[1]):
        return None
    return _parse(value if "://" in value else f"http://{value}", name)


def _variable(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """Return the spelling that is set, of which the upper-case one wins, and its value."""
    spelling = name.upper() if environment.get(name.upper()) else name
    return spelling, environment.get(spelling, "")


def _parse(text: str, named_by: str) -> Proxy:
    """No message quotes the text, which may hold a password."""
    try:
        url = URL(text)
        address = url.origin()
    except ValueError:
        raise _unusable(named_by, "is not a URL such as http://proxy:3128") from None
    if url.scheme not in ("http", "https"):
        raise _unusable(named_by, f"is a {url.scheme} proxy; only http and https are supported")
    if url.path != "/" or url.query_string or url.fragment:
        # A password with one of these in it would otherwise be taken for the proxy's address.
        raise _unusable(named_by, "must end at the port; percent-encode any /, ? or # before it")
    if ":" in (url.user or ""):
        raise _unusable(named_by, "has a colon in its user name")
    has_login = url.user or url.password
    login = aiohttp.encode_basic_auth(url.user or "", url.password or "") if has_login else None
    return Proxy(address, login, named_by)


def _unusable(named_by: str, fault: str) -> RollcallError:
    return RollcallError("NoLogin", f"Cannot use the proxy for Kubernetes: {named_by} {fault}.")


def _is_exempt(target: URL, no_proxy: str) -> bool:
    host = target.host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = (each.strip().lower() for each in no_proxy.split(","))
    return any(_matches(entry, host, target.port) for entry in entries if entry)


def _matches(entry: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY covers a host and port."""
    if entry == "*":
        return True
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if ":" in entry and not _address(entry):
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    if address:
        return address == _address(entry.strip("[]"))
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
