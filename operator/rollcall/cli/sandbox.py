"""`rollcall sandbox`."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import parsed
from rollcall.model.problems import RollcallError
from rollcall.runtime.values import Address
from rollcall.sandbox.programs import KUBERNETES_VERSIONS, kubernetes_version

if TYPE_CHECKING:
    from rollcall.sandbox.sandbox import Sandbox

app = typer.Typer(no_args_is_help=True, help="Try Rollcall with no cluster, Docker or AWS account.")


@app.command()
def up(
    directory: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where its env file and logs go.")
    ] = Path(".sandbox"),
    operator: Annotated[
        bool, typer.Option(help="Install the CRDs and run Rollcall. Turn off to try the chart.")
    ] = True,
    version: Annotated[
        str | None,
        typer.Option(
            "--kubernetes-version",
            metavar="1.MINOR",
            help=f"From {KUBERNETES_VERSIONS[0]} to {KUBERNETES_VERSIONS[-1]}, the default.",
        ),
    ] = None,
    clusters: Annotated[
        int,
        typer.Option(min=1, max=2, help="With 2, they are peers, in the contexts east and west."),
    ] = 1,
) -> None:
    """Run a local cluster and a Cloud Map emulator until interrupted."""
    if version is not None:
        version = parsed(version, kubernetes_version, "--kubernetes-version")
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        first = stack.enter_context(open_sandbox(directory, version))
        named = {"sandbox": first}
        if clusters == 2:
            west = stack.enter_context(open_sandbox(directory / "west", version, first))
            named = {"east": first, "west": west}
        for name, sandbox in named.items() if operator else ():
            _start_operator(name, sandbox, {n: s for n, s in named.items() if s is not sandbox})
        env = first.write_env(named if clusters == 2 else {})
        say(f"Ready. Logs are in {directory / 'logs'}; Ctrl-C stops it all. In another terminal:")
        say(f"\n  source {env}\n  kubectl get nodes{' --context west' if clusters == 2 else ''}\n")
        while True:
            for sandbox in named.values():
                sandbox.processes.check()
            time.sleep(0.5)


def _start_operator(name: str, sandbox: "Sandbox", peers: dict[str, "Sandbox"]) -> None:
    url = sandbox.start_operator(name, peers)
    where, zone = (f" in {name}", "svc.clusterset.local") if peers else ("", "vn.cluster.local")
    say(f"Rollcall is running{where}; its metrics are at {url}/metrics")
    say(f"It answers DNS: dig @127.0.0.1 -p {sandbox.dns_port} web.default.{zone}")
    context = f" --context {name}" if peers else ""
    say(f"It serves xDS at 127.0.0.1:{sandbox.xds_port}: rollcall xds bootstrap envoy{context}")


@app.command()
def cloudmap(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve.")
    ] = "127.0.0.1:4566",
) -> None:
    """Run the Cloud Map emulator alone."""
    address = parsed(listen, Address.parse, "--listen")
    _interrupt_on_termination()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve_emulator(address))


@app.command()
def discover(
    namespace: Annotated[str, typer.Argument(help="The Cloud Map namespace.")],
    service: Annotated[str, typer.Argument(help="The Cloud Map service.")],
) -> None:
    """Show what DiscoverInstances answers in the running sandbox."""
    from rollcall.sandbox.discovery import Discovery, describe_instances

    if not (endpoint := os.environ.get("AWS_ENDPOINT_URL_SERVICEDISCOVERY")):
        raise RollcallError("NoSandbox", "No sandbox is in use here: source its env file first.")
    print(describe_instances(Discovery(endpoint).instances(namespace, service)))


@contextlib.contextmanager
def open_sandbox(
    directory: Path, version: str | None = None, first: "Sandbox | None" = None
) -> Iterator["Sandbox"]:
    if not all(map(importlib.util.find_spec, ("rattler", "cryptography", "dns"))):
        raise RollcallError(
            "NoSandbox",
            "The sandbox needs the `sandbox` extra. In a checkout: pip install '.[sandbox]'",
        )
    from rollcall.sandbox.sandbox import running_sandbox

    _interrupt_on_termination()
    with running_sandbox(directory, say, version, first) as sandbox:
        yield sandbox


def say(text: str) -> None:
    print(text, flush=True)


def _interrupt_on_termination() -> None:
    # SIGINT too, because a shell has background commands ignore it.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


async def _serve_emulator(address: Address) -> None:
    from rollcall.runtime.http import listening
    from rollcall.sandbox.cloudmap.server import Emulator

    async with listening(Emulator().application(), address, "--listen") as bound:
        say(f"export AWS_ENDPOINT_URL_SERVICEDISCOVERY=http://{bound}")
        say("export AWS_DISABLE_HOST_PREFIX_INJECTION=true")
        await asyncio.Event().wait()
