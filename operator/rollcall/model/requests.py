"""What a command asks of the leader, and its answer. Each is an entry of one ConfigMap."""

import json
from typing import Literal, NamedTuple, Self, cast

from rollcall.model.sources import SourceKey

CONFIG_MAP_NAME = "rollcall-requests"
LIFETIME = 300.0
"""A request whose command was killed must not be carried out by some much later leader."""

Verb = Literal["release", "resync"]


class Answer(NamedTuple):
    accepted: bool
    message: str


class Request(NamedTuple):
    verb: Verb
    source: SourceKey
    made_at: float
    answer: Answer | None = None

    def to_text(self) -> str:
        answer = {"answer": self.answer._asdict()} if self.answer else {}
        asked = {"verb": self.verb, "source": str(self.source), "madeAt": self.made_at}
        return json.dumps(asked | answer)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return None for an entry that is no request."""
        try:
            raw = json.loads(text)
            answer = Answer(**raw["answer"]) if "answer" in raw else None
            verb = cast(Verb, str(raw["verb"]))
            return cls(verb, SourceKey.parse(raw["source"]), float(raw["madeAt"]), answer)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            return None

    def is_current(self, now: float) -> bool:
        return abs(now - self.made_at) <= LIFETIME
