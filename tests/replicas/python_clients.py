"""The official Python client, by default and with a session. It mirrors `node/clients.mjs`.

python python_clients.py URL TOKEN_FILE
"""

import asyncio
import json
import sys
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

URL, TOKEN_FILE = sys.argv[1], Path(sys.argv[2])


def with_token(request):
    request.headers["authorization"] = f"Bearer {TOKEN_FILE.read_text()}"
    return request


async def work(name, done, **options):
    def say(event, detail=""):
        # In one write, since another process appends to the same file.
        print(json.dumps([name, event, detail]) + "\n", end="", flush=True)

    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": name})

    calls = ("one__echo", {"name": name}), ("one__question", {}), ("two__question", {})
    async with httpx2.AsyncClient(auth=with_token, timeout=60) as http:
        transport = streamable_http_client(URL, http_client=http)
        async with Client(transport, elicitation_callback=answer, **options) as client:
            while not done.done():
                for tool, arguments in calls:
                    try:
                        result = await client.call_tool(tool, arguments)
                        is_right = not result.is_error and name in result.content[0].text
                        say("passed" if is_right else "failed", repr(result))
                    except Exception as error:
                        say("failed", repr(error))
                    await asyncio.sleep(0.05)


async def main():
    done = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
    await asyncio.gather(work("python", done), work("python-session", done, mode="legacy"))


asyncio.run(main())
