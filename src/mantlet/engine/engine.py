"""The order of the checks. `admit` and `release` are the only way through."""

from asyncio import isfuture
from collections.abc import Callable
from functools import partial
from typing import Literal

from mantlet.engine import reading, visibility
from mantlet.engine.caller_state import CallerStates
from mantlet.engine.filtering import filter_records
from mantlet.engine.holding import Holding
from mantlet.engine.judge import Judge
from mantlet.engine.pinning import Pinning
from mantlet.engine.privacy import Privacy
from mantlet.engine.recorder import Recorder, Status, Unrecorded
from mantlet.engine.refusal import as_refusal, without_decision
from mantlet.guards import spelling
from mantlet.guards.record import record
from mantlet.model import Call, Held, Json, Refused, Resource
from mantlet.protocol import revisions, strict
from mantlet.telemetry import Telemetry

Part = Literal["result", "error", "interim"]
"""`interim` is whatever a server says before or beside an answer: progress, logs, questions."""


class Engine:
    def __init__(
        self,
        judge: Judge,
        privacy: Privacy,
        holding: Holding,
        pinning: Pinning,
        standings: CallerStates,
        recorder: Recorder,
        telemetry: Telemetry,
    ) -> None:
        self.judge = judge
        self.privacy = privacy
        self.holding = holding
        self.pinning = pinning
        self.standings = standings
        self.telemetry = telemetry
        self._recorder = recorder
        self.on_change: list[Callable[[], None]] = []
        """Called when callers' lists may have changed, although no server's has."""

    async def admit(self, call: Call) -> None:
        """Return once the call may be forwarded, as `call.params`, or raise `Refused`."""
        call.sent = call.params
        try:
            standing = await self.standings.before(call)
            spelling.check_shape(call.params)
            await self.pinning.check(call)
            visibility.check(self.judge, call)
            call.carries = self.judge.servers[call.server].labels(call)
            # Tokens are restored first, because it is the real values that must pass the checks.
            call.params = await self.privacy.inward(call, call.params)
            if "outward" in call.carries:
                await self.privacy.check_no_secret_leaves(call)
            # A hold does not end the checks, since a later one may deny.
            try:
                await self.judge.check(call)
            except Held as held:
                call.holds.append(held.finding)
                self.judge.authorize(call, approved=True)
            try:
                self.judge.heed(call, partial(self.standings.check_flow, standing))
            except Held as held:
                call.holds.append(held.finding)
            self.standings.check_denials(standing, call)
            # Only what nothing has denied gets this far, so an approval overrides no denial.
            if call.holds or call.verdict:
                await self.holding.settle(call)
            consume = partial(self.holding.consume_in, call=call) if call.holds else None
            await self._recorder.allowed(call, together_with=consume)
        except Exception as error:
            raise await self.deny(call, error) from None

    async def release(self, call: Call, message: Json, part: Part = "result") -> Json:
        """Return what the client may see of a server's message, or raise `Refused`."""
        try:
            message = without_decision(message)
            if part == "result" and call.method in revisions.ROUTINE:
                message = await self.pinning.listed(call, message)
                message = visibility.listed(self.judge, call, message)
            elif part == "interim":
                visibility.check_news(self.judge, call, message)
            if part != "error" and self.judge.policy is not None:
                message = await filter_records(self.judge, call, message, final=part == "result")
            data = strict.dumps(message)
            planted = reading.look(call, message, data, is_error=part == "error")
            if (shown := await self.privacy.outward(call, message, data)) is not message:
                message, data = shown, strict.dumps(shown)
            found = await planted if isfuture(planted) else planted
            answer = reading.answer_of(call, message, data, found, is_error=part == "error")
            # The caller's labels are committed before it has the message, or its next call could
            # overtake them. For an answer, that is done with the audit record.
            unrecorded = part == "interim" or call.method in revisions.ROUTINE
            if unrecorded and not answer.labels <= call.labels:
                await self.standings.mark(call, answer.labels)
                call.labels |= answer.labels
            if call.approval and part == "result":
                await self.holding.carry_over(call, message)
            if part != "interim":
                await self._recorder.answered(call, answer)
        except Unrecorded:
            raise  # to record that would only mean a second wait for the store
        except Exception as error:
            if part == "interim":
                raise as_refusal(error) from None
            raise await self.withhold(call, as_refusal(error)) from None
        return message

    async def answer(self, call: Call, answer: Json) -> Json:
        """Return what a server may see of the client's answer to its question."""
        try:
            return await self.privacy.inward(call, answer)
        except Exception as error:
            raise as_refusal(error) from None

    # Calls that end some other way.

    async def reject(self, call: Call, refused: Refused) -> None:
        """Record a request that was turned away before it could be judged."""
        await self._recorder.refused(call, refused)

    async def deny(self, call: Call, error: Exception) -> Refused:
        """Record that a check has refused the call, or failed. Returns the refusal to pass on."""
        refused = self._concealed(call, as_refusal(error))
        await self._recorder.refused(call, refused)
        return refused

    async def withhold(self, call: Call, refused: Refused) -> Refused:
        """Record that an admitted call was refused after all. Returns the refusal to pass on."""
        refused = self._concealed(call, refused)
        await self._recorder.ended(call, "refused", refused)
        return refused

    async def end(self, call: Call, status: Status, cause: Exception | None = None) -> None:
        """Record that a call has ended with nothing to release, if it is open."""
        await self._recorder.ended(call, status, cause)

    async def note(self, event: str, fields: Json) -> None:
        """Record something that belongs to no call."""
        await self._recorder.noted(event, fields)

    def announce_change(self) -> None:
        for listener in self.on_change:
            listener()

    def _concealed(self, call: Call, refused: Refused) -> Refused:
        try:
            return self.privacy.conceal(call, refused)
        except Exception as error:
            return as_refusal(error)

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
