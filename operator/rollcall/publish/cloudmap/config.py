"""What the Cloud Map controller is told when it starts."""

from typing import NamedTuple

from rollcall.clients.installation import Installation
from rollcall.model.bodies import ENDPOINT_SLICE
from rollcall.model.cloudmap import Target
from rollcall.model.kinds import Scope
from rollcall.model.problems import Problem
from rollcall.model.sources import Source, SourceKey
from rollcall.model.tenancy import denied_reason
from rollcall.runtime.settings import Settings

_SLICES_UNWATCHED = Problem(
    "Disabled",
    "It has no selector, so its endpoints are in EndpointSlices, and Rollcall runs with "
    "--no-endpoint-slices (endpointSlices.enabled in the chart).",
)


class ControllerConfig(NamedTuple):
    settings: Settings
    installation: Installation
    scope: Scope

    @property
    def settle_time(self) -> float:
        """How long Cloud Map's reads may take to show a finished write."""
        return self.settings.cloud_map_settle_time

    def allows(self, key: SourceKey, target: Target) -> bool:
        return denied_reason(self.settings.cloud_map_allow, key.namespace, target) is None

    def error_of(self, source: Source) -> Problem | None:
        """Why a source may register nothing new: it is invalid, forbidden or has no address."""
        if source.problem or not source.cloud_map:
            return source.problem
        rules = self.settings.cloud_map_allow
        denied = denied_reason(rules, source.key.namespace, source.cloud_map.target)
        slices_unwatched = source.reads_slices and not self.settings.watches(ENDPOINT_SLICE)
        return denied or source.address_problem or (_SLICES_UNWATCHED if slices_unwatched else None)
