import asyncio
import sys
from typing import Annotated

import typer

from rollcall.cli.options import Context, Format, OutputFormat
from rollcall.cli.rendering import print_json, print_table
from rollcall.model.bodies import Body
from rollcall.model.pods import canonical_ip


def whois(
    ip: Annotated[str, typer.Argument(metavar="IP", help="An IPv4 or IPv6 address.")],
    output: OutputFormat = Format.TABLE,
    context: Context = None,
) -> None:
    """Say which pod has an IP. Exits 1 if none has, and 2 if it cannot tell."""
    try:
        address = canonical_ip(ip.strip())
    except ValueError as error:
        raise typer.BadParameter(f"{ip!r} is not an IP address", param_hint="IP") from error
    found = asyncio.run(_look_up(address, context))
    if found is None:
        sys.exit(
            f"rollcall: No pod is known to have {address}. "
            "Host-network and finished pods are not listed."
        )
    if output is Format.JSON:
        print_json(found)
    else:
        values = (each if isinstance(each, str) else ", ".join(each) for each in found.values())
        print_table([name, value or "<none>"] for name, value in zip(found, values, strict=True))


async def _look_up(ip: str, context: str | None) -> Body | None:
    from rollcall.identity import Identities, IdentityError

    try:
        async with Identities(context=context) as identities:
            who = identities.lookup(ip)
            if identities.stale:
                print(
                    f"rollcall: This may be out of date: {identities.stale.value}.", file=sys.stderr
                )
    except IdentityError as error:
        print(f"rollcall: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    if who is None:
        return None
    return {
        "ip": who.ip,
        "pod": who.pod,
        "namespace": who.namespace,
        "serviceAccount": who.service_account,
        "services": who.services,
        "virtualNodes": who.virtual_nodes,
        "nodeID": who.node,
        "instanceID": who.uid,
    }
