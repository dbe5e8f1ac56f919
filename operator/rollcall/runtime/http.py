"""Serving an aiohttp application for the length of a block."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from rollcall.model.problems import RollcallError
from rollcall.runtime.values import Address


@asynccontextmanager
async def listening(app: web.Application, address: Address, flag: str) -> AsyncIterator[Address]:
    """Serve an application, and yield the bound address, which tells what port 0 became."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            raise cannot_listen(address, flag, error) from error
        yield Address(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()


def cannot_listen(address: Address, flag: str, error: OSError) -> RollcallError:
    message = f"Cannot listen on {address}: {error.strerror}. Choose another with {flag}."
    return RollcallError("CannotListen", message)
