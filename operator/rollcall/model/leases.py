"""The Lease that says which replica writes, as an outsider reads it."""

import json

from rollcall.model.bodies import Body, parse_time

LEASE_NAME = "rollcall"
FLAGS_ANNOTATION = "rollcall.dev/settings"


def published_flags(lease: Body) -> Body:
    """The flags of the operator that last held the Lease, by their names in `Settings`."""
    try:
        return dict(json.loads(lease["metadata"]["annotations"][FLAGS_ANNOTATION]))
    except (KeyError, TypeError, ValueError):
        return {}


def renewed_at(lease: Body) -> float:
    return parse_time(lease["spec"].get("renewTime")) or 0.0


def is_live(lease: Body, now: float) -> bool:
    """This compares two machines' wall clocks: good for advice, never for an election."""
    spec = lease["spec"]
    expiry: float = renewed_at(lease) + spec.get("leaseDurationSeconds", 0)
    return bool(spec.get("holderIdentity")) and now < expiry
