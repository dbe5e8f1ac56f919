"""Reads, writes and deletes a Node's LocalInstances object."""

from rollcall.clients.kube import Kube
from rollcall.model.bodies import LOCAL_INSTANCES, NODE, Body, at_version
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
        owner = NODE.reference(node.name, node.uid)
        metadata: Body = {"name": node.name, "ownerReferences": [owner]}
        if stored is None:
            empty = LOCAL_INSTANCES.body(metadata)
            stored = parse_table(await self._kube.create(LOCAL_INSTANCES.path(), empty))
        elif stored.owner != node.uid:
            adopted = await self._kube.patch(
                path, at_version({"metadata": metadata}, stored.version)
            )
            stored = parse_table(adopted) if adopted else stored
        body = at_version(LOCAL_INSTANCES.body({"name": node.name}, status=status), stored.version)
        return parse_table(await self._kube.replace(f"{path}/status", body))

    async def delete(self, node: str) -> None:
        """Delete a table. One that is already gone is no error."""
        await self._kube.delete(_path(node))


def _path(node: str) -> str:
    if not node:  # the path would be that of every table
        raise ValueError("the node ID is empty")
    return LOCAL_INSTANCES.path(name=node)
