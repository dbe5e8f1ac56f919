"""Running a kubeconfig's credential plugin as kubectl runs it.

The Kubernetes client's own runner hides the plugin's prompts, tells it nothing of the cluster, and
goes on anonymously if it fails.
"""

import asyncio
import base64
import contextlib
import json
import math
import os
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rollcall.model.bodies import Body

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


class Issued(NamedTuple):
    user: Body
    """The token, the certificate or both, as the fields of a kubeconfig's user."""
    expires: float
    """On the wall clock. It is infinite if the plugin does not say."""


async def run_plugin(plugin: Body, cluster: Body) -> Issued:
    """Run the plugin that a user's `exec` describes. Raises ValueError or OSError."""
    try:
        if not plugin.get("command"):
            raise ValueError("has no command")
        if plugin.get("apiVersion") not in _VERSIONS:
            raise ValueError(f"needs the apiVersion {' or '.join(_VERSIONS)}")
        return _parse(await _output(plugin, cluster), plugin["apiVersion"])
    except ValueError as error:
        raise ValueError(f"its exec plugin {plugin.get('command', '')!r} {error}") from None


async def _output(plugin: Body, cluster: Body) -> bytes:
    interactive = _is_interactive(plugin.get("interactiveMode") or "IfAvailable")
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}
    added = {each["name"]: each.get("value") or "" for each in plugin.get("env") or ()}
    try:
        # Its standard error is ours, because that is where it prompts.
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *(plugin.get("args") or ()),
            env={**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"cannot be run: {error.strerror}. {hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise ValueError(f"failed with exit code {process.returncode}")
    return output


def _is_interactive(mode: str) -> bool:
    if mode not in ("Never", "IfAvailable", "Always"):
        raise ValueError(f"has the interactiveMode {mode!r}, not Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise ValueError("has the interactiveMode Always, but standard input is not a terminal")
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Body) -> Body:
    info = {name: cluster[name] for name in _CLUSTER_FIELDS if cluster.get(name)}
    if path := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", _base64(Path(path).read_bytes()))
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions", ())}
    return info | {"config": extensions.get(_EXTENSION)}


def _parse(output: bytes, version: str) -> Issued:
    """No message quotes the output, which may hold a credential."""
    try:
        reply = json.loads(output)
        answered, status = reply["apiVersion"], reply["status"]
        token = status.get("token")
        certificate, key = status.get("clientCertificateData"), status.get("clientKeyData")
        expiry = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("did not print a valid ExecCredential") from None
    if answered != version:
        raise ValueError(f"answered in another apiVersion than {version}")
    if bool(certificate) != bool(key) or not (token or certificate):
        raise ValueError("must return a token, or a certificate with its key")
    user = {"token": token} if token else {}
    if certificate:
        user["client-certificate-data"] = _base64(certificate.encode())
        user["client-key-data"] = _base64(key.encode())
    return Issued(user, expires)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
