"""The order of the checks. `admit` and `release` are the only way through."""

from collections.abc import Callable
from typing import Literal

from mantlet.guards.record import record
from mantlet.model import Call, Json, Refused, Resource
from mantlet.pipeline import shape, visibility
from mantlet.pipeline.filtering import filter_records
from mantlet.pipeline.judge import Judge
from mantlet.pipeline.recorder import Recorder, Status
from mantlet.pipeline.refusal import as_refusal, without_decision

Part = Literal["result", "error", "interim"]
"""`interim` is whatever a server says before or beside an answer: progress, logs, questions."""


class Pipeline:
    def __init__(self, judge: Judge, recorder: Recorder) -> None:
        self.judge = judge
        self._recorder = recorder
        self.on_change: list[Callable[[], None]] = []
        """Called when callers' lists may have changed, although no server's has."""

    async def admit(self, call: Call) -> None:
        """Return once the call may be forwarded, as `call.params`, or raise `Refused`."""
        try:
            shape.check(call)
            visibility.check(self.judge, call)
            await self.judge.check(call)
        except Exception as error:
            refused = as_refusal(error)
            await self._recorder.refused(call, refused)
            raise refused from None
        await self._recorder.allowed(call)

    async def release(self, call: Call, message: Json, part: Part = "result") -> Json:
        """Return what the client may see of a server's message, or raise `Refused`."""
        try:
            message = without_decision(message)
            if part == "result":
                message = visibility.listed(self.judge, call, message)
            elif part == "interim":
                visibility.check_news(self.judge, call, message)
            if part != "error":
                message = await filter_records(self.judge, call, message, final=part == "result")
        except Exception as error:
            refused = as_refusal(error)
            if part != "interim":
                await self.end(call, "refused", refused)
            raise refused from None
        if part != "interim":
            await self._recorder.answered(call, message, is_error=part == "error")
        return message

    async def reject(self, call: Call, refused: Refused) -> None:
        """Record a request that was turned away before it could be judged."""
        await self._recorder.refused(call, refused)

    async def end(self, call: Call, status: Status, cause: Exception | None = None) -> None:
        """Record that an admitted call has ended with nothing to release."""
        await self._recorder.ended(call, status, cause)

    async def note(self, event: str, fields: Json) -> None:
        """Record something that belongs to no call."""
        await self._recorder.noted(event, fields)

    def announce_change(self) -> None:
        for listener in self.on_change:
            listener()

    # For servers in our own process, which can ask before they touch something.

    def extend(self, call: Call, resources: list[Resource]) -> None:
        self.judge.extend(call, resources)

    def permits(self, call: Call, resource: Resource) -> bool:
        return self.judge.permits(call, resource)

    async def authorize_record(
        self, call: Call, kind: str, record_id: object, access: Literal["read", "write"]
    ) -> None:
        try:
            resources = [record(kind, record_id, access)]
            await self.judge.look_up(call, resources)
            self.judge.extend(call, resources)
        except Exception as error:
            refused = as_refusal(error)
            call.findings.append(refused.finding)  # recorded even if the tool carries on
            raise refused from None
