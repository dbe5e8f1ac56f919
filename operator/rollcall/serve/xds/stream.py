"""One client's stream: its subscriptions, its nonces, and what to send it next. No I/O."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from rollcall.model.bodies import Body, format_time
from rollcall.runtime import metrics
from rollcall.runtime.pacing import finish
from rollcall.serve.xds import limits
from rollcall.serve.xds.cache import WILDCARD, Cache
from rollcall.serve.xds.identity import ClientIdentity, identify
from rollcall.serve.xds.subscription import Subscription

log = logging.getLogger(__name__)

_LONGEST_NACK = 1000


@dataclass(slots=True)
class _Exchange:
    """The responses of one type, and the client's answers."""

    subscription: Subscription
    count_response: Callable[[], None]
    followers: Sequence[Subscription] = ()
    referent: "_Exchange | None" = None
    sent: str = ""
    answered: str = ""
    unanswered_since: float | None = None
    rejected: bool = False

    @property
    def may_send(self) -> bool:
        """Whether a response may go now.

        Changes wait for the answer to the last response, and so merge. Replies to requests do not
        wait.
        """
        subscription = self.subscription
        if subscription.withheld or self._awaits_referent():
            return False
        return self.unanswered_since is None or subscription.owes_answer

    def _awaits_referent(self) -> bool:
        """Whether its routes may lead to clusters that the client cannot use yet.

        Envoy uses a route at once, but answers for a new cluster only when that has its endpoints.
        gRPC names its clusters, and waits for them by itself.
        """
        other, own = self.referent, self.subscription
        if not (other and WILDCARD in other.subscription.names):
            return False
        is_in_use = own.resumed or not own.owes_answer
        return is_in_use and bool(other.unanswered_since or other.subscription.updates)


class Stream:
    def __init__(
        self,
        cache: Cache,
        variant: type[Subscription],
        address: str,
        wake: Callable[[], None],
        *,
        with_exports: bool = True,
    ) -> None:
        """`wake` is called when `responses` may have something new."""
        self.identity: ClientIdentity | None = None
        self.closed = False
        self._cache = cache
        self._type_cache = partial(cache.of_type, with_others=with_exports)
        self._variant = variant
        self._address = address
        self._wake = wake
        self._opened, self._opened_at = time.monotonic(), time.time()
        self._exchanges: dict[str, _Exchange] = {}
        self._last_nack: Body | None = None
        # A client may repeat a nonce of an earlier stream, which must not pass for one of these.
        self._serial = cache.fan_out.latest

    def __str__(self) -> str:
        return f"{self.identity.id!r} at {self._address}" if self.identity else self._address

    def silence(self) -> float:
        """Return for how long the client has owed us a request."""
        owed = [each.unanswered_since for each in self._exchanges.values()] or [self._opened]
        now = time.monotonic()
        return now - min(filter(None, owed), default=now)

    def receive(self, data: bytes) -> None:
        """Take in one request. Raises Refusal."""
        finish(self.receiving(data))

    def receiving(self, data: bytes) -> Iterator[None]:
        """Do as `receive` does, but first build what it asks for, yielding after each resource."""
        try:
            request = self._variant.request_type.FromString(data)
        except DecodeError as error:
            raise limits.invalid("The message is not a discovery request.") from error
        opened = self._exchanges.get(request.type_url)
        if not opened:
            yield from self._cache.filling(request.type_url)
        if names := self._variant.new_names(request, opened.subscription.names if opened else ()):
            limits.check_count(len(names))
            resources = self._type_cache(request.type_url).resources
            for name in names:
                resources.get(name)
                yield
        self._apply(request)

    def responses(self) -> list[bytes]:
        """Return the responses that are due.

        Whatever is added goes before anything is removed, so nothing in use is ever missing.
        """
        exchanges, responses, waiting = self._exchanges.values(), [], False
        for exchange in exchanges:
            if exchange.subscription.updates or exchange.subscription.owes_answer:
                if exchange.may_send:
                    responses.append(self._respond(exchange, remove=self._may_remove(exchange)))
                else:
                    waiting |= not exchange.subscription.withheld
        if waiting:
            return responses
        for exchange in reversed(exchanges):
            if exchange.subscription.removals and exchange.may_send:
                responses.append(self._respond(exchange, remove=True))
        return responses

    def close(self) -> None:
        for exchange in self._exchanges.values():
            exchange.subscription.close()
        self._exchanges, self.closed = {}, True

    def describe(self, *, resources: bool) -> Body:
        assert self.identity
        node, agent, istio, namespaces = self.identity
        return {
            "node": node,
            "agent": agent,
            "istio": istio._asdict() if istio else None,
            "namespaces": sorted(namespaces) if namespaces else None,
            "address": self._address,
            "variant": self._variant.variant,
            "connected": format_time(self._opened_at),
            "types": [_described(each, resources) for each in self._exchanges.values()],
            "lastNack": self._last_nack,
        }

    def _apply(self, request: Any) -> None:
        first = request.type_url not in self._exchanges
        exchange = self._open(request) if first else self._exchanges[request.type_url]
        # The first is never stale, whatever its nonce: istiod makes one up.
        stale = bool(exchange.sent) and request.response_nonce != exchange.sent
        if exchange.sent and not stale and exchange.answered != exchange.sent:
            exchange.answered, exchange.unanswered_since = exchange.sent, None
            exchange.rejected = request.HasField("error_detail")
        if request.HasField("error_detail"):
            self._note_nack(exchange.subscription.type.label, request.error_detail.message)
        subscription, before = exchange.subscription, len(exchange.subscription.names)
        subscription.receive(request, first=first, stale=stale)
        if len(subscription.names) > before:
            limits.check_count(sum(len(e.subscription.names) for e in self._exchanges.values()))
        if any(_has_news(each.subscription) for each in self._exchanges.values()):
            self._wake()

    def _open(self, request: Any) -> _Exchange:
        self.identity = self.identity or identify(request.node)
        if not (url := request.type_url):
            raise limits.invalid("A request on an aggregated stream must have a type URL.")
        limits.check_names([url])
        if len(self._exchanges) == limits.MAX_TYPES:
            raise limits.over_limit(f"A stream may ask for {limits.MAX_TYPES} types.")
        subscription = self._variant(self._type_cache(url), self.identity.namespaces, self._wake)
        counter = metrics.XDS_RESPONSES.labels(subscription.type.label)
        exchanges = self._exchanges | {url: _Exchange(subscription, counter.inc)}
        self._exchanges = {key: exchanges[key] for key in sorted(exchanges, key=self._cache.rank)}
        subscriptions = [each.subscription for each in exchanges.values()]
        for key, exchange in exchanges.items():
            exchange.followers = [each for each in subscriptions if each.type.follows == key]
            exchange.referent = exchanges.get(exchange.subscription.type.refers_to or "")
        return exchanges[url]

    def _may_remove(self, exchange: _Exchange) -> bool:
        """Whether its removals can go with its additions."""
        if not (exchange.subscription.removals and exchange.sent):
            return True
        others = (each.subscription for each in self._exchanges.values() if each is not exchange)
        return not any(each.updates or each.owes_answer for each in others)

    def _respond(self, exchange: _Exchange, *, remove: bool) -> bytes:
        fan_out = self._cache.fan_out
        self._serial = fan_out.serial_after(self._serial)
        exchange.sent = fan_out.nonce(self._serial)
        exchange.count_response()
        parts, names = exchange.subscription.respond(exchange.sent, remove=remove)
        since = exchange.unanswered_since or time.monotonic()
        exchange.unanswered_since = since if exchange.subscription.expects_answer else None
        for follower in exchange.followers:
            follower.resend(names)
        return fan_out.joined(parts)

    def _note_nack(self, label: str, message: str) -> None:
        message = message[:_LONGEST_NACK]
        if not self._last_nack or self._last_nack["message"] != message:
            log.warning("The xDS client %s rejected %s: %r", self, label, message)
        metrics.XDS_NACKS.labels(label).inc()
        self._last_nack = {"type": label, "time": format_time(time.time()), "message": message}


def _has_news(subscription: Subscription) -> bool:
    return bool(subscription.updates or subscription.removals or subscription.owes_answer)


def _described(exchange: _Exchange, resources: bool) -> Body:
    subscription = exchange.subscription
    if exchange.unanswered_since:
        state = "Sent"
    elif exchange.rejected:
        state = "Rejected"
    else:
        state = "Synced"
    versions = {name: each.version for name, each in subscription.held.items()} if resources else {}
    return {
        "type": subscription.type.label,
        "url": subscription.type.url,
        "state": state,
        "wildcard": WILDCARD in subscription.names,
        "held": len(subscription.held),
        "version": subscription.version,
        "nonceSent": exchange.sent,
        "nonceAnswered": exchange.answered,
        **({"resources": dict(sorted(versions.items()))} if resources else {}),
    }
