"""Reads, writes and deletes a Node's LocalInstances object."""

from rollcall.clients.kube import Kube
from rollcall.model.bodies import LOCAL_INSTANCES, NODE, Body
from rollcall.model.nodes import Node
from rollcall.model.tables import Table, parse_table


class TableWriter:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def read(self, node: str) -> Table | None:
        body = await self._kube.get(_path(node))
        return parse_table(body) if body else None

    async def update(self, node: Node, stored: Table | None, status: Body) -> Table:
        """Replace the whole table.

        This fails with a conflict if it is no longer `stored`, so a deposed writer cannot overwrite
        a newer one.
        """
        path = _path(node.name)
        owner = {
            "apiVersion": NODE.api_version,
            "kind": NODE.name,
            "name": node.name,
            "uid": node.uid,
        }
        metadata: Body = {"name": node.name, "ownerReferences": [owner]}
        if stored is None:
            body = LOCAL_INSTANCES.body(metadata)
            stored = parse_table(await self._kube.create(LOCAL_INSTANCES.path(), body))
        elif stored.owner != node.uid:
            adoption = {"metadata": {**metadata, "resourceVersion": str(stored.version)}}
            adopted = await self._kube.patch(path, adoption)
            stored = parse_table(adopted) if adopted else stored
        metadata = {"name": node.name, "resourceVersion": str(stored.version)}
        body = LOCAL_INSTANCES.body(metadata, status=status)
        return parse_table(await self._kube.replace(f"{path}/status", body))

    async def delete(self, node: str) -> None:
        """Delete a table. One that is already gone is no error."""
        await self._kube.delete(_path(node))


def _path(node: str) -> str:
    if not node:  # the path would be that of every table
        raise ValueError("the node ID is empty")
    return LOCAL_INSTANCES.path(name=node)
