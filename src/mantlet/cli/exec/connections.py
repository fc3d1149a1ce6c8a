"""Puts each connection of a confined command to the engine, as a call of the server `exec`."""

import argparse
import asyncio
import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.settings import ServerSettings, ToolSettings
from mantlet.egress import EgressDecision
from mantlet.guards.url.guard import Target
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Admission, Json, Refused, Request, Result, SetupError
from mantlet.sandbox.command.hosts import ListedHosts
from mantlet.system.text import printable

if TYPE_CHECKING:
    from mantlet.engine.engine import Engine

SERVER = "exec"
_TOOLS = {
    # It stands for the command itself, which may have read anything in the project.
    "read_project": ToolSettings(labels=("private",)),
    "connect": ToolSettings(labels=("outward", "untrusted"), args={"url": UrlArgument()}),
    # A host of --egress, a registry, or one that this command has been let through to already.
    "connect_allowed": ToolSettings(labels=("untrusted",), args={"url": UrlArgument()}),
}
_ADD_IT = "The user can allow it with `mantlet exec --egress HOST`."
_DEFINITIONS = {name: {"name": name, "inputSchema": {"type": "object"}} for name in _TOOLS}


class Connections:
    """The engine is opened at the first connection, since most commands make none."""

    def __init__(
        self, config: Config, args: argparse.Namespace, hosts: ListedHosts, roots: Sequence[str]
    ) -> None:
        self._config, self._args, self._hosts, self._roots = config, args, hosts, roots
        self._stack = contextlib.AsyncExitStack()
        self._turn = asyncio.Lock()
        self._engine: Engine | None = None
        self._has_read = False
        self._passed: dict[str, Admission] = {}
        self._said: set[str] = set()

    async def admit(self, target: Target) -> None:
        """Return if the command may connect, or raise `Refused`. No name has been looked up yet."""
        url = f"{target.scheme}://{target.authority}/"
        async with self._turn:
            if url in self._passed and self._passed[url].approval:
                return  # a person has approved it, and a client may need several connections
            try:
                self._passed[url] = await self._judge(target, url)
            except Refused as refused:
                self._say(target.authority, refused.rule, refused.message)
                raise

    async def note(self, decision: EgressDecision) -> None:
        """Record what the URL guard has refused, such as a private address."""
        if (found := decision.finding) is None or not found.rule.startswith("url."):
            return
        async with self._turn:
            if found.rule != "url.host_not_allowed" and self._say(
                found.detail or "a host", found.rule, f"{found.message} {_ADD_IT}"
            ):
                engine, refused = (
                    await self._open(),
                    Refused(found.rule, found.message, found.detail),
                )
                await engine.reject(self._request("connect", {}), refused, decision.resources)

    async def close(self) -> None:
        await self._stack.aclose()

    async def _judge(self, target: Target, url: str) -> Admission:
        engine = await self._open()
        is_allowed = url in self._passed or await self._hosts.has(target)
        request = self._request("connect_allowed" if is_allowed else "connect", {"url": url})
        if self._args.egress and not is_allowed:
            message = (
                f"only the hosts of --egress and the package registries are allowed. {_ADD_IT}"
            )
            refused = Refused("url.host_not_allowed", message, target.authority)
            raise await engine.reject(request, refused, target.resources)
        if not self._has_read:
            await _call(engine, self._request("read_project", {"roots": list(self._roots)}))
            self._has_read = True
        return await _call(engine, request)

    async def _open(self) -> "Engine":
        if self._engine is None:
            # In a thread, so that signals are passed on meanwhile.
            setup = await asyncio.to_thread(importlib.import_module, "mantlet.engine.setup")
            egress = ("*", *self._hosts.entries)
            server = ServerSettings(egress=egress, tools=_TOOLS, profile="none", pin=False)
            settings = replace(self._config.settings, servers={SERVER: server})
            try:
                opening = setup.open_engine(replace(self._config, settings=settings))
                self._engine, _ = await self._stack.enter_async_context(opening)
            except SetupError as error:
                raise Refused("policy.state_unavailable", str(error)) from None
        return self._engine

    def _request(self, tool: str, arguments: Json) -> Request:
        from mantlet.hooks.adapters import ADAPTERS
        from mantlet.identity import local_caller

        adapter = ADAPTERS.get(self._args.client)
        return Request(
            local_caller(adapter.caller_name if adapter else self._args.client),
            SERVER,
            "tool",
            tool,
            {"name": tool, "arguments": arguments},
            _DEFINITIONS[tool],
            method=SERVER,
            conversation=self._args.conversation,
            is_agent_tool=True,
        )

    def _say(self, host: str, rule: str, message: str) -> bool:
        """Few programs show a proxy's answer, so say it ourselves, once. Returns if it is new."""
        line = printable(f"mantlet: no connection to {host} ({rule}): {message}")
        if is_new := line not in self._said:
            self._said.add(line)
            with contextlib.suppress(OSError):
                print(line, end="\r\n" if os.isatty(2) else "\n", file=sys.stderr, flush=True)
        return is_new


async def _call(engine: "Engine", request: Request) -> Admission:
    """The labels are stored before a byte can come back."""
    from mantlet.controls.approvals.stage import Pending

    try:
        admission = await engine.admit(request)
    except Pending as held:
        engine.desktop.tell_of_hold(request, held)
        raise
    await engine.release(admission, Result({}))
    return admission
