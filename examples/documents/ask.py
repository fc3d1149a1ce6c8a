"""Calls one tool with the official client: python ask.py TOKEN_FILE TOOL NAME=VALUE..."""

import asyncio
import os
import sys
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

URL = os.environ.get("DOCUMENTS_URL", "http://127.0.0.1:8000/mcp")


async def ask(token, tool, arguments):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
        Client(streamable_http_client(URL, http_client=http)) as client,
    ):
        return await client.call_tool(tool, arguments)


if __name__ == "__main__":
    if len(sys.argv) < 3 or not all("=" in pair for pair in sys.argv[3:]):
        sys.exit(__doc__)
    token_file, tool, *pairs = sys.argv[1:]
    arguments = dict(pair.split("=", 1) for pair in pairs)
    result = asyncio.run(ask(Path(token_file).read_text().strip(), tool, arguments))
    print(*(block.text for block in result.content), sep="\n")
    sys.exit(result.is_error)
