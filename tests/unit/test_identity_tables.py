import itertools
import subprocess
import sys

import pytest

from rollcall import identity
from rollcall.catalog.store import Catalog
from rollcall.clients.kube import Kube
from rollcall.publish.identity.holders import Holders
from rollcall.publish.identity.writer import TableWriter
from tests.harness.records import node, pod


def holders_of(*pods):
    catalog = Catalog()
    holders = Holders(catalog)
    for each in pods:
        catalog.put_pod(each)
        holders.update(each.uid)
    return catalog, holders


@pytest.mark.parametrize(
    "rivals",
    [
        (pod("live", created=1), pod("leaving", created=2, terminating=True)),
        (pod("newer", created=2), pod("elder", created=1), pod("far", created=1, node="node-2")),
        (pod("a"), pod("b")),
    ],
)
def test_two_live_claims_are_settled_by_a_fixed_rule(rivals):
    for order in itertools.permutations(rivals):
        _, holders = holders_of(*order)
        assert holders.instances("node-1")["10.0.0.1"]["pod"] == rivals[0].name
        assert holders.instances("node-2") == {}
        assert holders.contested == {"10.0.0.1"}


def test_when_the_winner_goes_the_other_nodes_table_is_touched():
    catalog, holders = holders_of(pod("winner", created=2), pod("loser", node="node-2"))
    catalog.drop_pod("winner")
    assert holders.update("winner") == {"node-1", "node-2"}
    assert list(holders.instances("node-2")) == ["10.0.0.1"]
    assert holders.contested == set()


def test_a_readiness_flip_touches_no_table():
    catalog, holders = holders_of(pod())
    catalog.put_pod(pod(ready=False))
    assert holders.update("web-0") == set()


async def test_an_empty_node_id_is_an_error():
    writer = TableWriter(Kube(login=None, session=None))
    for call in (writer.delete(""), writer.update(node()._replace(name=""), None, {})):
        with pytest.raises(ValueError, match="node ID is empty"):
            await call
    with pytest.raises(ValueError, match="node ID is empty"):
        identity.Identities("")


def test_the_client_brings_in_nothing_of_the_operator():
    check = "import sys, rollcall.identity; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"kopf", "boto3", "botocore", "prometheus_client"} & set(imported)
