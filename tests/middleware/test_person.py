"""Holds and questions in a protected server, with the official client."""

import asyncio

import pytest
from mcp import Client
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, ElicitResult, InputRequiredResult, ListToolsResult, Tool

from mantlet.cli import main
from mantlet.middleware import protect
from tests.support.clients import eventually
from tests.support.configs import audit_records

pytestmark = pytest.mark.slow

DECISION = "mantlet/decision"
POLICY = """
permit (principal, action, resource);
forbid (principal, action == Action::"call", resource) unless { context.approved };
"""
FORM = {"type": "object", "properties": {"to": {"type": "string"}}}
modes = pytest.mark.parametrize("mode", ["auto", "legacy"])


def connect(server, mode, person=None):
    return Client(getattr(server, "_mcp_server", server), mode=mode, elicitation_callback=person)


@modes
async def test_without_a_form_the_operator_decides(server, configure, mode):
    protect(server, configure(POLICY))
    async with connect(server, mode) as client:
        hold = (await client.call_tool("hidden")).meta[DECISION]
        assert await in_thread("approvals", "approve", hold["id"], "--yes") == 0
        assert (await client.call_tool("hidden")).content[0].text == "ran"
        assert (await client.call_tool("hidden")).meta[DECISION]["outcome"] == "hold"


async def in_thread(*words):
    return await asyncio.to_thread(main, words)


@modes
@pytest.mark.parametrize(
    ("action", "outcome"), [("accept", None), ("decline", "deny"), ("cancel", "hold")]
)
async def test_the_person_at_the_client_decides(server, configure, mode, action, outcome):
    protect(server, configure(POLICY))
    forms = []

    async def person(context, params):
        forms.append(params.message)
        return ElicitResult(action=action)

    async with connect(server, mode, person) as client:
        result = await client.call_tool("hidden")
    assert (result.meta or {}).get(DECISION, {}).get("outcome") == outcome
    assert (result.content[0].text == "ran") == (outcome is None)
    [form] = forms
    assert 'Tool: "notes/hidden"' in form


async def test_a_handlers_own_state_survives_an_approval(configure):
    async def tools(ctx, params):
        return ListToolsResult(tools=[Tool(name="step", input_schema={"type": "object"})])

    async def step(ctx, params):
        if params.request_state == "mantlet-approval.1":
            return CallToolResult(content=[])
        return InputRequiredResult(request_state="mantlet-approval.1")

    forms = []

    async def person(context, params):
        forms.append(params.message)
        return ElicitResult(action="accept")

    server = Server("notes", on_list_tools=tools, on_call_tool=step)
    protect(server, configure(POLICY))
    async with connect(server, "auto", person) as client:
        assert not (await client.call_tool("step")).is_error
    assert len(forms) == 1


async def test_tokens_in_an_answer_are_restored_or_refused(configure):
    server, received = MCPServer("notes"), []

    @server.tool()
    async def ask(ctx: Context) -> str:
        answer = await ctx.session.elicit_form("buyer@gmail.com", FORM, ctx.request_id)
        received.append(answer.content["to"])
        return "done"

    edits = iter([lambda token: token, lambda token: token[:-5] + "0000>"])

    async def person(context, params):
        assert params.message.startswith("<REDACTED_EMAIL_")
        return ElicitResult(action="accept", content={"to": next(edits)(params.message)})

    protect(server, configure())
    async with connect(server, "legacy", person) as client:
        assert not (await client.call_tool("ask")).is_error
        assert (await client.call_tool("ask")).meta[DECISION]["rule"] == "dlp.unknown_token"
    assert received == ["buyer@gmail.com"]


async def test_an_answer_after_the_client_gave_up_counts_for_the_retry(server, configure):
    protect(server, configure(POLICY))
    shown, gave_up = asyncio.Event(), asyncio.Event()

    async def person(context, params):
        assert not shown.is_set(), "asked twice"
        shown.set()
        await gave_up.wait()
        return ElicitResult(action="accept")

    async with connect(server, "legacy", person) as client:
        calling = asyncio.create_task(client.call_tool("hidden"))
        await shown.wait()
        calling.cancel()
        await asyncio.wait([calling])
        gave_up.set()
        await asyncio.to_thread(
            eventually, lambda: any(it["event"] == "approval" for it in audit_records())
        )
        assert (await client.call_tool("hidden")).content[0].text == "ran"
