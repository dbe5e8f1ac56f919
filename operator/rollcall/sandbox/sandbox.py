"""The whole sandbox, for the length of a `with` block."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from rollcall.model.manifests import write_manifests
from rollcall.model.problems import RollcallError
from rollcall.runtime.shipped import crd_manifests
from rollcall.sandbox.controlplane import ControlPlane, answers, joint_kubeconfig
from rollcall.sandbox.discovery import Discovery
from rollcall.sandbox.kubelet import POD_RANGES, REGION, ZONES
from rollcall.sandbox.processes import Processes, free_ports
from rollcall.sandbox.programs import find_programs
from rollcall.sandbox.stand_ins import multicluster_crds, route_crds

CLOUD_MAP_NAMESPACE = "sandbox.internal"
_SCRIPTS = {
    "rollcall": "main",
    "kubectl-rollcall": "kubectl_plugin",
    "kubectl_complete-rollcall": "kubectl_completion",
}
ROLLCALL = (sys.executable, "-m", "rollcall")


class Sandbox:
    def __init__(
        self, directory: Path, state: Path, programs: Mapping[str, Path], first: "Sandbox | None"
    ) -> None:
        """A second cluster shares the `first` one's Cloud Map."""
        self._is_second = first is not None
        self.directory = directory
        self.state = state
        self.programs = programs
        self.emulator_url: str = (
            first.emulator_url if first else f"http://127.0.0.1:{free_ports(1)[0]}"
        )
        self.dns_port, self.xds_port = free_ports(2)
        self.exports = {
            "KUBECONFIG": str(state / "kubeconfig"),
            "KUBECACHEDIR": str(state / "kubectl-cache"),
            "AWS_ENDPOINT_URL_SERVICEDISCOVERY": self.emulator_url,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "sandbox",
            "AWS_SECRET_ACCESS_KEY": "sandbox",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DISABLE_HOST_PREFIX_INJECTION": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.environment = _isolated(os.environ) | self.exports
        self.processes = Processes(directory / "logs", self.environment)
        self.control_plane = ControlPlane(state, programs, self.processes)

    def start(self) -> None:
        listen = self.emulator_url.removeprefix("http://")
        if not self._is_second:
            self.processes.start("cloudmap", [*ROLLCALL, "sandbox", "cloudmap", "--listen", listen])
        self.control_plane.start()
        kubelet = [sys.executable, "-m", "rollcall.sandbox.kubelet", int(self._is_second)]
        self.processes.start("kubelet", kubelet)
        if not self._is_second:
            calls = f"{self.emulator_url}/_emulator/calls"
            self.processes.wait_for("the emulator", lambda: answers(calls))
            Discovery(self.emulator_url).create_namespace(CLOUD_MAP_NAMESPACE)
        self.processes.wait_for("the Nodes", self._can_run_pods)

    def start_operator(self, name: str = "sandbox", peers: Mapping[str, "Sandbox"] = {}) -> str:
        """Install the CRDs and run Rollcall as the cluster's administrator. Returns its URL."""
        stand_ins = [*route_crds(), *(multicluster_crds() if peers else ())]
        self.kubectl("apply", "-f", "-", stdin=crd_manifests())
        self.kubectl("apply", "-f", "-", stdin=write_manifests(stand_ins))
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")
        admin = f"127.0.0.1:{free_ports(1)[0]}"
        flags = [f"--cluster-name={name}", "--cloud-map-allow=*", f"--admin-listen={admin}"]
        flags += [f"--dns-listen=127.0.0.1:{self.dns_port}", f"--dns-zone={CLOUD_MAP_NAMESPACE}"]
        flags += [f"--xds-listen=127.0.0.1:{self.xds_port}", "--routes"]
        for peer, sandbox in peers.items():
            flags += ["--multicluster", f"--peer={peer}=127.0.0.1:{sandbox.xds_port}"]
            flags += (f"--peer-cidr={peer}={each}" for each in POD_RANGES)
        self.processes.start("rollcall", [*ROLLCALL, "run", *flags])
        self.processes.wait_for("Rollcall", lambda: answers(f"http://{admin}/readyz"))
        return f"http://{admin}"

    def write_env(self, contexts: Mapping[str, "Sandbox"] = {}) -> Path:
        """Written last and whole, so that its being there means "ready".

        With `contexts`, its kubeconfig has one for each of those clusters, and starts in the first.
        """
        exports = dict(self.exports)
        if contexts:
            exports["KUBECONFIG"] = str(path := self.state / "contexts")
            path.write_text(
                joint_kubeconfig({n: each.control_plane for n, each in contexts.items()})
            )
            path.chmod(0o600)
        tools = self.state / "bin"
        tools.mkdir()
        for name in ("kubectl", "helm"):
            (tools / name).symlink_to(self.programs[name])
        for name, function in _SCRIPTS.items():
            command = shlex.join(
                [sys.executable, "-Pc", f"from rollcall import cli; cli.{function}()"]
            )
            (tools / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (tools / name).chmod(0o755)
        lines = [f"export {name}={shlex.quote(value)}" for name, value in exports.items()]
        lines.append(f'export PATH={shlex.quote(str(tools))}:"$PATH"')
        lines.append("unset AWS_PROFILE AWS_SESSION_TOKEN AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
        (self.state / "env").write_text("\n".join(lines) + "\n")
        return (self.state / "env").replace(self.directory / "env")

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.run(self.programs["kubectl"], *arguments, stdin=stdin)

    def run(self, *command: str | Path, stdin: str = "") -> str:
        done = subprocess.run(
            command, input=stdin, env=self.environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            shown = shlex.join([Path(command[0]).name, *map(str, command[1:])])
            raise RollcallError("SandboxFailed", f"`{shown}` failed: {done.stderr.strip()}")
        return done.stdout

    def _can_run_pods(self) -> bool:
        template = "{range .items[*]}{.kind}{.spec.taints}{'\\n'}{end}"
        found = self.kubectl("get", "nodes,serviceaccounts", "-o", f"jsonpath={template}").split()
        return found == ["Node"] * len(ZONES) + ["ServiceAccount"]


@contextmanager
def running_sandbox(
    directory: Path,
    say: Callable[[str], None],
    kubernetes_version: str | None = None,
    first: Sandbox | None = None,
) -> Iterator[Sandbox]:
    programs = find_programs(say, kubernetes_version)
    directory = directory.absolute()
    with ExitStack() as stack:
        state = stack.enter_context(_occupied(directory))
        sandbox = Sandbox(directory, state, programs, first)
        stack.enter_context(closing(sandbox.processes))
        whole = f"a control plane, {len(ZONES)} simulated Nodes and a Cloud Map emulator"
        say(f"Starting {'a second cluster' if first else whole}")
        sandbox.start()
        yield sandbox


@contextmanager
def _occupied(directory: Path) -> Iterator[Path]:
    """Take a folder for one sandbox, and yield a private one inside it. Only the logs stay."""
    marker, env, state = directory / ".sandbox.lock", directory / "env", directory / "sandbox-state"
    if not marker.exists() and (env.exists() or state.exists()):
        raise RollcallError(
            "DirectoryInUse", f"{directory} has files in the way; use another --dir."
        )
    try:
        (directory / "logs").mkdir(parents=True, exist_ok=True)
        lock = marker.open("w")
    except OSError as error:
        raise RollcallError(
            "DirectoryInUse", f"Cannot use {directory}: {error.strerror}."
        ) from error

    def clear() -> None:
        env.unlink(missing_ok=True)
        shutil.rmtree(state, ignore_errors=True)

    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            message = f"A sandbox is already running in {directory}; use another --dir."
            raise RollcallError("DirectoryInUse", message) from error
        clear()
        state.mkdir(mode=0o700)
        try:
            yield state
        finally:
            clear()


def _isolated(environment: Mapping[str, str]) -> dict[str, str]:
    """Without whatever could lead to the user's own cluster or account."""
    prefixes = ("AWS_", "KUBERNETES_", "ROLLCALL_", "HELM_", "ETCD_")
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith(prefixes) and not name.lower().endswith("_proxy")
    }
