"""The checks that depend on the call alone: its schema, its guards and the policy."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.settings import Mode
from mantlet.engine.arguments import GuardedArgument
from mantlet.engine.coverage import Coverage
from mantlet.engine.server_rules import ServerRules, ToolRules
from mantlet.model import Call, Held, Refused, Resource
from mantlet.protocol import strict

if TYPE_CHECKING:
    from mantlet.controls.policy import Policy
    from mantlet.controls.records import Records

_INLINE_BYTES = 4096
"""Larger arguments are parsed in a thread, so that other calls go on meanwhile."""
_NO_SUBJECT = "ping"
"""A method that needs no permit, for judging resources apart from the tool that touches them."""
_NEVER_RELAXED = ("wire.", "path.protected")


class Judge:
    def __init__(self, config: Config, policy: "Policy | None", records: "Records | None") -> None:
        self.servers = {name: ServerRules(name, config) for name in config.settings.servers}
        self.policy = policy
        """Replaced when its file changes."""
        self.coverage = Coverage(config)
        self._records = records

    def mode(self, call: Call) -> Mode:
        return self.servers[call.server].mode if call.server in self.servers else "enforce"

    async def check(self, call: Call, *, approved: bool = False, schema: bool = True) -> None:
        server = self.servers[call.server]
        if call.method == "tools/call":
            tool = server.tool(call)
            if not tool.is_plain:
                await self._guard(call, tool.arguments, tool if schema else None)
            elif schema:
                self.heed(call, tool.check_schema)
        elif call.method == "prompts/get" and (arguments := server.prompt(call)):
            await self._guard(call, arguments)
        else:
            self.heed(call, server.resources.check)
        if self._records is not None:
            await self.look_up(call, call.resources)
        self.authorize(call, approved=approved)

    async def look_up(self, call: Call, resources: list[Resource]) -> None:
        """Fetch the attributes of the records among `resources`. A failure is never relaxed."""
        names = {it.name for it in resources if it.kind == "record"} - call.attributes.keys()
        if names:
            if self._records is None:
                raise LookupError("the config has no [records]")
            call.attributes |= await self._records.look_up(sorted(names))

    def extend(self, call: Call, resources: list[Resource]) -> None:
        """An admitted call is about to touch more than it showed, as by a redirect."""
        shown = call.resources[: call.recorded[0]]  # all that an approval covers
        call.resources += [it for it in resources if it not in call.resources]
        more = [it for it in resources if it not in shown]
        self.authorize(replace(call, method=_NO_SUBJECT, resources=more))

    def permits(self, call: Call, resource: Resource) -> bool:
        """Whether the caller may be shown that a resource exists."""
        try:
            self.authorize(
                replace(call, method=_NO_SUBJECT, resources=[resource], findings=[], permits=[])
            )
        except Refused as refused:
            return isinstance(refused, Held)
        return True

    def heed(self, call: Call, check: Callable[[Call], None]) -> None:
        """Run a check whose objection report mode only notes. An error is never only noted."""
        try:
            check(call)
        except Refused as refused:
            if self.mode(call) == "enforce" or refused.rule.startswith(_NEVER_RELAXED):
                raise
            call.findings.append(refused.finding)

    def authorize(self, call: Call, *, approved: bool = False) -> None:
        if (policy := self.policy) is not None:
            call.policy = policy.version
            shallow = bool(call.resources) and self.servers[call.server].only_lists(call)
            self.heed(call, lambda it: policy.authorize(it, approved=approved, shallow=shallow))

    async def _guard(
        self, call: Call, arguments: list[GuardedArgument], tool: ToolRules | None = None
    ) -> None:
        size = len(strict.dumps(call.arguments))

        def check() -> None:
            if tool is not None:
                self.heed(call, lambda it: tool.check_schema(it, size))
            for argument in arguments:
                self.heed(call, argument.check)

        if size > _INLINE_BYTES:
            await asyncio.to_thread(check)
        else:
            check()
