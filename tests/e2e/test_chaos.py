"""Two replicas under random churn and faults. `make chaos` runs more seeds."""

import sys

import pytest

from tests.chaos.run import run

SABOTAGE = {
    "differs from the truth": """
from rollcall.catalog.store import Catalog
Catalog.drop_pod = lambda self, uid: None
""",
    "stayed ready was withdrawn": """
import asyncio
from rollcall.catalog.store import Catalog
def drop_pod(self, uid, drop=Catalog.drop_pod):
    drop(self, uid)
    for pod in [p for p in self.pods.values() if p.name == "steady-blue"]:
        drop(self, pod.uid)
        asyncio.get_running_loop().call_later(1, self.put_pod, pod)
Catalog.drop_pod = drop_pod
""",
    "foreign slice was touched": """
from rollcall.catalog.slices import Slices
Slices.of = lambda self, service, _=None: {each.uid: each for each in self.of_any_manager(service)}
""",
}


def test_it_survives(space, any_operator, chaos_seed, pytestconfig):
    any_operator.stop()
    run(space, chaos_seed, pytestconfig.getoption("--seconds"))


@pytest.mark.parametrize("verdict", SABOTAGE)
def test_the_oracle_convicts_an_operator_that_is_broken_on_purpose(space, any_operator, verdict):
    any_operator.stop()
    program = sys.executable, "-c", SABOTAGE[verdict] + "from rollcall.cli import main; main()"
    with pytest.raises(AssertionError, match=verdict):
        run(space, 1, 3, program=program, faults=False, patience=5 if "truth" in verdict else 90)
