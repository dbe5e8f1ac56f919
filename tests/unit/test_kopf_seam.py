import asyncio

import pytest
from kopf._cogs.clients import watching

from rollcall.model.problems import RollcallError
from rollcall.watch.listings import NoMemories, exact_listings, ignore_abandoned_watches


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


def test_only_the_complaints_about_abandoned_generators_are_overlooked(caplog):
    async def awkward():
        try:
            yield
        finally:
            raise RuntimeError("abandoned")

    async def stop():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(ignore_abandoned_watches)
        loop.call_exception_handler({"message": "a real fault"})
        await anext(generator)

    generator = awkward()
    asyncio.run(stop())
    assert caplog.messages == ["a real fault"]
