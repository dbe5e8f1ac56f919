"""Kopf's settings for an operator that only listens, to very many objects."""

from collections.abc import Iterable

import kopf

from rollcall.watch.informer import WatchSpec


class _NoDiffBase(kopf.DiffBaseStorage):
    """Stores nothing, or Kopf would copy every body for a diff that we never use."""

    def build(
        self, *, body: kopf.Body, extra_fields: Iterable[object] | None = None
    ) -> kopf.BodyEssence:
        return {}

    def fetch(self, *, body: kopf.Body) -> None:
        return None

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return None


def kopf_settings(specs: Iterable[WatchSpec]) -> kopf.OperatorSettings:
    """Return Kopf's settings for an operator that only listens, to very many objects."""
    settings = kopf.OperatorSettings()
    settings.peering.standalone = True
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None

    # Never added to anything. But Kopf strips this finalizer wherever it is not needed, and the
    # default name is shared by every other Kopf operator.
    settings.persistence.finalizer = "rollcall.dev/unused-by-kopf"
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])

    # Each object has a worker, which holds on to the whole body for as long as it idles.
    settings.queueing.idle_timeout = 0.01
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 310
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    # Kopf reopens a failed watch as soon as these are spent, so they are all that paces it.
    settings.networking.error_backoffs = (0.5, 1, 2)
    for spec in specs:
        resource = spec.kind.api_version, spec.kind.plural
        if spec.label_selector:
            settings.watching.label_selectors[resource] = spec.label_selector
        if spec.field_selector:
            settings.watching.field_selectors[resource] = spec.field_selector
    return settings
