"""Tools and methods that make the server send notifications: logs, progress and changes."""

import itertools
from typing import get_args

import anyio
from mcp.server.mcpserver import Context
from mcp_types import (
    EmptyResult,
    LoggingLevel,
    SetLevelRequestParams,
    SubscribeRequestParams,
    UnsubscribeRequestParams,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

LEVELS = get_args(LoggingLevel)
WATCHED = "test://watched-resource"
PAUSE_SECONDS = 0.05


def register(server):
    _logs(server)
    _progress(server)
    _list_changes(server)
    _resource_changes(server)


def _handle(server, method, params_type, effect):
    """Serve a method of the handshake revisions, for which `MCPServer` has no decorator.

    What such a method sets holds for the whole process, not for one session.
    """

    async def handler(ctx, params):
        effect(params)
        return EmptyResult()

    server._lowlevel_server.add_request_handler(method, params_type, handler)


def _logs(server):
    threshold = "debug"

    def set_level(params):
        nonlocal threshold
        threshold = params.level

    async def log_three_times(ctx: Context):
        """Logs three messages at level info while it runs."""
        # In 2026-07-28 each request carries its own level, which the SDK applies.
        stateless = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        for step in ("execution started", "processing data", "execution completed"):
            if stateless or LEVELS.index(threshold) <= LEVELS.index("info"):
                await ctx.info(f"Tool {step}")
            await anyio.sleep(PAUSE_SECONDS)
        return "Logged."

    _handle(server, "logging/setLevel", SetLevelRequestParams, set_level)
    for name in ("test_tool_with_logging", "test_logging_tool"):
        server.add_tool(log_three_times, name=name)


def _progress(server):
    @server.tool()
    async def test_tool_with_progress(ctx: Context):
        """Reports 0, 50 and 100 of 100 while it runs."""
        for done in (0, 50, 100):
            await ctx.report_progress(done, 100)
            await anyio.sleep(PAUSE_SECONDS)
        return "Done."


def _list_changes(server):
    numbers = itertools.count(1)

    async def added():
        """Added while the server ran."""
        return "Added."

    @server.tool()
    async def test_trigger_tool_change(ctx: Context):
        """Adds a tool, and says that the list has changed."""
        name = f"added_tool_{next(numbers)}"
        server.add_tool(added, name=name)
        await ctx.notify_tools_changed()
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            await ctx.session.send_tool_list_changed()
        return name

    @server.tool()
    async def test_trigger_prompt_change(ctx: Context):
        """Adds a prompt, and says that the list has changed."""
        name = f"added_prompt_{next(numbers)}"
        server.prompt(name)(added)
        await ctx.notify_prompts_changed()
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            await ctx.session.send_prompt_list_changed()
        return name


def _resource_changes(server):
    subscribed = set()
    changes = 0

    @server.resource(WATCHED, mime_type="text/plain")
    async def watched():
        """How often this resource has changed."""
        return str(changes)

    @server.tool()
    async def test_trigger_resource_update(ctx: Context):
        """Changes the watched resource, and tells its subscribers."""
        nonlocal changes
        changes += 1
        await ctx.notify_resource_updated(WATCHED)
        if WATCHED in subscribed and ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            await ctx.session.send_resource_updated(WATCHED)
        return str(changes)

    _handle(server, "resources/subscribe", SubscribeRequestParams, lambda p: subscribed.add(p.uri))
    _handle(
        server,
        "resources/unsubscribe",
        UnsubscribeRequestParams,
        lambda p: subscribed.discard(p.uri),
    )
