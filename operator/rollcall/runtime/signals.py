"""Synchronous notifications."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)


class Signal(Generic[T]):
    """Calls its subscribers when something changes.

    It says what changed and never how: a subscriber notes the key, and reads the state later.
    """

    def __init__(self) -> None:
        self._subscribers: list[Callable[[T], None]] = []

    def emit(self, subject: T) -> None:
        for subscriber in self._subscribers:
            try:
                subscriber(subject)
            except Exception:  # a bug in one output must not leave the catalog half updated
                log.exception("A change to %s was not taken in; please report this.", subject)

    def subscribe(self, subscriber: Callable[[T], None]) -> None:
        self._subscribers.append(subscriber)

    @contextmanager
    def subscribed(self, subscriber: Callable[[T], None]) -> Iterator[None]:
        self.subscribe(subscriber)
        try:
            yield
        finally:
            self._subscribers.remove(subscriber)
