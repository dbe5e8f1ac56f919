import pytest

from tests.harness.stub_api import StubApi


@pytest.fixture
async def stub_api(tmp_path):
    async with StubApi(tmp_path).serving() as api:
        yield api
