"""Writes a call's audit records. What cannot be recorded does not pass."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Literal

from mantlet.audit.log import AuditLog, portable
from mantlet.audit.record import NAME_LENGTH
from mantlet.engine.caller_state import CallerStates
from mantlet.engine.judge import Judge
from mantlet.engine.masking import Masker
from mantlet.engine.refusal import outcome_of
from mantlet.model import Answer, Call, Caller, Held, Json, Outcome, Refused, Token
from mantlet.protocol import revisions
from mantlet.store import CancelledLate, Change, Store, StoreError, Transaction

log = logging.getLogger("mantlet")

Status = Literal["ok", "error", "input_required", "failed", "cancelled", "refused"]

_FREE_TEXT = frozenset({"name", "resources", "findings", "message", "detail"})
"""The fields that may quote an argument or a result."""
_INCOMPLETE = "this record is incomplete. Mantlet's log says why."


class Unrecorded(Refused):
    """The store has not taken a record."""


class Recorder:
    def __init__(
        self, audit: AuditLog, judge: Judge, masker: Masker, store: Store, standings: CallerStates
    ) -> None:
        self._standings = standings
        self._masker = masker
        self._store = store
        self._audit = audit
        self._judge = judge

    async def allowed(
        self, call: Call, together_with: Callable[[Transaction], None] | None
    ) -> None:
        """`together_with` is committed with the record, or neither is."""
        if call.method in revisions.ROUTINE:
            return
        for finding in call.findings:
            log.warning(
                "report mode would refuse %s (%s): %s",
                call.id,
                finding.rule,
                self._masker.text(finding.message, _restored(call)),
            )
        fields = self._decision(call, "allow")
        if call.approval:
            fields["approval"] = call.approval
        self._mask(fields, call)

        def change(tx: Transaction) -> None:
            self._audit.append_portable(tx, "decision", fields)
            self._standings.decided_in(tx, call, None)
            if together_with is not None:
                together_with(tx)

        await self._commit(change, "so nothing was forwarded", opens=call)

    async def refused(self, call: Call, refused: Refused) -> None:
        verb = "holding" if isinstance(refused, Held) else "refused"
        log.info("%s %s (%s): %s", verb, call.id, refused.rule, refused)
        outcome = outcome_of(refused)

        def change(tx: Transaction) -> None:
            self._audit.append_portable(tx, "decision", fields)
            self._standings.decided_in(tx, call, refused)

        try:
            fields = self._mask(self._decision(call, outcome) | _cause(refused), call)
            await self._commit(change)
        except Unrecorded:
            pass  # the caller is better served by the first refusal
        except Exception:
            known = {"method": call.method, "mode": self._judge.mode(call), "outcome": outcome}
            await self._bare("decision", call, known, refused)

    async def answered(self, call: Call, answer: Answer) -> None:
        if call.method in revisions.ROUTINE:
            return
        status: Status = "ok"
        if answer.is_error:
            status = "error"
        elif answer.message.get("resultType") == "input_required":
            status = "input_required"
        fields = self._mask(_result(call, status), call)
        if answer.labels:
            fields["labels"] = sorted(answer.labels)

        def change(tx: Transaction) -> None:
            self._audit.append_portable(tx, "result", fields)
            self._standings.answered_in(tx, call, answer)

        await self._commit(
            change, "so the result is withheld, although the call has run", closes=call
        )

    async def ended(self, call: Call, status: Status, cause: Exception | None) -> None:
        if not call.is_open:
            return
        call.is_open = False
        try:
            await self.noted("result", _result(call, status) | _cause(cause), call)
        except Exception:
            known = {"status": status, "duration_us": _duration_us(call)}
            await self._bare("result", call, known, cause)

    async def noted(self, event: str, fields: Json, call: Call | None = None) -> None:
        self._mask(fields, call)
        with contextlib.suppress(Refused):  # there is nothing to withhold
            await self._commit(lambda tx: self._audit.append_in(tx, event, fields))

    async def _bare(self, event: str, call: Call, fields: Json, cause: Exception | None) -> None:
        """Masking or counting has failed, so this record has no free text, and counts nothing."""
        log.exception("the record of %s is incomplete", call.id)
        fields = _about(call) | fields
        if call.method != "tools/call" or not call.definition:
            fields["tool" if "tool" in fields else "name"] = ""
        if isinstance(cause, Refused):
            fields |= {"rule": cause.rule, "message": _INCOMPLETE, "detail": ""}
        with contextlib.suppress(Exception):  # the call has been refused all the same
            await self._commit(lambda tx: self._audit.append_in(tx, event, fields))

    def _decision(self, call: Call, outcome: Outcome) -> Json:
        fields, caller, policy = _about(call), call.caller, self._judge.policy
        arguments = (call.sent or call.params).get("arguments")
        fields["method"] = call.method
        fields["mode"] = self._judge.mode(call)
        fields["outcome"] = outcome
        fields["digest"] = self._audit.digest(arguments)
        if caller.token is not None:
            fields["caller"] |= _claims(caller, caller.token)
        if caller.client_version:
            fields["client_version"] = caller.client_version
        if arguments:
            copy = self._masker.arguments(arguments, _restored(call), call.free_of)
            fields["arguments"] = portable(copy)
        if policy is not None:
            fields["policy"] = call.policy or policy.version
        if call.labels:
            fields["labels"] = sorted(call.labels)
        if call.signals:
            fields["signals"] = sorted(call.signals)
        if call.resources:
            fields["resources"] = call.resources
        if call.findings:
            fields["findings"] = call.findings
        if call.permits:
            fields["permits"] = call.permits
        return fields

    def _mask(self, fields: Json, call: Call | None) -> Json:
        # A tool that its server does not list is a name that the model made up.
        free_text = _FREE_TEXT if call is None or call.definition else _FREE_TEXT | {"tool"}
        if not free_text.isdisjoint(fields):
            for key in free_text.intersection(fields):
                fields[key] = self._masker.data(fields[key], _restored(call) if call else ())
        return fields

    async def _commit(
        self,
        change: Change,
        consequence: str = "",
        opens: Call | None = None,
        closes: Call | None = None,
    ) -> None:
        cancelled = None
        try:
            await self._store.record(change, in_a_crowd=self._standings.limiter.under_way > 1)
        except CancelledLate as late:
            cancelled = asyncio.CancelledError(*late.args)  # `asyncio.timeout` takes no subclass
        except StoreError as error:
            log.error("the audit log cannot be written: %s", error)
            raise Unrecorded(
                "policy.audit_unavailable",
                f"the audit log cannot be written, {consequence}. The operator must check "
                "Mantlet's state.",
            ) from None
        if opens is not None:
            opens.is_open, opens.recorded = True, (len(opens.resources), len(opens.findings))
        elif closes is not None:
            closes.is_open = False
        if cancelled is not None:
            raise cancelled


def _restored(call: Call) -> list[tuple[str, str]]:
    return [(value, kind) for value, (kind, _) in call.restored.items()] if call.restored else []


def _about(call: Call) -> Json:
    return {
        "id": call.id,
        "caller": {"subject": call.caller.subject, "client": call.caller.client},
        "server": call.server,
        "tool" if call.method == "tools/call" else "name": call.name[:NAME_LENGTH],
    }


def _claims(caller: Caller, token: Token) -> Json:
    """What the caller's token said, as far as it decided anything or names the agent."""
    agent = {"client_id": token.client_id, "act": token.act}
    claims = {"teams": sorted(caller.teams), "scopes": sorted(caller.scopes), **agent}
    return {key: value for key, value in claims.items() if value}


def _duration_us(call: Call) -> int:
    return (time.monotonic_ns() - call.started_ns) // 1000


def _result(call: Call, status: Status) -> Json:
    fields, (resources, findings) = _about(call), call.recorded
    fields["status"] = status
    fields["duration_us"] = _duration_us(call)
    if call.notes:
        fields["notes"] = portable(call.notes)
    if len(call.resources) > resources:
        fields["resources"] = call.resources[resources:]
    if len(call.findings) > findings:
        fields["findings"] = call.findings[findings:]
    return fields


def _cause(error: Exception | None) -> Json:
    if isinstance(error, Refused):
        return {"rule": error.rule, "message": error.message, "detail": error.detail}
    return {} if error is None else {"message": str(error)}
