"""Thin adapters to Kubernetes and AWS."""

import os
from pathlib import Path

# The Kubernetes client looks for a home as it is imported, and a container's user may have none.
try:
    Path.home()
except RuntimeError:
    os.environ["HOME"] = "/"
