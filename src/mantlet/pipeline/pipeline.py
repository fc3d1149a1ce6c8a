"""The order of the checks. `admit` and `release` are the only way through."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.model import Call, Held, Json, Refused, Resource
from mantlet.pipeline import shape
from mantlet.pipeline.arguments import GuardedArgument
from mantlet.pipeline.recorder import Recorder, Status
from mantlet.pipeline.refusal import without_decision
from mantlet.pipeline.servers import ServerRules
from mantlet.wire import strict
from mantlet.wire.jsonrpc import objects_at

if TYPE_CHECKING:
    from mantlet.policy import Policy

log = logging.getLogger("mantlet")

Part = Literal["result", "error", "interim"]
"""`interim` is whatever a server says before or beside an answer: progress, logs, questions."""

_INLINE_BYTES = 4096
"""Larger arguments are parsed in a thread, so that other calls go on meanwhile."""
_NEVER_RELAXED = ("wire.", "path.protected")


class Pipeline:
    def __init__(self, config: Config, audit: AuditLog, policy: "Policy | None") -> None:
        self._servers = {name: ServerRules(name, config) for name in config.settings.servers}
        self._policy = policy
        self._recorder = Recorder(audit, policy.version if policy else None)

    async def admit(self, call: Call) -> None:
        """Return once the call may be forwarded, as `call.params`, or raise `Refused`."""
        server = self._servers[call.server]
        try:
            shape.check(call)
            if call.method == "tools/call":
                self._check_visible(call)
                tool = server.tool(call)
                self._judge(call, tool.check_schema)
                await self._guard(call, tool.arguments)
            elif call.method == "prompts/get":
                await self._guard(call, server.prompt(call))
            if self._policy is not None:
                self._judge(call, self._policy.authorize)
        except Exception as error:
            refused = _as_refusal(error)
            await self._recorder.refused(call, server.mode, refused)
            raise refused from None
        await self._recorder.allowed(call, server.mode)

    async def release(self, call: Call, message: Json, part: Part = "result") -> Json:
        """Return what the client may see of a server's message, or raise `Refused`."""
        try:
            message = without_decision(message)
            if call.method == "tools/list" and part == "result":
                self._servers[call.server].note_listed(message)
                message = self._without_hidden_tools(call, message)
        except Exception as error:
            refused = _as_refusal(error)
            await self.end(call, "refused", refused)
            raise refused from None
        if part != "interim":
            await self._recorder.answered(call, message, is_error=part == "error")
        return message

    async def reject(self, call: Call, refused: Refused) -> None:
        """Record a request that was turned away before it could be judged."""
        await self._recorder.refused(call, "enforce", refused)

    async def end(self, call: Call, status: Status, cause: Exception | None = None) -> None:
        """Record that an admitted call has ended with nothing to release."""
        await self._recorder.ended(call, status, cause)

    def extend(self, call: Call, resources: list[Resource]) -> None:
        """A built-in server is about to touch more than the call showed, as by a redirect."""
        call.resources += [it for it in resources if it not in call.resources]
        if self._policy is not None:
            self._judge(call, self._policy.authorize)

    def permits(self, call: Call, resource: Resource) -> bool:
        """Whether a built-in server may show the caller that a resource exists."""
        probe = replace(call, resources=[], findings=[], permits=[])
        try:
            self.extend(probe, [resource])
        except Refused as refused:
            return isinstance(refused, Held)
        return True

    def introduce(self, server: str, name: str) -> None:
        """A server has said what it calls itself, which may select a profile."""
        self._servers[server].recognise(name)

    async def _guard(self, call: Call, arguments: list[GuardedArgument]) -> None:
        def check() -> None:
            for argument in arguments:
                self._judge(call, argument.check)

        if arguments and len(strict.dumps(call.arguments)) > _INLINE_BYTES:
            await asyncio.to_thread(check)
        else:
            check()

    def _judge(self, call: Call, check: Callable[[Call], None]) -> None:
        """Run a check whose objection report mode only notes. An error is never only noted."""
        try:
            check(call)
        except Refused as refused:
            enforced = self._servers[call.server].mode == "enforce"
            if enforced or refused.rule.startswith(_NEVER_RELAXED):
                raise
            call.findings.append(refused.finding)

    def _hides(self, call: Call, tool: str) -> bool:
        if self._policy is None or self._servers[call.server].mode == "report":
            return False
        return not self._policy.could_call(call.caller, call.server, tool)

    def _check_visible(self, call: Call) -> None:
        """The refusals of the schema and the guards would describe a tool that is not listed."""
        if self._policy is not None and self._hides(call, call.name):
            self._policy.authorize(call)

    def _without_hidden_tools(self, call: Call, page: Json) -> Json:
        tools = [
            it for it in objects_at(page, "tools") if not self._hides(call, str(it.get("name")))
        ]
        return {**page, "tools": tools}


def _as_refusal(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    log.error("a check failed", exc_info=error)
    return Refused(
        "policy.check_failed",
        "a check failed unexpectedly. The operator can find the cause in Mantlet's log.",
        type(error).__name__,
    )
