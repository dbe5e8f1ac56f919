"""The control plane's programs: from KUBEBUILDER_ASSETS, or installed once from conda-forge."""

import asyncio
import fcntl
import hashlib
import os
import platform
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from rollcall.model.problems import RollcallError

KUBERNETES_VERSIONS = ("1.30", "1.31", "1.32", "1.33", "1.34")  # the last is the default
_KUBERNETES_PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kube-scheduler": "kubernetes-server",
    "kubectl": "kubernetes-client",
}
_NOT_NEEDED = {"kubernetes-node"}  # the real kubelet and kube-proxy
_PLATFORMS = {("linux", "x86_64"), ("linux", "aarch64")}


def kubernetes_version(text: str) -> str:
    """Parse a minor version that the sandbox can run."""
    if (version := text.removeprefix("v")) not in KUBERNETES_VERSIONS:
        raise ValueError(f"the sandbox runs one of {', '.join(KUBERNETES_VERSIONS)}")
    return version


def find_programs(say: Callable[[str], None], version: str | None = None) -> dict[str, Path]:
    """Return each program's path, installing those that are missing.

    A Kubernetes version that is asked for outranks KUBEBUILDER_ASSETS, which may hold any other.
    """
    packages = _packages(version or KUBERNETES_VERSIONS[-1])
    programs = _from_assets(packages.keys() - (_KUBERNETES_PACKAGES if version else ()))
    if missing := [name for name in packages if name not in programs]:
        if (sys.platform, platform.machine()) not in _PLATFORMS:
            raise RollcallError(
                "UnsupportedPlatform",
                f"The sandbox installs its programs only on Linux, x86-64 or Arm, and this is "
                f"{sys.platform} on {platform.machine()}. Use a Linux machine or container, or "
                f"put {', '.join(missing)} in a folder and set KUBEBUILDER_ASSETS to it, with no "
                "--kubernetes-version.",
            )
        prefix = install(sorted({packages[name] for name in missing}), say)
        programs |= {name: prefix / "bin" / name for name in missing}
    return programs


def install(packages: list[str], say: Callable[[str], None]) -> Path:
    """Return a prefix in the user's cache that has these conda-forge packages."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollcall"
    prefix = cache / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    prefix.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            say(f"Installing {', '.join(packages)} from conda-forge into {prefix} (once)")
            asyncio.run(_download(packages, prefix, say))
            (prefix / "complete").touch()
    return prefix


def _packages(version: str) -> dict[str, str]:
    kubernetes = {name: f"{package}={version}" for name, package in _KUBERNETES_PACKAGES.items()}
    return {"etcd": "etcd=3.4", **kubernetes, "helm": "kubernetes-helm=4"}


def _from_assets(names: Iterable[str]) -> dict[str, Path]:
    if not (folder := os.environ.get("KUBEBUILDER_ASSETS")):
        return {}
    if not Path(folder).is_dir():
        raise RollcallError("NoAssets", f"KUBEBUILDER_ASSETS is {folder}, which is not a folder.")
    paths = {name: Path(folder, name).absolute() for name in names}
    return {name: path for name, path in paths.items() if os.access(path, os.X_OK)}


async def _download(packages: list[str], prefix: Path, say: Callable[[str], None]) -> None:
    import rattler

    unwanted = _NOT_NEEDED - {each.partition("=")[0] for each in packages}
    try:
        solved = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        records = [record for record in solved if record.name.normalized not in unwanted]
        say(f"Downloading {sum(record.size or 0 for record in records) // 2**20} MiB")
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class
        raise RollcallError(
            "InstallFailed",
            f"Cannot install from conda-forge: {str(error).strip()}. Check the network, or put "
            "the programs in a folder and set KUBEBUILDER_ASSETS to it, with no "
            "--kubernetes-version.",
        ) from error
