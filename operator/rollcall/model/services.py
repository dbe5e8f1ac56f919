"""Reading a Service."""

from rollcall.model.bodies import Body
from rollcall.model.selectors import Requirement, Selector
from rollcall.model.sources import Source, identify


def parse_service(body: Body) -> Source:
    return Source(**identify("service", body), selector=_selector(body["spec"]))


def _selector(spec: Body) -> Selector | None:
    # The API drops an empty selector, so unlike a VirtualNode's it cannot mean "every pod".
    if not spec.get("selector") or spec.get("type") == "ExternalName":
        return None
    pairs = sorted(spec["selector"].items())
    return Selector(tuple(Requirement(key, frozenset({value})) for key, value in pairs))
