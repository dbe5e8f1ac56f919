"""YAML as kubectl reads it.

PyYAML's own loader differs: to it `y` and `1e3` are text, `1:30` is a number, a date is a date, and
`=`, an unknown tag and a reused anchor are errors. kubectl's parser is a port of libyaml, so this
takes libyaml's events, and gives them kubectl's meanings.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any

import yaml

_TRUE, _FALSE = "y yes true on", "n no false off"
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in ((_TRUE, True), (_FALSE, False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|[1-9][0-9]*)", re.IGNORECASE)
_OCTAL = re.compile(r"[-+]?0[0-7]*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_MOST_REPEATED = 1_000_000  # values, since a few aliases of aliases can stand for billions


def load_documents(text: str) -> list[Any]:
    """Return each document as JSON values. Raises ValueError or yaml.YAMLError."""
    events = yaml.parse(text, Loader=yaml.CSafeLoader)
    starts = (each for each in events if isinstance(each, yaml.DocumentStartEvent))
    return [_Document(events).value(next(events)) for _ in starts]


class _Document:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with how many values it holds
        self._values = self._repeated = 0

    def value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before, self._values = self._values, self._values + 1
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(each) for each in self._children()]
        else:
            value = self._mapping()
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(event, f"*{event.anchor} names no anchor; quote it if it is text")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._repeated += size
        if self._repeated > _MOST_REPEATED:
            raise _error(event, f"its aliases repeat more than {_MOST_REPEATED:,} values")
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            key, value = self.value(event), self.value(next(self._events))
            if key == "<<" and not getattr(event, "style", None):
                merged = value if isinstance(value, list) else [value]
                if not all(isinstance(each, dict) for each in merged):
                    raise _error(event, "only mappings can be merged with <<")
                for each in reversed(merged):
                    mapping |= each
            elif key is None or isinstance(key, dict | list):
                raise _error(event, "a key must be text; is this a template that was not rendered?")
            else:
                mapping[str(key).lower() if isinstance(key, bool) else str(key)] = value
        return mapping


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag == f"{_TAG}binary":
        return base64.b64decode(text).decode(errors="replace")
    if event.tag not in _TYPED and (event.tag or event.style):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        raise _error(event, f"{text} is a number that JSON does not have; quote it if it is text")
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() else number  # JSON has one kind of number
    return text


def _error(event: Any, cause: str) -> ValueError:
    return ValueError(f"at line {event.start_mark.line + 1}, {cause}")
