"""The RBAC permissions that source kinds and outputs declare."""

from typing import Literal, NamedTuple

from rollcall.model.bodies import Kind

Where = Literal["cluster", "watched namespaces", "state namespace"]


class Permission(NamedTuple):
    """One verb on one resource."""

    verb: str
    api: Kind
    subresource: str = ""
    where: Where = "watched namespaces"
    name: str = ""
    """The one object that it covers. Empty means all."""
    optional: bool = False
    """Only some clusters require it, so the chart grants it and `doctor` does not insist."""

    @property
    def resource(self) -> str:
        """The resource as a Role names it, such as `pods/status`."""
        return f"{self.api.plural}/{self.subresource}" if self.subresource else self.api.plural


def may(
    verbs: str,
    api: Kind,
    subresource: str = "",
    *,
    where: Where = "watched namespaces",
    name: str = "",
) -> tuple[Permission, ...]:
    """Return a permission for each of the space-separated verbs."""
    return tuple(Permission(verb, api, subresource, where, name) for verb in verbs.split())
