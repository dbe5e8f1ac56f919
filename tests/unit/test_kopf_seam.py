import pytest
from kopf._cogs.clients import watching

from rollcall.model.problems import RollcallError
from rollcall.watch.listings import NoMemories, exact_listings


def test_a_kopf_whose_seam_has_moved_is_refused(monkeypatch):
    async def continuous_watch(*, settings, resource):
        yield

    monkeypatch.setattr(watching, "continuous_watch", continuous_watch)
    with pytest.raises(RollcallError, match="Install kopf"), exact_listings([]):
        pass


async def test_kopf_remembers_no_object():
    memories = NoMemories()
    await memories.recall({"metadata": {"uid": "a"}}, noticed_by_listing=False)
    assert list(memories.iter_all_memories()) == []
