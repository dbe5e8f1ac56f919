"""Synchronous notifications."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class Signal(Generic[T]):
    """Says what changed, never how: a subscriber notes the key and reads the state later."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[[T], None]] = []

    def emit(self, subject: T) -> None:
        for subscriber in self._subscribers:
            subscriber(subject)

    @contextmanager
    def subscribed(self, subscriber: Callable[[T], None]) -> Iterator[None]:
        self._subscribers.append(subscriber)
        try:
            yield
        finally:
            self._subscribers.remove(subscriber)
