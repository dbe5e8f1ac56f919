"""Writes that apply only to the version of an object that they were planned for."""

from rollcall.clients.crds import as_served
from rollcall.clients.kube import Kube
from rollcall.model.bodies import Body, Kind, at_version
from rollcall.model.sources import SourceKey


class Writer:
    """Sends no write twice for one version.

    The watch may have yet to show the first, or an older CRD may have dropped a field of it.
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._served: dict[Kind, Kind] = {}
        self._sent: dict[SourceKey, dict[str, tuple[Body, set[int]]]] = {}  # and by path

    async def served(self, kind: Kind) -> Kind:
        if kind not in self._served:
            self._served[kind] = await as_served(self._kube, kind)
        return self._served[kind]

    async def patch(self, key: SourceKey, path: str, version: int, patch: Body) -> bool:
        """Return whether it changed the object. Raises KubeError, with 409 for an old version."""
        last, versions = self._sent.get(key, {}).get(path, ({}, set()))
        if not patch or (patch == last and version in versions):
            return False
        if (result := await self._kube.patch(path, at_version(patch, version))) is None:
            return True  # it has gone
        new = int(result["metadata"]["resourceVersion"])
        self._sent.setdefault(key, {})[path] = patch, {version, new}
        return new != version

    async def delete(self, path: str, version: int) -> None:
        await self._kube.delete(path, preconditions={"resourceVersion": str(version)})

    def forget(self, key: SourceKey) -> None:
        self._sent.pop(key, None)
