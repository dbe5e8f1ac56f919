"""Who may publish, import and have a hostname where."""

import pytest

from rollcall.model.cloudmap import Target
from rollcall.model.tenancy import (
    AllowRule,
    denied_reason,
    hostname_denied_reason,
    import_denied_reason,
)


def rules(*texts):
    return [AllowRule.parse(text) for text in texts]


@pytest.mark.parametrize(
    ("rule", "namespace", "service", "allowed"),
    [
        ("team-*=*.internal/api-?", "team-a", "shop.internal/api-1", True),
        ("team-*=*.internal/api-?", "other", "shop.internal/api-1", False),
        ("team-*=*.internal/api-?", "team-a", "shop.internal/web", False),
        ("team-*={namespace}.internal/*", "team-a", "team-a.internal/web", True),
        ("team-*={namespace}.internal/*", "team-a", "team-b.internal/web", False),
        ("team-*={namespace}.internal/*", "other", "other.internal/web", False),
        ("{namespace}={namespace}/{namespace}", "shop", "shop/shop", True),
        ("*=[st]hop/{namespace}-[0-9]", "team-a", "shop/team-a-1", True),
        # The overlap that the docs warn of, and the rules that they offer instead.
        ("*=shop/{namespace}-*", "team-a", "shop/team-a-b-web", True),
        ("*=shop/{namespace}_*", "team-a", "shop/team-a-b_web", False),
        ("*=shop/{namespace}_*", "team-a", "shop/team-a_web", True),
        ("*=shop/*.{namespace}", "a", "shop/web.team-a", False),
        ("*=shop/*.{namespace}", "team-a", "shop/web.team-a", True),
        # A name is never a pattern.
        ("*=shop/{namespace}", "*", "shop/web", False),
        ("*=shop/{namespace}", "[a-z]eb", "shop/web", False),
        ("*=shop/{namespace}", "team-a", "shop/{namespace}", False),
    ],
)
def test_who_may_publish(rule, namespace, service, allowed):
    problem = denied_reason(rules(rule), namespace, Target(*service.split("/")))
    assert (problem and problem.reason) == (None if allowed else "Forbidden")


@pytest.mark.parametrize("service", ["[{namespace}]", "[!x{namespace}]*", "[]{namespace}]"])
def test_a_rule_that_would_read_the_name_as_a_set_of_characters_is_refused(service):
    with pytest.raises(ValueError, match="outside square brackets"):
        AllowRule.parse(f"*=shop/{service}")


@pytest.mark.parametrize(
    ("rule", "namespace", "hostname", "allowed"),
    [
        ("team-*={namespace}.internal/*", "team-a", "web.team-a.internal", True),
        ("team-*={namespace}.internal/*", "team-b", "web.team-a.internal", False),
        ("team-*={namespace}.internal/*", "other", "web.team-a.internal", False),
        ("team-*={namespace}.internal/*", "team-b", "team-b.x.team-a.internal", False),
        ("team-*={namespace}.internal/*", "other", "web.apps.internal", True),
        ("{namespace}={namespace}.Internal/*", "team-b", "web.team-a.internal", False),
        ("*=Shop.Internal/*.{namespace}", "team-a", "web.team-a.shop.internal", True),
        ("*=Shop.Internal/*.{namespace}", "team-b", "web.team-a.shop.internal", False),
    ],
)
def test_a_hostname_is_no_way_into_another_teams_names(rule, namespace, hostname, allowed):
    assert (hostname_denied_reason(rules(rule), namespace, hostname) is None) == allowed


def test_a_namespace_may_import_what_either_kind_of_rule_gives_it():
    both = rules("*=shop/{namespace}"), rules("team-*=shop/billing")

    assert import_denied_reason(*both, "team-a", Target("shop", "team-a")) is None
    assert import_denied_reason(*both, "team-a", Target("shop", "billing")) is None
    denied = import_denied_reason(*both, "other", Target("shop", "billing"))
    assert "--import-allow other=shop/billing" in denied.message


def test_an_import_rule_takes_nothing_away_from_the_default():
    assert import_denied_reason([], rules("a=b/c"), "team-a", Target("shop", "web")) is None
