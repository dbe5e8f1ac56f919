"""Kubernetes label selectors."""

import re
from typing import NamedTuple

from rollcall.model.bodies import Body, Labels
from rollcall.model.problems import RollcallError

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_PREFIX = re.compile(
    r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
)


class Requirement(NamedTuple):
    """One term of a selector.

    `In` is (key, values, False) and `Exists` is (key, None, False). `negated` flips either.
    """

    key: str
    values: frozenset[str] | None
    negated: bool = False

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        found = value is not None and (self.values is None or value in self.values)
        return found != self.negated

    def __str__(self) -> str:
        """Return the requirement as `kubectl -l` takes it."""
        if self.values is None:
            return f"!{self.key}" if self.negated else self.key
        values = ",".join(sorted(self.values))
        if len(self.values) == 1:
            return f"{self.key}{'!=' if self.negated else '='}{values}"
        return f"{self.key} {'notin' if self.negated else 'in'} ({values})"


class Selector(NamedTuple):
    requirements: tuple[Requirement, ...]

    def matches(self, labels: Labels) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(_NAME.fullmatch(name) and (not slash or _PREFIX.fullmatch(prefix)))


def is_label_value(value: str) -> bool:
    return not value or _NAME.fullmatch(value) is not None


def parse_selector(raw: Body) -> Selector:
    """Read a LabelSelector. An empty one matches everything; an invalid one raises."""
    equalities = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in sorted((raw.get("matchLabels") or {}).items())
    ]
    expressions = [*equalities, *(raw.get("matchExpressions") or ())]
    return Selector(tuple(_parse_requirement(each) for each in expressions))


def _parse_requirement(raw: Body) -> Requirement:
    key, operator, values = raw.get("key", ""), raw.get("operator"), raw.get("values") or ()
    if not is_label_key(key):
        raise _invalid(f"{key!r} is not a label key; write NAME or DNS-PREFIX/NAME")
    for value in values:
        if not is_label_value(value):
            raise _invalid(f"{value!r} is not a label value; use up to 63 of A-Z a-z 0-9 - _ .")
    if operator in ("In", "NotIn"):
        if not values:
            raise _invalid(f"{operator} on {key!r} needs at least one value")
        return Requirement(key, frozenset(values), operator == "NotIn")
    if operator in ("Exists", "DoesNotExist"):
        if values:
            raise _invalid(f"{operator} on {key!r} takes no values")
        return Requirement(key, None, operator == "DoesNotExist")
    raise _invalid(f"{operator!r} is not an operator; use In, NotIn, Exists or DoesNotExist")


def _invalid(cause: str) -> RollcallError:
    return RollcallError("InvalidSelector", f"The pod selector is invalid: {cause}.")
