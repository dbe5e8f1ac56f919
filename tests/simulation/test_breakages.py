"""The simulation can fail: it convicts each deliberate fault, on a seed that passes without it."""

import re

import pytest

from tests.simulation.breakages import BREAKAGES
from tests.simulation.command import simulate


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_deliberate_breakage_is_convicted(name):
    _, invariant, features = BREAKAGES[name]
    options = "--jobs=1", "--only", *features

    broken = simulate("1-200", "--breakage", name, "--stop-at", invariant, *options)

    conviction = re.search(rf"^Broke {invariant}: (\d+)", broken.stdout, re.MULTILINE)
    assert conviction, broken.stdout + broken.stderr
    sound = simulate(conviction[1], *options)
    assert (broken.returncode, sound.returncode) == (1, 0), sound.stdout
