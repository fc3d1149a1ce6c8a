"""One small server, built with each framework and protected by one config."""

import os

import pytest

os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

from mantlet import Refused
from mantlet.middleware import authorize, caller, protect
from tests.support.configs import write_config

LOOKUP = """
def note(id):
    return {"open": {"public": True}, "closed": {"public": False}}.get(id)
"""
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"notes/hidden");
forbid (principal, action, resource is Note) unless { action == Action::"read" && resource.public };
"""


@pytest.fixture
def configure(tmp_path):
    def write(policy=POLICY, **settings):
        (tmp_path / "root").mkdir(exist_ok=True)
        (tmp_path / "lookups.py").write_text(LOOKUP)
        tools = {
            "where": {"args": {"path": {"guard": "path"}}},
            "fetch": {"args": {"ids": {"guard": "record", "type": "Note"}}},
        }
        servers = {"notes": {"roots": ["root"], "tools": tools}}
        records = {"Note": {"attributes": {"public": "boolean"}, "function": "lookups.py:note"}}
        return write_config(tmp_path, servers, policy=policy, records=records, **settings)

    return write


@pytest.fixture(params=["sdk", "fastmcp"])
def server(request):
    """Not yet protected."""
    if request.param == "sdk":
        from mcp.server.mcpserver import Context, MCPServer

        server = MCPServer("notes")
    else:
        from fastmcp import Context, FastMCP

        server = FastMCP("notes")

    @server.tool()
    def who() -> str:
        return f"{caller().subject}|{caller().client}|{caller().token}"

    @server.tool()
    def where(path: str, scale: float = 1) -> str:
        return f"{path} {scale!r}"

    @server.tool()
    def fetch(ids: str | list[str]) -> str:
        return repr(ids)

    @server.tool()
    def hidden() -> str:
        return "ran"

    @server.tool()
    async def touch(id: str, access: str = "read") -> str:
        await authorize("Note", id, access)
        return "touched"

    @server.tool()
    async def readable(ids: list[str]) -> str:
        found = []
        for id in ids:
            try:
                await authorize("Note", id)
            except Refused:
                continue
            found.append(id)
        return " ".join(found)

    @server.tool()
    async def work(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        return "done"

    @server.resource("note://{id}")
    async def note(id: str) -> str:
        await authorize("Note", id)
        return "text"

    @server.prompt()
    def greeting() -> str:
        return f"Hello, {caller().subject}"

    return server


@pytest.fixture
def protected(server, configure):
    protect(server, configure())
    return server
