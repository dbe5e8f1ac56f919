"""The Lease that says which replica writes, as an outsider reads it."""

import json

from rollcall.model.bodies import Body, parse_time

LEASE_NAME = "rollcall"
FLAGS_ANNOTATION = "rollcall.dev/settings"


def published_flags(lease: Body) -> Body:
    """Return the flags of the operator that last held the Lease, named as in `Settings`."""
    try:
        return dict(json.loads(lease["metadata"]["annotations"][FLAGS_ANNOTATION]))
    except (KeyError, TypeError, ValueError):
        return {}


def renewed_at(lease: Body) -> float:
    return parse_time(lease["spec"].get("renewTime")) or 0.0


def seconds_left(lease: Body, now: float) -> float:
    """Return how much longer a Lease is held without a renewal: zero or less if it is not held."""
    spec = lease["spec"]
    if not spec.get("holderIdentity"):
        return 0
    duration: float = spec.get("leaseDurationSeconds", 0)
    return duration - max(now - renewed_at(lease), 0)


def is_live(lease: Body, now: float) -> bool:
    """Whether a Lease is held.

    This compares two machines' wall clocks, so it is good for advice and never for an election.
    """
    return seconds_left(lease, now) > 0
