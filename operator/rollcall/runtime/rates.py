"""How fast each Cloud Map operation may be called.

AWS publishes no control-plane rates. These follow its multi-cluster services controller, and its
App Mesh controller for the operations that the former does not limit.
"""

from rollcall.runtime.pacing import Rate
from rollcall.runtime.values import number

DEFAULT_RATES = {
    "ListNamespaces": Rate(0.5, 5),
    "ListServices": Rate(2, 10),
    "CreateService": Rate(5, 50),
    "GetService": Rate(4, 40),
    "UpdateService": Rate(4, 40),
    "DeleteService": Rate(8, 80),
    "ListInstances": Rate(40, 400),
    "ListOperations": Rate(10, 40),
    "RegisterInstance": Rate(50, 100),
    "DeregisterInstance": Rate(50, 100),
    # One precedes each registration and deregistration, so it must keep up with both.
    "GetInstance": Rate(100, 200),
    "GetInstancesHealthStatus": Rate(80, 80),
    "UpdateInstanceCustomHealthStatus": Rate(240, 240),
    "GetOperation": Rate(100, 200),
    # Each replica's budget for imports. AWS allows 1,000 a second, and charges for each.
    "DiscoverInstances": Rate(20, 100),
}


def parse_rate(text: str) -> tuple[str, Rate]:
    operation, _, rate = (part.strip() for part in text.partition("="))
    per_second, _, burst = rate.partition(":")
    if operation not in DEFAULT_RATES:
        raise ValueError(f"expected one of these operations: {', '.join(DEFAULT_RATES)}")
    if not (0 < number(per_second) <= 1e6 and burst.isdecimal() and int(burst) > 0):
        raise ValueError("expected OPERATION=PER_SECOND:BURST, such as RegisterInstance=20:40")
    return operation, Rate(float(per_second), int(burst))
