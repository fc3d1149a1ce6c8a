"""Requests from the official client to a protected server in the same process."""

import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.server.lowlevel import Server
from mcp_types import CallToolResult, Implementation, ListToolsResult, TextContent, Tool

from mantlet.engine import Engine
from mantlet.identity import local_caller
from mantlet.middleware import caller, protect
from mantlet.model import SetupError
from tests.support.configs import audit_records, write_config
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

DECISION = "mantlet/decision"
USER = local_caller("").subject
OVER_STDIO = """
import sys
from mcp.server.mcpserver import MCPServer
from mantlet.middleware import caller, protect

server = MCPServer("notes")
protect(server, sys.argv[1])
server.add_tool(lambda: caller().id, name="who")
server.run()
"""


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


def connect(server, mode="auto"):
    info = Implementation(name="editor", version="1")
    return Client(getattr(server, "_mcp_server", server), mode=mode, client_info=info)


async def call(server, tool, mode="auto", **arguments):
    async with connect(server, mode) as client:
        return await client.call_tool(tool, arguments)


def rule_of(result):
    assert result.is_error
    assert result.content[0].text.startswith("Mantlet refused this call: ")
    return result.meta[DECISION]["rule"]


async def test_the_caller_is_the_local_user(protected, mode):
    async with connect(protected, mode) as client:
        assert (await client.call_tool("who")).content[0].text == f"{USER}|editor|None"
        assert (await client.get_prompt("greeting")).messages[0].content.text == f"Hello, {USER}"


async def test_the_handler_gets_what_the_guard_checked(protected, tmp_path, mode):
    result = await call(protected, "where", mode, path="a.md", scale=0.5)
    assert result.content[0].text == f"{tmp_path / 'root/a.md'} 0.5"
    assert rule_of(await call(protected, "where", mode, path="../mantlet.toml")).startswith("path.")


async def test_schemas_and_hidden_tools(protected, mode):
    async with connect(protected, mode) as client:
        assert rule_of(await client.call_tool("where", {"path": 1})).startswith("schema.")
        assert rule_of(await client.call_tool("absent")) == "schema.unknown_tool"
        assert rule_of(await client.call_tool("hidden")).startswith("policy.")
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert "who" in names
    assert "hidden" not in names


async def test_json_inside_a_string_is_judged_as_the_handler_would_get_it(protected):
    assert (await call(protected, "fetch", ids=["open"])).content[0].text == "['open']"
    assert rule_of(await call(protected, "fetch", ids='["open", "closed"]')).startswith("policy.")
    allowed = await call(protected, "fetch", ids='["open"]')
    assert allowed.is_error == hasattr(protected, "_mcp_server")  # FastMCP decodes nothing


async def test_authorize_refuses_as_mantlet_and_is_audited(protected, mode):
    assert (await call(protected, "touch", mode, id="open")).content[0].text == "touched"
    assert rule_of(await call(protected, "touch", mode, id="open", access="write"))
    result = await call(protected, "touch", mode, id="closed")
    last = [it for it in audit_records() if it.get("id") == result.meta[DECISION]["id"]][-1]
    assert (last["status"], last["rule"]) == ("refused", rule_of(result))


async def test_a_tool_may_catch_a_refusal(protected):
    result = await call(protected, "readable", ids=["closed", "open", "absent"])
    assert (result.is_error, result.content[0].text) == (False, "open")


async def test_authorize_in_a_resource(protected, mode):
    async with connect(protected, mode) as client:
        assert (await client.read_resource("note://open")).contents[0].text == "text"
        with pytest.raises(MCPError, match="Mantlet refused") as caught:
            await client.read_resource("note://closed")
    assert caught.value.data[DECISION]["outcome"] == "deny"


async def test_an_oversized_request_is_refused(server, configure):
    protect(server, configure(limits={"message_bytes": 2000}))
    assert rule_of(await call(server, "where", path="a" * 2000)) == "wire.too_large"


# In memory, a stateless request has no progress token, without which FastMCP reports nothing.
@pytest.mark.parametrize(
    ("server", "mode"),
    [("sdk", "auto"), ("sdk", "legacy"), ("fastmcp", "legacy")],
    indirect=["server"],
)
async def test_progress_passes_the_engine(protected, mode, monkeypatch):
    release, heard = Engine.release, []

    async def marking(self, admission, result):
        message = await release(self, admission, result)
        return {**message, "message": "released"} if result.status == "interim" else message

    async def progress(done, total, message):
        heard.append(message)

    monkeypatch.setattr(Engine, "release", marking)
    async with connect(protected, mode) as client:
        await client.call_tool("work", progress_callback=progress)
    assert heard == ["released"]


async def test_a_low_level_server(configure):
    async def list_tools(ctx, params):
        name, cursor = ("who", None) if params.cursor else ("hidden", "more")
        tools = [Tool(name=name, input_schema={"type": "object"})]
        return ListToolsResult(tools=tools, next_cursor=cursor)

    async def call_tool(ctx, params):
        return CallToolResult(content=[TextContent(type="text", text=caller().client)])

    server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)
    protect(server, configure())
    assert (await call(server, "who")).content[0].text == "editor"
    assert rule_of(await call(server, "hidden")).startswith("policy.")


@pytest.mark.parametrize("server", ["fastmcp"], indirect=True)
async def test_mounting_does_not_lead_past_the_checks(protected):
    parent = type(protected)("parent")
    parent.mount(protected)
    async with connect(parent) as client:
        result = await client.call_tool("hidden")
    assert result.is_error
    assert "has not passed Mantlet" in result.content[0].text


async def test_over_stdio_a_config_with_auth_serves_the_local_user(configure, tmp_path, mode):
    config = configure(auth=Issuer(tmp_path).settings, state="state")
    target = StdioServerParameters(command=sys.executable, args=["-c", OVER_STDIO, str(config)])
    assert (await call(target, "who", mode)).content[0].text == local_caller("editor").id


def test_mistakes_fail_at_protect(server, configure, tmp_path):
    with pytest.raises(SetupError, match=r"policy\.cedar"):
        protect(server, configure(policy="permit (;"))
    several = write_config(tmp_path, {"a": {"command": ["a"]}, "b": {"command": ["b"]}})
    with pytest.raises(SetupError, match="server_name="):
        protect(server, several)
    protect(server, several, server_name="b")
    with pytest.raises(SetupError, match="already protected"):
        protect(server, several, server_name="a")
    with pytest.raises(TypeError, match="takes an MCPServer"):
        protect(object(), several)


def test_there_is_no_caller_outside_a_request():
    with pytest.raises(RuntimeError, match="protected server"):
        caller()


async def test_no_shared_cache_may_keep_a_result_even_without_a_policy(tmp_path):
    async def list_tools(ctx, params):
        return ListToolsResult(tools=[], cache_scope="public", ttl_ms=1000)

    server = Server("notes", on_list_tools=list_tools)
    protect(server, write_config(tmp_path, {"notes": {"command": ["never-started"]}}))
    async with Client(server) as client:
        assert (await client.list_tools()).cache_scope == "private"


async def test_auto_guards_the_tools_of_the_program_itself(server, tmp_path):
    servers = {"notes": {"command": ["never-started"], "profile": "auto"}}
    protect(server, write_config(tmp_path, servers))
    refused = await call(server, "where", path=str(tmp_path / ".ssh" / "id_rsa"))
    assert rule_of(refused) == "path.credential"
    allowed = await call(server, "where", path="notes.md", scale="2")
    assert allowed.content[0].text == "notes.md 2.0"
