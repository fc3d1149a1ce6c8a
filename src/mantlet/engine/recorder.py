"""Writes a call's audit records. What cannot be recorded does not pass."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Literal

from mantlet.audit.callers import owner_fields
from mantlet.audit.log import AuditLog, portable
from mantlet.audit.record import NAME_LENGTH
from mantlet.controls.flow.conversations import name_of
from mantlet.controls.limits import LimitsStage
from mantlet.controls.limits.seats import SharedSeats
from mantlet.dlp.masking import Masker
from mantlet.engine.caller_state import CallerStates
from mantlet.model import (
    Admission,
    Answer,
    Caller,
    Decision,
    Json,
    Progress,
    Refused,
    Request,
    Restored,
    Token,
)
from mantlet.store import CancelledLate, Change, Store, StoreError, Transaction
from mantlet.system.threads import off_loop_if, pause_after

log = logging.getLogger("mantlet")

_FREE_TEXT = frozenset({"name", "resources", "findings", "message", "detail"})
"""The fields that may quote an argument or a result."""
_INLINE_BYTES, _INLINE_RESOURCES = 64 * 1024, 128
"""The record of a larger call is digested and masked in a thread."""
_INCOMPLETE = "this record is incomplete. Mantlet's log says why."


class Unrecorded(Refused):
    """The store has not taken a record."""


class Recorder:
    """Each record is committed together with the change to its caller's state."""

    def __init__(
        self,
        audit: AuditLog,
        masker: Masker,
        store: Store,
        states: CallerStates,
        limits: LimitsStage,
    ) -> None:
        self._audit = audit
        self._masker = masker
        self._store = store
        self._states = states
        self._limits = limits
        self._seats = SharedSeats(store)

    async def admitted(
        self, call: Admission, together_with: Callable[[Transaction], None] | None
    ) -> None:
        """Open a call. `together_with` is committed with the record, or neither is."""
        decision, request = call.decision, call.request
        if request.kind == "listing":
            return
        for finding in decision.reported:
            message = self._masker.text(finding.message, _values(decision.restored))
            log.warning("report mode would refuse %s (%s): %s", request.id, finding.rule, message)
        if _is_large(decision):
            fields = await asyncio.to_thread(self._masked, decision, "allow")
        else:
            fields = self._masked(decision, "allow")
        if call.approval:
            fields["approval"] = call.approval
        quotas = self._limits.shared_quotas(request)

        def change(tx: Transaction) -> None:
            if quotas:
                self._seats.take_in(tx, request, quotas)
            self._audit.append_portable(tx, "decision", fields)
            self._states.decided_in(tx, decision, None)
            if together_with is not None:
                together_with(tx)

        try:
            await self._commit(change, "so nothing was forwarded", call.progress, opens=True)
        finally:
            if quotas and call.progress.is_open:
                self._seats.keep(request)

    async def refused(self, decision: Decision, refused: Refused) -> None:
        """Record a denial or a hold. It never raises: the call is refused either way."""
        request, outcome = decision.request, refused.outcome
        verb = "holding" if outcome == "hold" else "refused"
        log.info("%s %s (%s): %s", verb, request.id, refused.rule, refused)

        def change(tx: Transaction) -> None:
            self._audit.append_portable(tx, "decision", fields)
            self._states.decided_in(tx, decision, refused)

        try:
            masked = partial(self._masked, decision, outcome, _cause(refused) | _origin(decision))
            fields = await off_loop_if(_is_large(decision), masked)
            await self._commit(change)
        except Unrecorded:
            pass  # the caller is better served by the first refusal
        except Exception:
            known = {"method": request.method, "mode": decision.mode, "outcome": outcome}
            await self._bare("decision", request, known, refused)

    async def answered(self, call: Admission, answer: Answer) -> None:
        """Close a call with its answer."""
        fields = self._mask(_result(call, answer.status), call.request, call.progress.restored)
        if answer.labels:
            fields["labels"] = sorted(answer.labels)

        def change(tx: Transaction) -> None:
            self._audit.append_portable(tx, "result", fields)
            self._states.answered_in(tx, call, answer)
            if self._limits.shared_quotas(call.request):
                self._seats.give_back_in(tx, call.request)

        self._seats.let_lapse(call.request)
        consequence = "so the result is withheld, although the call has run"
        await self._commit(change, consequence, call.progress, opens=False)

    async def ended(
        self,
        call: Admission,
        status: Literal["failed", "cancelled", "refused"],
        cause: Exception | None,
    ) -> None:
        """Close a call that has no answer, if it is still open."""
        if not call.progress.is_open:
            return
        call.progress.is_open = False
        self._seats.let_lapse(call.request)
        try:
            fields = _result(call, status) | _cause(cause)
            if status == "refused":
                fields |= _origin(call.decision)
            self._mask(fields, call.request, call.progress.restored)
            await self._append("result", fields, ends=call.request)
        except Exception:
            known = {"status": status, "duration_us": _duration_us(call.request)}
            await self._bare("result", call.request, known, cause)

    async def noted(self, event: str, fields: Json) -> bool:
        """Record something that belongs to no call. Returns whether it is stored."""
        return await self._append(event, self._mask(fields, None, {}))

    async def _append(self, event: str, fields: Json, ends: Request | None = None) -> bool:
        def change(tx: Transaction) -> None:
            self._audit.append_in(tx, event, fields)
            if ends is not None and self._limits.shared_quotas(ends):
                self._seats.give_back_in(tx, ends)

        try:
            await self._commit(change)
        except Refused:  # there is nothing to withhold
            return False
        return True

    async def _bare(
        self, event: str, request: Request, fields: Json, cause: Exception | None
    ) -> None:
        """Masking or counting has failed, so this record has no free text, and counts nothing."""
        log.exception("the record of %s is incomplete", request.id)
        fields = _about(request) | fields
        if request.kind != "tool" or not request.definition:
            fields["tool" if "tool" in fields else "name"] = ""
        if isinstance(cause, Refused):
            fields |= {"rule": cause.rule, "message": _INCOMPLETE, "detail": ""}
        with contextlib.suppress(Exception):  # the call has been refused all the same
            await self._append(event, fields)

    def _masked(self, decision: Decision, outcome: str, more: Json | None = None) -> Json:
        fields = self._decision(decision, outcome)
        fields = self._mask(fields | more if more else fields, decision.request, decision.restored)
        if decision.resources:
            fields["resources"] = self._resources(decision)
        return fields

    def _resources(self, decision: Decision) -> object:
        """One look at all of their names mostly shows that none needs a mask."""
        names = [resource.name for resource in decision.resources]
        restored = _values(decision.restored)
        if self._masker.arguments(portable(names), restored) == names:
            return decision.resources
        return self._masker.data(decision.resources, restored)

    def _decision(self, decision: Decision, outcome: str) -> Json:
        request = decision.request
        fields, caller = _about(request), request.caller
        arguments = decision.sent.params.get("arguments")
        fields["method"] = request.method
        fields["mode"] = decision.mode
        fields["outcome"] = outcome
        fields["digest"] = self._audit.digest(arguments)
        pause_after(decision.size)
        if caller.token is not None:
            fields["caller"] |= _claims(caller, caller.token)
        if caller.source:
            fields["source"] = caller.source
        if caller.claims:
            fields["caller"]["claims"] = {
                name: portable(self._masker.arguments(list(one) if type(one) is tuple else one, []))
                for name, one in caller.claims
            }
        if caller.client_version:
            fields["client_version"] = caller.client_version
        if arguments:
            copy = self._masker.arguments(arguments, _values(decision.restored), decision.free_of)
            fields["arguments"] = portable(copy)
        if decision.policy_version:
            fields["policy"] = decision.policy_version
        if decision.caller_labels:
            fields["labels"] = sorted(decision.caller_labels)
        if decision.is_given_url:
            fields["given_url"] = True
        if decision.approvers and outcome != "deny":
            fields["approvers"] = list(decision.approvers)
        if decision.signals:
            fields["signals"] = sorted(decision.signals)
        if decision.reported:
            fields["findings"] = decision.reported
        if decision.policy_rules:
            fields["permits"] = decision.policy_rules
        return fields

    def _mask(self, fields: Json, request: Request | None, restored: Restored) -> Json:
        # A tool that its server does not list is a name that the model made up.
        free_text = _FREE_TEXT if request is None or request.definition else _FREE_TEXT | {"tool"}
        if not free_text.isdisjoint(fields):
            for key in free_text.intersection(fields):
                fields[key] = self._masker.data(fields[key], _values(restored))
        return fields

    async def _commit(
        self,
        change: Change,
        consequence: str = "",
        progress: Progress | None = None,
        *,
        opens: bool = False,
    ) -> None:
        cancelled = None
        try:
            await self._store.record(change, in_a_crowd=self._limits.under_way > 1)
        except CancelledLate as late:
            cancelled = asyncio.CancelledError(*late.args)  # `asyncio.timeout` takes no subclass
        except StoreError as error:
            log.error("the audit log cannot be written: %s", error)
            raise Unrecorded(
                "policy.audit_unavailable",
                f"the audit log cannot be written, {consequence}. The operator must check "
                "Mantlet's state.",
            ) from None
        if progress is not None:
            progress.is_open = opens
        if cancelled is not None:
            raise cancelled


def _is_large(decision: Decision) -> bool:
    return decision.size > _INLINE_BYTES or len(decision.resources) > _INLINE_RESOURCES


def _values(restored: Restored) -> list[tuple[str, str]]:
    return [(value, kind) for value, (kind, _) in restored.items()] if restored else []


def _about(request: Request) -> Json:
    fields: Json = {
        "id": request.id,
        "caller": {"subject": request.caller.subject, "client": request.caller.client},
        **owner_fields(request.caller.id),
        "server": request.server,
        "tool" if request.kind == "tool" else "name": request.name[:NAME_LENGTH],
    }
    if request.conversation:
        fields["conversation"] = name_of(request.conversation)
    elif request.candidates:
        fields["conversations"] = [name for name in request.candidates if name]
    return fields


def _claims(caller: Caller, token: Token) -> Json:
    """What the caller's token said, as far as it decided anything or names the agent."""
    agent = {"client_id": token.client_id, "act": token.act}
    claims = {"teams": sorted(caller.teams), "scopes": sorted(caller.scopes), **agent}
    return {key: value for key, value in claims.items() if value}


def _duration_us(request: Request) -> int:
    return (time.monotonic_ns() - request.started_ns) // 1000


def _result(call: Admission, status: str) -> Json:
    fields, progress = _about(call.request), call.progress
    fields["status"] = status
    fields["duration_us"] = _duration_us(call.request)
    if progress.notes:
        fields["notes"] = portable(progress.notes)
    if progress.resources:
        fields["resources"] = progress.resources
    if progress.findings:
        fields["findings"] = progress.findings
    return fields


def _origin(decision: Decision) -> Json:
    known = {key: value for key, value in decision.origin.items() if value is not None}
    return {"origin": portable(known)} if known else {}


def _cause(error: Exception | None) -> Json:
    if isinstance(error, Refused):
        return {"rule": error.rule, "message": error.message, "detail": error.detail}
    return {} if error is None else {"message": str(error)}
