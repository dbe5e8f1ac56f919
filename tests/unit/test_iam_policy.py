import json
import re

from rollcall.runtime.rates import DEFAULT_RATES
from rollcall.sandbox.cloudmap.validation import service_model
from tests.harness.cluster import ROOT


def test_the_policy_allows_every_call_that_the_code_makes_and_no_other():
    source = (ROOT / "operator/rollcall/clients/cloudmap.py").read_text()
    called = set(re.findall(r'"(\w+)"', source)) & set(service_model().operation_names)
    statements = json.loads((ROOT / "docs/iam-policy.json").read_text())["Statement"]
    actions = (action.split(":") for statement in statements for action in statement["Action"])

    # A call with no rate limit cannot be made, so the rates are a second witness.
    # TagResource is no call: AWS asks for it when CreateService is given tags.
    assert (
        {name for service, name in actions if service == "servicediscovery"} ^ {"TagResource"}
        == called
        == set(DEFAULT_RATES)
    )
