"""Taking a sandbox's etcd back to a snapshot."""

import os
import shutil
import signal


def take_snapshot(sandbox):
    etcd = sandbox.processes.pid("etcd")
    os.kill(etcd, signal.SIGSTOP)
    shutil.copytree(sandbox.control_plane.etcd_data, sandbox.state / "snapshot")
    os.kill(etcd, signal.SIGCONT)


def restore(sandbox):
    sandbox.processes.stop("etcd")
    shutil.rmtree(sandbox.control_plane.etcd_data)
    shutil.copytree(sandbox.state / "snapshot", sandbox.control_plane.etcd_data)
    sandbox.control_plane.start_etcd()
