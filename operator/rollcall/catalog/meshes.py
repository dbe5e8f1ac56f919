"""What an App Mesh VirtualNode depends on, besides itself."""

from dataclasses import replace

from rollcall.model.appmesh import AppMeshNode, Mesh, in_mesh
from rollcall.model.bodies import Labels
from rollcall.runtime.signals import Signal


class Meshes:
    def __init__(self) -> None:
        self.changed: Signal[str | None] = Signal()
        """With the namespace that is affected, or None for all."""
        self._meshes: dict[str, Mesh] = {}
        self._namespaces: dict[str, Labels] = {}
        self._controller_leads = False

    def resolve(self, node: AppMeshNode) -> AppMeshNode:
        labels = self._namespaces.get(node.key.namespace, {})
        # A recreated Mesh can be heard of before its predecessor's deletion is.
        meshes = {mesh.name: mesh for mesh in self._meshes.values()}.values()
        return replace(in_mesh(node, labels, meshes), paused=self._controller_leads)

    def put_mesh(self, mesh: Mesh) -> None:
        self._meshes[mesh.uid] = mesh
        self.changed.emit(None)

    def drop_mesh(self, uid: str) -> None:
        self._meshes.pop(uid, None)
        self.changed.emit(None)

    def put_namespace(self, name: str, labels: Labels) -> None:
        self._namespaces[name] = labels
        self.changed.emit(name)

    def drop_namespace(self, name: str) -> None:
        self._namespaces.pop(name, None)

    def set_controller_leads(self, leads: bool) -> None:
        self._controller_leads = leads
        self.changed.emit(None)
