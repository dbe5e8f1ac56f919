import pytest

from rollcall.model.problems import RollcallError
from rollcall.model.selectors import parse_selector


def expression(operator, *values, key="tier"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ({}, ["absent", "empty", "a", "b"]),
        ({"matchLabels": {"tier": "a"}}, ["a"]),
        ({"matchLabels": {"tier": ""}}, ["empty"]),
        (expression("In", "a", "b"), ["a", "b"]),
        (expression("NotIn", "a"), ["absent", "empty", "b"]),
        (expression("Exists"), ["empty", "a", "b"]),
        (expression("DoesNotExist"), ["absent"]),
        ({"matchLabels": {"tier": "a"}, **expression("NotIn", "a")}, []),
    ],
)
def test_matching(selector, matches):
    pods = {"absent": {}, "empty": {"tier": ""}, "a": {"tier": "a"}, "b": {"tier": "b"}}
    assert [name for name in pods if parse_selector(selector).matches(pods[name])] == matches


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        (expression("In"), "needs at least one value"),
        (expression("Exists", "a"), "takes no values"),
        (expression("Equals", "a"), "not an operator"),
        (expression("In", "a b"), "not a label value"),
        (expression("In", "a\n"), "not a label value"),
        *(
            (expression("Exists", key=key), "not a label key")
            for key in ("", "/a", "A/b", "a/b/c", "x" * 64)
        ),
    ],
)
def test_an_invalid_selector_names_its_fault(selector, cause):
    with pytest.raises(RollcallError, match=cause):
        parse_selector(selector)
