"""Running the simulation from a test, as `make simulate` runs it."""

import os
import subprocess
import sys
from pathlib import Path


def simulate(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "tests.simulation", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
