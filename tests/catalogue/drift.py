"""Asks a real server what it offers, and says how that differs from its catalogue entry."""

import asyncio
import contextlib
import re
import socket
import subprocess
from fnmatch import fnmatch

from mcp import ClientSession, MCPError, StdioServerParameters, stdio_client

from mantlet.sandbox.servers.forwarder import proxy_variables
from tests.catalogue.servers import STARTS, home_env, offline, start_of
from tests.support.programs import require

_MYSQL_PORT = 3306


def observe(name, folder):
    """The input schema of each tool that the server lists, and the hosts that it asks for."""
    project = folder / "project"
    subprocess.run([require("git"), "init", "-q", project], check=True)
    start = start_of(name, project)
    env = home_env(folder / "home") | start.env
    return offline(folder, _observe, start.command, env, project, STARTS[name].get("probe", {}))


def _observe(command, env, project, probe):
    hosts = set()

    async def refuse(reader, writer):
        line = (await reader.readline()).decode(errors="replace")
        hosts.update(re.findall(r"^(?:CONNECT |\w+ https?://)([\w.-]+)", line))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def ask():
        proxy = await asyncio.start_server(refuse, "127.0.0.1", 0)
        variables = proxy_variables(f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        server = StdioServerParameters(
            command=command[0], args=command[1:], env=env | variables, cwd=project
        )
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            page = await session.list_tools()
            for tool, arguments in probe.items():
                with contextlib.suppress(MCPError):
                    await session.call_tool(tool, arguments)
        assert not page.next_cursor
        return {tool.name: tool.input_schema for tool in page.tools}

    # One MySQL server exits if its connection is refused, but lists its tools while it waits.
    with socket.create_server(("127.0.0.1", _MYSQL_PORT)):
        return asyncio.run(asyncio.wait_for(ask(), 180)), hosts


def drift(profile, schemas, unlisted=()):
    """Each difference between an entry and the schemas of its server's tools, in words."""
    known = {*profile.tools, *profile.unlabelled} - {"*"}
    yield from (f"the entry does not know {tool}" for tool in sorted(schemas.keys() - known))
    yield from (f"{tool} is gone" for tool in sorted(known - {*schemas, *unlisted}))
    for tool, entry in profile.tools.items():
        if tool != "*" and tool not in schemas:
            continue
        candidates = schemas.values() if tool == "*" else [schemas[tool]]
        places = (part for place in entry.destinations or () for part in place.split("/"))
        held = entry.destructive if isinstance(entry.destructive, dict) else ()
        for argument in sorted({*entry.args, *places, *held}):
            if not any(_declares(schema, argument) for schema in candidates):
                yield f"the argument {argument} of {tool} is gone"


def _declares(schema, argument):
    """Below the top, a schema may be a reference or a union, which is taken on trust."""
    first, _, deeper = argument.partition(".")
    member = schema.get("properties", {}).get(first)
    if member is None:
        return False
    member = member.get("items", member)
    return not deeper or "properties" not in member or _declares(member, deeper)


def reaches_its_service(profile, hosts):
    return any(fnmatch(host, own) for host in hosts for own in profile.hosts)
