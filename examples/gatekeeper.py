"""A TCP server that admits a connection only from the pods of certain Services.

python examples/gatekeeper.py --allow default/storefront --port 9000
"""

import argparse
import asyncio
import contextlib
import sys

from rollcall.identity import Identities, IdentityError


async def verdict(identities: Identities, ip: str, allowed: list[str]) -> str:
    who = await identities.wait_for(ip, timeout=2)
    if identities.stale:  # the IP may be another pod's by now, so fail closed
        return f"refused: {identities.stale.value}"
    if who is None:
        return f"refused: {ip} is not a pod that is known here"
    if any(f"{who.namespace}/{service}" in allowed for service in who.services):
        return f"admitted: {who.namespace}/{who.pod}"
    return f"refused: {who.namespace}/{who.pod} is in no allowed Service"


async def serve(options: argparse.Namespace) -> None:
    async with Identities(options.node) as identities:

        async def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.closing(writer):
                ip = writer.get_extra_info("peername")[0]
                writer.write(f"{await verdict(identities, ip, options.allow)}\n".encode())

        async with await asyncio.start_server(greet, options.host, options.port) as server:
            print(f"listening on port {server.sockets[0].getsockname()[1]}", flush=True)
            await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allow", action="append", required=True, metavar="NAMESPACE/SERVICE")
    parser.add_argument("--node", help="follow only this Node's pods")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9000)
    try:
        asyncio.run(serve(parser.parse_args()))
    except (IdentityError, OSError, ValueError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
