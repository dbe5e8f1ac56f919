"""Why a pod has joined or left a source while it ran, for the audit trail."""

from rollcall.model.sources import Source, SourceKey, name_of

POD_LABELS_CHANGED = "pod labels changed"


class Reselections:
    """Remembers each cause until the pod goes, or its own state changes and so gives a new one."""

    def __init__(self) -> None:
        self._causes: dict[str, dict[SourceKey, str]] = {}  # by pod UID

    def note(self, uid: str, key: SourceKey, cause: str) -> None:
        self._causes.setdefault(uid, {})[key] = cause

    def forget(self, uid: str) -> None:
        self._causes.pop(uid, None)

    def cause(self, uid: str, key: SourceKey) -> str | None:
        return self._causes.get(uid, {}).get(key)


def cause_of_edit(before: Source, after: Source, backend: Source | None) -> str:
    """Say why a source selects other pods, after an edit to it or to this backend of it."""
    if after.backends != before.backends:
        return "backends changed"
    if after.selector != before.selector or not after.backends:
        return f"selector changed{at_generation(after)}"
    if backend is None or backend.deleted is not None:
        return "backend deleted"
    return f"selector of {name_of(backend.key)} changed{at_generation(backend)}"


def at_generation(source: Source) -> str:
    """A Service has no generation."""
    return f" at generation {source.generation}" if source.generation else ""
