"""Builds the image with Docker, Podman or buildah, for `make image-test` and `make release`."""

import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

from rollcall.sandbox.programs import install

ROOT = Path(__file__).parents[1]
STAND_IN = "localhost/rollcall-stand-in"
PLATFORMS = "linux/amd64", "linux/arm64"
NATIVE = "linux/arm64" if os.uname().machine in ("aarch64", "arm64") else "linux/amd64"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def stand_in() -> None:
    """Make a base image from Debian's packages, for a machine that can pull none. Needs root."""
    if not shutil.which("debootstrap"):
        sys.exit("This needs debootstrap. On Debian or Ubuntu: apt-get install debootstrap")
    packages = "--include=python3,python3-venv,python-is-python3,ca-certificates"
    with tempfile.TemporaryDirectory() as context:
        root = Path(context, "root")
        run("debootstrap", "--variant=minbase", packages, "bookworm", root)
        # Such a machine usually gets its packages through a proxy, which pip must trust.
        usual = root / "etc/ssl/certs/ca-certificates.crt"
        shutil.copy(ssl.get_default_verify_paths().cafile or usual, root / "etc/ssl/trusted.crt")
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/trusted.crt\n")
        Path(context, "Dockerfile").write_text("FROM scratch\nCOPY root /\nENV PATH=/usr/bin\n")
        run(*local_build(find_engine()), f"--tag={STAND_IN}", context)
    print(f"Now use BASE={STAND_IN}")


@app.command()
def save(archive: Path, base: str) -> None:
    """Build the image for this machine, and write it as `docker save` does."""
    engine, tag = find_engine(), "localhost/rollcall:test"
    run(*local_build(engine), f"--build-arg=BASE={base}", f"--tag={tag}", ROOT)
    archive.parent.mkdir(parents=True, exist_ok=True)
    archive.unlink(missing_ok=True)
    if Path(engine).name == "buildah":
        run(engine, "push", tag, f"docker-archive:{archive}:{tag}")
    else:
        run(engine, "save", f"--output={archive}", tag)


@app.command()
def release(image: str, base: str, sbom: Path) -> None:
    """Push the image for each platform that the engine can build, and describe this machine's."""
    engine = find_engine()
    with tempfile.TemporaryDirectory() as folder:
        save(archive := Path(folder, "image.tar"), base)
        syft = install(["syft=1"], print) / "bin/syft"
        sbom.parent.mkdir(parents=True, exist_ok=True)
        os.environ["SYFT_CHECK_FOR_APP_UPDATE"] = "false"
        run(syft, f"docker-archive:{archive}", f"--source-name={image}", f"-o=spdx-json={sbom}")
    # The build above has shown that this machine's own platform works.
    platforms = [each for each in PLATFORMS if each == NATIVE or can_add(engine, base, each)]
    build = *builder(engine), f"--build-arg=BASE={base}", f"--platform={','.join(platforms)}"
    if is_docker(engine):
        run(*build, f"--tag={image}", "--push", ROOT)
    else:
        # Or this build would be added to the list that the last one left.
        succeeds(engine, "manifest", "rm", image)
        run(*build, f"--manifest={image}", ROOT)
        run(engine, "manifest", "push", "--all", image, f"docker://{image}")
    count = len(json.loads(sbom.read_bytes())["packages"])
    print(f"Pushed {image} for {' and '.join(platforms)}. {sbom} lists its {count} packages.")
    for each in (each for each in PLATFORMS if each not in platforms):
        print(f"It has no {each}: that needs an emulator, and a builder and a base image for it.")


def can_add(engine: str, base: str, platform: str) -> bool:
    """Try the base beside this machine's, since some engines build for one platform at a time.

    An engine may also give a build this machine's base in place of the one that it asked for.
    """
    check = 'RUN uname -m | sed "s/x86_64/amd64/; s/aarch64/arm64/" | grep -x $TARGETARCH'
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(f"FROM {base}\nARG TARGETARCH\n{check}\n")
        return succeeds(*builder(engine), f"--platform={NATIVE},{platform}", context)


def builder(engine: str) -> tuple[str, ...]:
    """Return the command that builds. A plain `docker build` ignores the user's chosen builder."""
    if not is_docker(engine):
        return engine, "build"
    if not succeeds(engine, "buildx", "version"):
        sys.exit(
            "Docker needs its buildx plugin. On Debian or Ubuntu: apt-get install docker-buildx"
        )
    return engine, "buildx", "build"


def local_build(engine: str) -> tuple[str, ...]:
    """Return the command that builds an image for this machine, and keeps it in the engine.

    It names the platform, since a release can leave the base's tag on another's image.
    """
    return *builder(engine), f"--platform={NATIVE}", *(["--load"] if is_docker(engine) else [])


def is_docker(engine: str) -> bool:
    return Path(engine).name == "docker"


def find_engine() -> str:
    """Return ENGINE, or the first that works. Docker's client is often there without its daemon."""
    working = (each for each in ("docker", "podman", "buildah") if succeeds(each, "info"))
    if engine := os.environ.get("ENGINE") or next(working, None):
        return engine
    sys.exit("This needs Docker, Podman or buildah. On Debian or Ubuntu: apt-get install buildah")


def succeeds(program: str, *arguments: str) -> bool:
    command = [program, *arguments]
    return (
        bool(shutil.which(program)) and not subprocess.run(command, capture_output=True).returncode
    )


def run(*command: str | Path) -> None:
    if code := subprocess.run(command, check=False).returncode:
        sys.exit(f"{Path(command[0]).name} {command[1]} failed with status {code}.")


if __name__ == "__main__":
    app()
