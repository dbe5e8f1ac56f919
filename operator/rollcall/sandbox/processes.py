"""Child processes that cannot outlive their parent."""

import contextlib
import itertools
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from rollcall.model.problems import RollcallError

T = TypeVar("T")

# Below those that the kernel hands out, so that no connection takes one before its server has.
_PORTS = itertools.cycle(random.sample(range(10_000, 32_768), 5_000))


class Processes:
    def __init__(self, logs: Path, environment: Mapping[str, str]) -> None:
        self._logs = logs
        self._environment = environment
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        # The children join this shell's process group. However we die, even by SIGKILL, its input
        # closes and it kills the group. A Ctrl-C does not reach them, so they stop in order.
        self._reaper = subprocess.Popen(
            ["sh", "-c", "trap '' HUP; read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def pid(self, name: str) -> int:
        return self._running[name].pid

    def start(
        self, name: str, command: Sequence[object], **environment: str
    ) -> subprocess.Popen[bytes]:
        with self.log(name).open("ab") as log:
            self._running[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**self._environment, **environment},
                process_group=self._reaper.pid,
            )
        return self._running[name]

    def stop(self, name: str, how: signal.Signals = signal.SIGKILL) -> int:
        process = self._running.pop(name)
        process.send_signal(how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(15)
        process.kill()
        return process.wait()

    def close(self) -> None:
        """Kill every child. None has state that is worth a graceful stop."""
        for name in reversed(list(self._running)):
            self.stop(name)
        self._reaper.communicate()

    def check(self) -> None:
        for name, process in self._running.items():
            if (code := process.poll()) is not None:
                tail = "\n".join(self.log(name).read_text(errors="replace").splitlines()[-10:])
                raise RollcallError("SandboxFailed", f"{name} exited with {code}:\n{tail}")

    def wait_for(self, what: str, probe: Callable[[], T | None], timeout: float = 90) -> T:
        deadline = time.monotonic() + timeout
        while not (result := probe()):
            self.check()
            if time.monotonic() > deadline:
                message = f"Gave up waiting for {what} after {timeout:.0f} s; see {self._logs}."
                raise RollcallError("SandboxFailed", message)
            time.sleep(0.1)
        return result


def free_ports(count: int) -> list[int]:
    return list(itertools.islice(filter(_is_free, _PORTS), count))


def _is_free(port: int) -> bool:
    try:
        with (
            socket.create_server(("127.0.0.1", port)),
            socket.socket(type=socket.SOCK_DGRAM) as udp,
        ):
            udp.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True
