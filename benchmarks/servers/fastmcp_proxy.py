"""FastMCP's proxy before a stdio server: `fastmcp_proxy.py SET_UP REVISION PORT COMMAND...`.

"default" hands `create_proxy` a transport, as most users do. "connected" hands it a client that
is already connected, which is its way to keep one session for all calls. Port 0 means stdio.
"""

import asyncio
import os
import sys

os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def serve(target, port):
    proxy, quiet = create_proxy(target), {"show_banner": False, "log_level": "ERROR"}
    if port:
        await proxy.run_http_async(host="127.0.0.1", port=port, json_response=True, **quiet)
    else:
        await proxy.run_stdio_async(**quiet)


async def main(set_up, revision, port, command, *arguments):
    transport = StdioTransport(command, list(arguments), keep_alive=True)
    if set_up == "default":
        await serve(transport, int(port))
    else:
        mode = "auto" if revision >= "2026-07-28" else "legacy"
        async with Client(transport, mode=mode) as client:
            await serve(client, int(port))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
