"""`admit` and `release`: the only way for a call to reach a server, and for a result to leave."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec.structs import replace

from mantlet.controls.approvals.stage import ApprovalsStage, Pending, Verdict
from mantlet.controls.limits.stage import Seat
from mantlet.controls.notify.desktop import Desktop
from mantlet.controls.pins.stage import PinsStage
from mantlet.engine import result_labels
from mantlet.engine.admissions import Admissions, admission_of
from mantlet.engine.caller_state import CallerStates
from mantlet.engine.contact import Contact
from mantlet.engine.conversations import Conversations
from mantlet.engine.decide import CallChecks
from mantlet.engine.recorder import Recorder, Unrecorded
from mantlet.engine.refusal import as_refusal
from mantlet.engine.servers import Servers
from mantlet.guards.record import record
from mantlet.model import (
    Admission,
    Answer,
    Decision,
    Json,
    Refused,
    Request,
    Resource,
    Restored,
    Result,
)
from mantlet.protocol import strict
from mantlet.system.threads import HUGE_BYTES, give_way
from mantlet.telemetry import Telemetry


class Engine:
    """What a front door talks to. `open_engine` makes one from a config."""

    def __init__(
        self,
        checks: CallChecks,
        pins: PinsStage,
        approvals: ApprovalsStage,
        states: CallerStates,
        recorder: Recorder,
        admissions: Admissions,
        conversations: Conversations,
        telemetry: Telemetry,
        contact: Contact,
        desktop: Desktop,
    ) -> None:
        self._checks, self._pins, self._approvals = checks, pins, approvals
        self._states, self._recorder = states, recorder
        self.admissions = admissions
        self.conversations = conversations
        self.servers = Servers(checks, pins)
        self.telemetry = telemetry
        self.contact = contact
        self.desktop = desktop
        self.may_ask_at_client = approvals.ledger.elicit
        """Whether the person at the caller's own client may decide a hold."""

    async def admit(
        self, request: Request, verdict: Verdict | None = None, *, is_repeat: bool = False
    ) -> Admission:
        """Return once the request may be forwarded, as `admission.request`, or raise `Refused`.

        `verdict` is a person's answer to an earlier hold, if the caller has brought one along.
        `is_repeat` says that it comes back from such a question, even with no answer.
        """
        decision = admission = None
        try:
            # 1. Read what the decision rests on, and put a changed definition up for review.
            state = await self._states.read(request.caller)
            is_given_url = False
            if state.recent or request.conversation or request.origin:
                request, state = await self.conversations.place(
                    self._checks.servers[request.server].with_plain_get(request),
                    state,
                    is_repeat=is_repeat or verdict is not None,
                )
                is_given_url = await self.conversations.was_given(request)
            unpinned = await self._pins.review(request)

            # 2. Decide. The private values that a caller sends count even if it is refused.
            decision = await self._checks.decide(request, state, unpinned, is_given_url)
            if decision.supplied or decision.restored:
                await self._checks.dlp.remember(
                    request.caller, decision.supplied, decision.restored
                )
            if (cause := decision.cause) and decision.outcome == "deny":
                raise Refused(cause.rule, cause.message, cause.detail)

            # 3. A held call needs a person's approval.
            approval = ""
            if decision.holds or verdict:
                approval = await self._approvals.settle(decision, verdict)

            # 4. Count the call, use up its approval and record it, in one transaction.
            if request.conversations:
                await self.conversations.note_sent(request)
            admission = admission_of(decision, approval)
            consume = partial(self._approvals.consume_in, approval=approval) if approval else None
            await self._recorder.admitted(admission, together_with=consume)
        except asyncio.CancelledError:
            if admission is not None:  # its record may be stored, and nobody else can end it
                await self.end(admission, "cancelled")
            raise
        except Exception as error:
            raise await self._refuse(decision or self._checks.unjudged(request), error) from None
        return admission

    async def release(self, admission: Admission, result: Result) -> Json:
        """Return what the caller may see of a result, or raise `Refused`."""
        checks, request, progress = self._checks, admission.request, admission.progress
        message, is_interim = result.message, result.status == "interim"
        is_recorded = not is_interim and request.kind != "listing"
        try:
            server = checks.servers[request.server]
            if is_recorded and not progress.is_open:
                raise RuntimeError("this admission has had its result")

            # 1. Leave out what is withheld, or not the caller's to see.
            if result.listing is not None:
                server.note_listed(message, result.listing)
                advice = self.contact.advice(request.caller)
                message = await self._pins.listed(request.server, message, result.listing, advice)
                message = checks.policy.listed(admission.decision, message, result.listing)
            if result.changed_resource is not None:
                checks.policy.check_may_hear(admission.decision, result.changed_resource)
            if checks.policy.current is not None:
                settings = server.filter_of((request.origin or admission).request)
                if settings and result.tool_output is not None:
                    message = await checks.records.filter_output(admission, result, settings)
                elif request.kind != "tool":
                    message = await checks.records.filter_uris(
                        admission, result, message, server.uris
                    )

            # 2. Look for planted instructions, and put tokens in place of private values.
            data = strict.dumps(message)
            scanning = result_labels.scan(result, message, data)
            shown = await checks.dlp.tokenize(admission, result, message, data, server.dlp)
            if shown is not message:
                message, data = shown, strict.dumps(shown)
            if len(data) > HUGE_BYTES:  # it is about to be serialized once more
                await give_way()
            planted = await scanning if asyncio.isfuture(scanning) else scanning
            if planted is not None:
                progress.labels |= {"untrusted"}  # in place: a session may share the set
                if planted not in progress.findings:
                    progress.findings.append(planted)

            # 3. Commit the caller's labels before it has the message, or its next call could
            #    overtake them. For an answer, that is done together with the audit record.
            labels = result_labels.labels_of(admission, result, message)
            if request.conversation and request.kind == "tool" and result.status == "ok":
                await self.conversations.note_links(admission.decision, message)
            if admission.approval:
                await self._approvals.carry_over(admission, result)
            if is_recorded:
                await self._recorder.answered(
                    admission, Answer(message, data, result.status, labels)
                )
            elif not labels <= progress.caller_labels:
                await self._states.mark(admission.decision, labels)
                progress.caller_labels |= labels
        except Unrecorded:
            raise  # to record that would only mean a second wait for the store
        except Exception as error:
            raise (
                as_refusal(error) if is_interim else await self.withhold(admission, error)
            ) from None
        return message

    # Before a call is admitted, or in place of that.

    def enter(self, request: Request) -> list[Seat]:
        """Take the call's places among those under way, to `leave` later, or raise `Refused`."""
        return self._checks.limits.enter(request)

    def leave(self, places: list[Seat]) -> None:
        """Give back what `enter` took."""
        self._checks.limits.leave(places)

    async def reject(
        self, request: Request, error: Exception, touched: Sequence[Resource] = ()
    ) -> Refused:
        """Record a request that was turned away unjudged. Returns the refusal to pass on."""
        return await self._refuse(
            replace(self._checks.unjudged(request), resources=tuple(touched)), error
        )

    async def take_verdict(self, request: Request, pending: Pending, verdict: Verdict) -> None:
        """Store what the person at the client has answered about a held request."""
        await self._approvals.take_verdict(request.caller, pending.approval, verdict)

    def admit_notice(self, request: Request) -> Admission:
        """For what a server says unasked. It lets nothing be forwarded, and releases no answer."""
        labels = self._checks.servers[request.server].labels(request)
        if request.origin is not None:
            task = request.origin.request
            request = replace(request, conversation=task.conversation, candidates=task.candidates)
        return admission_of(replace(self._checks.unjudged(request), tool_labels=labels))

    async def note(self, event: str, fields: Json) -> bool:
        """Record something that belongs to no call. Returns whether it is stored."""
        return await self._recorder.noted(event, fields)

    async def count_waiting(self) -> int:
        """How many held calls wait for a person, in the whole state."""
        return await self._approvals.ledger.count_pending()

    # While an admitted call runs.

    async def admit_input(self, admission: Admission, answer: Json) -> Json:
        """Return what a server may see of the caller's answer to its question."""
        try:
            server = self._checks.servers[admission.request.server]
            return await self._checks.dlp.restore_input(admission, answer, server.dlp)
        except Exception as error:
            raise as_refusal(error) from None

    def extend(
        self, admission: Admission, resources: list[Resource], records: Json | None = None
    ) -> None:
        """Return if the call may touch more than it showed, as by a redirect, or raise."""
        decision, progress = admission.decision, admission.progress
        more = [new for new in resources if new not in decision.resources]
        progress.resources += [new for new in more if new not in progress.resources]
        if objection := self._checks.policy.objection_to(admission, more, records):
            if decision.mode == "enforce":
                raise objection  # also a hold: an approval covers only what the person was shown
            progress.findings.append(objection.finding)

    def may_know_of(self, admission: Admission, resource: Resource) -> bool:
        """Whether the caller may be shown that a resource exists."""
        objection = self._checks.policy.objection_to(admission, [resource])
        return admission.decision.mode == "report" or not objection or objection.outcome == "hold"

    async def authorize_record(
        self, admission: Admission, kind: str, record_id: object, access: Literal["read", "write"]
    ) -> None:
        """`extend`, for a record whose attributes must first be looked up."""
        try:
            resources = [record(kind, record_id, access)]
            self.extend(admission, resources, await self._checks.records.look_up(resources))
        except Exception as error:
            refused = as_refusal(error)
            admission.progress.findings.append(refused.finding)  # even if the tool carries on
            raise refused from None

    # An admitted call that ends with nothing to release.

    async def withhold(self, admission: Admission, error: Exception) -> Refused:
        """Record that the call was refused after all. Returns the refusal to pass on."""
        refused = self._concealed(error, admission.progress.restored)
        await self._recorder.ended(admission, "refused", refused)
        return refused

    async def end(
        self,
        admission: Admission,
        status: Literal["failed", "cancelled"],
        cause: Exception | None = None,
    ) -> None:
        """Record that the call has ended without an answer, unless its end is recorded already."""
        await self._recorder.ended(admission, status, cause)

    async def _refuse(self, decision: Decision, error: Exception) -> Refused:
        refused = self._concealed(error, decision.restored)
        if isinstance(
            refused, Pending
        ):  # one id for `explain` and `approvals`, however often tried
            decision = replace(decision, request=replace(decision.request, id=refused.approval.id))
        await self._recorder.refused(decision, refused)
        return refused

    def _concealed(self, error: Exception, restored: Restored) -> Refused:
        try:
            return self._checks.dlp.conceal(as_refusal(error), restored)
        except Exception as fault:
            return as_refusal(fault)
