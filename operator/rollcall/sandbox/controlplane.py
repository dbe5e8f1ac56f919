"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import json
import secrets
import ssl
import subprocess
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rollcall.model.bodies import Body
from rollcall.sandbox.processes import Processes, free_ports

# A newer etcd would tell the API server how far it has come whenever that asks.
PROGRESS_INTERVAL = "1s"
SERVICE_RANGES = "10.96.0.0/16,fd00:96::/112"
_ADMISSION_POLICY_VERSIONS = {"32": "v1alpha1", "33": "v1alpha1", "34": "v1beta1", "35": "v1beta1"}


class ControlPlane:
    def __init__(self, state: Path, programs: Mapping[str, Path], processes: Processes) -> None:
        self._etcd_port, self._peer_port, self._port = free_ports(3)
        self.server = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = state / "kubeconfig"
        self.certificate = state / "apiserver.crt"  # the API server makes this itself
        self.etcd_data = state / "etcd"
        self.token = secrets.token_hex(16)
        self._state = state
        self._programs = programs
        self._processes = processes

    def start(self) -> None:
        self._write_credentials()
        self.start_etcd()
        self.start_api_server()
        self.start_controller_manager()
        self._start_client("kube-scheduler")

    def start_controller_manager(self) -> None:
        # A real cluster waits 50 s before it calls a Node lost, which is long to sit through.
        monitor = "--node-monitor-period=1s", "--node-monitor-grace-period=12s"
        self._start_client("kube-controller-manager", *monitor)

    def start_api_server(self) -> None:
        key = self._state / "service-account.key"
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self._state}",
            f"--token-auth-file={self._state / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            f"--service-cluster-ip-range={SERVICE_RANGES}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            *self._admission_policy_flags(),
        )
        self._processes.wait_for("the API server", self._is_ready)

    def kubeconfig_for(self, user: Body, server: str | None = None) -> str:
        return _kubeconfig({"rollcall-sandbox": (self, server or self.server, user)})

    def _admission_policy_flags(self) -> list[str]:
        """Turn MutatingAdmissionPolicy on, in the versions that have it but leave it off."""
        command = [str(self._programs["kube-apiserver"]), "--version"]
        minor = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(
            "."
        )[1]
        if (version := _ADMISSION_POLICY_VERSIONS.get(minor)) is None:
            return []
        return [
            "--feature-gates=MutatingAdmissionPolicy=true",
            f"--runtime-config=admissionregistration.k8s.io/{version}=true",
        ]

    def _write_credentials(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self._state / "service-account.key").write_bytes(key)
        (self._state / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig.write_text(self.kubeconfig_for({"token": self.token}))
        self.kubeconfig.chmod(0o600)

    def start_etcd(self) -> None:
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._start(
            "etcd",
            f"--data-dir={self.etcd_data}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 * 2**30}",  # room for the largest benchmark
            f"--experimental-watch-progress-notify-interval={PROGRESS_INTERVAL}",
            ETCD_UNSUPPORTED_ARCH="arm64",
        )

    def _start_client(self, name: str, *arguments: str) -> None:
        login = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self._start(name, *login, "--kube-api-qps=200", "--kube-api-burst=400", *arguments)

    def _start(self, name: str, *arguments: str, **environment: str) -> None:
        self._processes.start(name, [self._programs[name], *arguments], **environment)

    def _is_ready(self) -> bool:
        return answers(f"{self.server}/readyz", self.certificate, self.token)


def joint_kubeconfig(planes: Mapping[str, ControlPlane]) -> str:
    """Return a kubeconfig with the administrator's context for each. The first is in use."""
    return _kubeconfig(
        {n: (each, each.server, {"token": each.token}) for n, each in planes.items()}
    )


def _kubeconfig(contexts: Mapping[str, tuple[ControlPlane, str, Body]]) -> str:
    parts: dict[str, list[Body]] = {"contexts": [], "clusters": [], "users": []}
    for name, (plane, server, user) in contexts.items():
        cluster = {"server": server, "certificate-authority": str(plane.certificate)}
        parts["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
        parts["clusters"].append({"name": name, "cluster": cluster})
        parts["users"].append({"name": name, "user": user})
    first = next(iter(contexts))
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": first, **parts})


def answers(url: str, authority: Path | None = None, token: str = "") -> bool:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    try:
        tls = urllib.request.HTTPSHandler(context=_trusting(authority) if authority else None)
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(
            request, timeout=5
        ):
            return True
    except OSError:
        return False


def _trusting(authority: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority)
    return context
