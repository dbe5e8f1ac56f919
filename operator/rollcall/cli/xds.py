"""`rollcall xds`."""

import asyncio
import enum
import socket
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollcall.cli import bootstraps
from rollcall.cli.options import Context, Format, OutputFormat, parsed
from rollcall.cli.rendering import print_json, print_table, print_text
from rollcall.cli.session import with_cluster
from rollcall.model.bodies import SERVICE, Body
from rollcall.model.problems import RollcallError
from rollcall.runtime.settings import Settings
from rollcall.runtime.values import Address, dns_label

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube
    from rollcall.diagnose.replicas import Answer
    from rollcall.diagnose.survey import Operator

app = typer.Typer(no_args_is_help=True, help="Set up and inspect xDS clients.")

_OFF = "xDS is off. Turn it on with --xds-listen (xds.listen in the chart)."


class Program(enum.StrEnum):
    ENVOY = "envoy"
    GRPC = "grpc"


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


@app.command()
def bootstrap(
    program: Annotated[Program, typer.Argument(metavar="envoy|grpc", help="Whom it is for.")],
    server: Annotated[
        str | None, _option("HOST:PORT", "The xDS server. Default: the cluster's.")
    ] = None,
    node_id: Annotated[str | None, _option("ID", "Default: this machine's name.")] = None,
    ca: Annotated[Path | None, _option("FILE", "Use TLS, and trust these authorities.")] = None,
    cert: Annotated[Path | None, _option("FILE", "The client's certificate.")] = None,
    key: Annotated[Path | None, _option("FILE", "The client's private key.")] = None,
    delta: Annotated[bool, typer.Option(help="Envoy: use the delta protocol.")] = True,
    rds: Annotated[
        bool | None,
        typer.Option(
            "--rds/--no-rds",
            help="Envoy: take routes from the server. Default: if the cluster's has --routes.",
        ),
    ] = None,
    extra: Annotated[
        bool, typer.Option("--extra", help="Use the cluster's extra listener (--xds-extra-listen).")
    ] = False,
    namespace: Annotated[
        list[str] | None,
        _option("NAME", "Envoy: only this namespace's clusters. Repeatable.", "--namespace", "-n"),
    ] = None,
    listen: Annotated[
        str, _option("HOST:PORT", "Envoy: where it takes requests, to route by Host header.")
    ] = "127.0.0.1:15001",
    admin: Annotated[str | None, _option("HOST:PORT", "Envoy: its admin interface.")] = None,
    context: Context = None,
) -> None:
    """Print a bootstrap file, in JSON. Its paths are those that the client will see."""
    if bool(cert) != bool(key) or (cert and not ca):
        raise typer.BadParameter("--cert and --key go together, and need --ca.")
    namespaces = [parsed(each, dns_label, "--namespace") for each in namespace or ()]
    proxy = parsed(listen, Address.parse, "--listen")
    console = parsed(admin, Address.parse, "--admin") if admin else None
    settings = None
    if server:
        address = parsed(server, Address.parse, "--server")
    else:
        find = partial(_find_server, extra=extra, has_ca=bool(ca), has_cert=bool(cert))
        settings, address = with_cluster(context, find)
    if not address.host:
        raise typer.BadParameter("it needs a host.", param_hint="--server")
    files = (str(path.absolute()) if path else None for path in (ca, cert, key))
    client = bootstraps.Client(address, node_id or socket.gethostname(), *files)
    if program is Program.GRPC:
        print_json(bootstraps.grpc_bootstrap(client))
        return
    rules = settings.name_rules if settings else None
    rds = bool(settings and settings.routes) if rds is None else rds
    print_json(
        bootstraps.envoy_bootstrap(client, proxy, console, namespaces, rules, delta=delta, rds=rds)
    )


async def _serving(kube: "Kube") -> "Operator":
    """Return the installation, if it serves xDS."""
    from rollcall.diagnose.survey import find_operator

    operator = await find_operator(kube, None)
    if operator.settings.xds_listen is None:
        raise RollcallError("XdsOff", _OFF)
    return operator


async def _find_server(
    kube: "Kube", *, extra: bool, has_ca: bool, has_cert: bool
) -> tuple[Settings, Address]:
    settings = (await _serving(kube)).settings
    listener = next((each for each in settings.xds_listeners if each.is_extra == extra), None)
    if listener is None:
        raise RollcallError("XdsOff", "There is no extra listener; see xdsExtra in the chart.")
    if bool(listener.cert) != has_ca or (listener.ca and not has_cert):
        needs = "--ca, --cert and --key" if listener.ca else "--ca"
        fix = f"uses TLS, so give {needs}" if listener.cert else "has no TLS; drop --ca"
        raise RollcallError("WrongTls", f"The xDS server {fix}.")
    if listener.address.is_loopback:
        return settings, listener.address
    serves = "xds-extra" if extra else "xds"
    services, _ = await kube.list(SERVICE, labelSelector=f"rollcall.dev/serves={serves}")
    if len(services) != 1:
        raise RollcallError("NoService", "Cannot tell which Service is for xDS; give --server.")
    host = "{name}.{namespace}.svc.".format_map(services[0]["metadata"]) + settings.cluster_domain
    return settings, Address(host, services[0]["spec"]["ports"][0]["port"])


@app.command()
def clients(
    node: Annotated[
        str | None, typer.Argument(help="A node ID: show only it, with each resource it holds.")
    ] = None,
    admin: Annotated[
        list[str] | None,
        _option("HOST:PORT", "Ask the replica with this admin address. Default: all of them."),
    ] = None,
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Show who is connected, what they hold and their last rejection."""
    from rollcall.diagnose.replicas import ask_directly, ask_replicas

    query = {} if node is None else {"node": node}

    async def ask(kube: "Kube") -> "list[Answer]":
        return await ask_replicas(kube, await _serving(kube), "/xds/clients", **query)

    if addresses := [parsed(each, Address.parse, "--admin") for each in admin or ()]:
        answers = asyncio.run(ask_directly(addresses, "/xds/clients", **query))
    else:
        answers = with_cluster(context, ask)
    found: list[Body] = [
        {"replica": a.replica, **client} for a in answers for client in a.report or ()
    ]
    found.sort(key=lambda client: (client["node"], client["connected"]))
    failures = [f"{a.replica}: {a.error or _OFF}" for a in answers if a.report is None]
    if len(failures) < len(answers):
        if output is Format.JSON:
            print_json(found)
        else:
            _render(found)
    if failures:
        sys.exit("\n".join(f"rollcall: {failure}" for failure in failures))


def _render(found: list[Body]) -> None:
    if not found:
        print_text("No such client is connected.")
        return
    rows = ([c["node"], c["replica"], c["variant"], _holdings(c["types"])] for c in found)
    print_table(rows, ["NODE", "REPLICA", "VARIANT", "HOLDS"])
    for client in found:
        resources = [
            [kind["type"], version, name]
            for kind in client["types"]
            for name, version in kind.get("resources", {}).items()
        ]
        if resources or client["lastNack"]:
            print_text(f"{client['node']} at {client['address']}", style="bold", spaced=True)
        if nack := client["lastNack"]:
            print_text("Rejected {type} at {time}: {message}".format_map(nack), indent=2)
        if resources:
            print_table(resources, indent=2)


def _holdings(types: list[Body]) -> str:
    def state(kind: Body) -> str:
        return "" if kind["state"] == "Synced" else f" ({kind['state']})"

    return ", ".join(f"{k['held']} {k['type']}{state(k)}" for k in types if k["type"] != "other")
