"""A node's table of pod IPs, as a LocalInstances object holds it."""

import hashlib
from typing import NamedTuple

import msgspec

from rollcall.model.bodies import Body, conditions_of, created_at


class Table(NamedTuple):
    """What the operator keeps of a stored table: enough to tell whether it is right."""

    uid: str
    node: str
    created: float
    version: int
    owner: str | None
    revision: int
    digest: bytes
    complete: Body


def digest(status: Body) -> bytes:
    """Hash what a status says, leaving out when and how often it has been said."""
    said = {key: value for key, value in status.items() if key != "revision"}
    said["conditions"] = [{**each, "lastTransitionTime": ""} for each in said.get("conditions", ())]
    return hashlib.sha256(msgspec.json.encode(said, order="sorted")).digest()


def instances_of(body: Body) -> Body | None:
    """Return a table's entries, or None if it has not been written yet or is too large."""
    instances: Body | None = (body.get("status") or {}).get("instances")
    return instances


def parse_table(body: Body) -> Table:
    metadata, status = body["metadata"], body.get("status") or {}
    return Table(
        uid=metadata["uid"],
        node=metadata["name"],
        created=created_at(body),
        version=int(metadata["resourceVersion"]),
        owner=next((ref["uid"] for ref in metadata.get("ownerReferences") or ()), None),
        revision=status.get("revision", 0),
        digest=digest(status),
        complete=conditions_of(body).get("Complete", {}),
    )
