import os
import socket
import subprocess
import sys

from rollcall.serve.dns import worker
from rollcall.serve.dns.zones import Config


def test_a_worker_whose_parent_dies_before_it_has_loaded_ends_quietly():
    unread, output = os.pipe()
    os.close(unread)
    updates = worker.frame(Config("cluster.local", (), 5)) + worker.frame(({}, 1, []))
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        udp.bind(("127.0.0.1", 0))
        sockets = udp.fileno(), tcp.fileno()
        done = subprocess.run(
            [sys.executable, "-m", worker.__name__, *map(str, sockets)],
            input=updates,
            stdout=output,
            stderr=subprocess.PIPE,
            pass_fds=sockets,
            check=False,
        )
    os.close(output)
    assert (done.returncode, done.stderr) == (0, b"")
