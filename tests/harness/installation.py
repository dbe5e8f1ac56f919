"""An installation of a test's own."""

import json

from rollcall.model.bodies import LEASE


class Installation:
    """Runs an operator that watches one space, and keeps its Lease and its records there.

    It sees no other test's pods or records, and a cleanup of it removes nothing of theirs.
    """

    def __init__(self, operator, space, **environment):
        self.operator = operator
        self._space = space
        self._environment = environment

    def close(self):
        self.operator.stop()
        # The tools would take the newest Lease for that of the shared installation.
        self._space.delete(LEASE, "rollcall")

    def restart(self, *flags):
        name = self._space.name
        # The chart's ServiceAccount may keep state in the chart's namespace only.
        administrator = str(self._space.cluster.sandbox.control_plane.kubeconfig)
        self.operator.restart(
            f"--state-namespace={name}",
            f"--watch-namespace={name}",
            *flags,
            KUBECONFIG=administrator,
            **self._environment,
        )

    def cleanup(self):
        """Run `rollcall cleanup`, which must succeed."""
        done = self._space.cluster.rollcall(
            "cleanup", "--yes", f"--state-namespace={self._space.name}", **self._environment
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def records(self):
        return list(map(json.loads, self._space.cluster.record_texts(self._space.name)))
