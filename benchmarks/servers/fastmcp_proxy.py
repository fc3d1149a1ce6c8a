"""FastMCP's proxy before a stdio server: `fastmcp_proxy.py SET_UP REVISION COMMAND...`.

"default" hands `create_proxy` a transport, as most users do. "connected" hands it a client that
is already connected, which is its way to keep one session for all calls.
"""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def serve(target):
    await create_proxy(target).run_stdio_async(show_banner=False, log_level="ERROR")


async def main(set_up, revision, command, *arguments):
    transport = StdioTransport(command, list(arguments), keep_alive=True)
    if set_up == "default":
        await serve(transport)
    else:
        mode = "auto" if revision >= "2026-07-28" else "legacy"
        async with Client(transport, mode=mode) as client:
            await serve(client)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
