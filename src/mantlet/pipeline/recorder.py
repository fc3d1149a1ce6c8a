"""Writes a call's audit records. What cannot be recorded does not pass."""

import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Literal

from mantlet.audit import AuditLog
from mantlet.model import Answer, Call, Caller, Held, Json, Refused
from mantlet.pipeline.judge import Judge
from mantlet.pipeline.masking import Masker
from mantlet.pipeline.refusal import outcome_of
from mantlet.pipeline.standing import Standings
from mantlet.store import Store, StoreError, Transaction
from mantlet.wire import revisions

log = logging.getLogger("mantlet")

Status = Literal["ok", "error", "input_required", "failed", "cancelled", "refused"]

_FREE_TEXT = frozenset({"name", "resources", "findings", "message", "detail"})
"""The fields that may quote an argument or a result."""
_NAME_LENGTH = 2048


class Recorder:
    def __init__(
        self, audit: AuditLog, judge: Judge, masker: Masker, store: Store, standings: Standings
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
        fields = {**self._decision(call), "outcome": "allow"}
        if call.approval:
            fields["approval"] = call.approval

        def also(tx: Transaction) -> None:
            self._standings.decided_in(tx, call, None)
            if together_with is not None:
                together_with(tx)

        await self._append("decision", fields, "so nothing was forwarded", call, also)
        call.recorded = len(call.resources), len(call.findings)

    async def refused(self, call: Call, refused: Refused) -> None:
        log.info(
            "%s %s (%s): %s",
            "holding" if isinstance(refused, Held) else "refused",
            call.id,
            refused.rule,
            refused,
        )
        fields = {**self._decision(call), "outcome": outcome_of(refused), **_cause(refused)}
        with contextlib.suppress(Refused):  # the caller is better served by the first refusal
            count = partial(self._standings.decided_in, call=call, refused=refused)
            await self._append("decision", fields, "", call, count)

    async def answered(self, call: Call, answer: Answer) -> None:
        if call.method in revisions.ROUTINE:
            return
        status: Status = "ok"
        if answer.is_error:
            status = "error"
        elif answer.message.get("resultType") == "input_required":
            status = "input_required"
        await self._append(
            "result",
            {
                **_result(call, status),
                **({"labels": sorted(answer.labels)} if answer.labels else {}),
            },
            "so the result is withheld, although the call has run",
            call,
            partial(self._standings.answered_in, call=call, answer=answer),
        )

    async def ended(self, call: Call, status: Status, cause: Exception | None) -> None:
        if call.method not in revisions.ROUTINE:
            with contextlib.suppress(Refused):  # there is nothing left to withhold
                await self._append("result", {**_result(call, status), **_cause(cause)}, "", call)

    async def noted(self, event: str, fields: Json) -> None:
        with contextlib.suppress(Refused):
            await self._append(event, fields, "")

    def _decision(self, call: Call) -> Json:
        fields = _about(call)
        fields["caller"] |= _standing(call.caller)
        if call.caller.client_version:
            fields["client_version"] = call.caller.client_version
        fields["method"] = call.method
        fields["mode"] = self._judge.mode(call)
        arguments = (call.sent or call.params).get("arguments")
        fields["digest"] = self._audit.digest(arguments)
        if arguments:
            fields["arguments"] = self._masker.arguments(arguments, _restored(call))
        if self._judge.policy is not None:
            fields["policy"] = call.policy or self._judge.policy.version
        for key in ("labels", "signals"):
            if names := getattr(call, key):
                fields[key] = sorted(names)
        for key in ("resources", "findings", "permits"):
            if values := getattr(call, key):
                fields[key] = values
        return fields

    async def _append(
        self,
        event: str,
        fields: Json,
        consequence: str,
        call: Call | None = None,
        together_with: Callable[[Transaction], None] | None = None,
    ) -> None:
        unlisted = {"tool"} if call and call.definition is None else set()  # the model made it up
        for key in fields.keys() & (_FREE_TEXT | unlisted):
            fields[key] = self._masker.data(fields[key], _restored(call) if call else ())

        def write(tx: Transaction) -> None:
            self._audit.append_in(tx, event, fields)
            if together_with is not None:
                together_with(tx)

        try:
            await self._store.write(write)
        except StoreError as error:
            log.error("the audit log cannot be written: %s", error)
            raise Refused(
                "policy.audit_unavailable",
                f"the audit log cannot be written, {consequence}. The operator must check "
                "Mantlet's state.",
            ) from None


def _restored(call: Call) -> list[tuple[str, str]]:
    return [(value, kind) for value, (kind, _) in call.restored.items()]


def _about(call: Call) -> Json:
    return {
        "id": call.id,
        "caller": {"subject": call.caller.subject, "client": call.caller.client},
        "server": call.server,
        "tool" if call.method == "tools/call" else "name": call.name[:_NAME_LENGTH],
    }


def _standing(caller: Caller) -> Json:
    """What the caller's token said, as far as it decided anything or names the agent."""
    if caller.token is None:
        return {}
    agent = {"client_id": caller.token.client_id, "act": caller.token.act}
    claims = {"teams": sorted(caller.teams), "scopes": sorted(caller.scopes), **agent}
    return {key: value for key, value in claims.items() if value}


def _result(call: Call, status: Status) -> Json:
    duration = (time.monotonic_ns() - call.started_ns) // 1000
    fields = {**_about(call), "status": status, "duration_us": duration}
    if call.notes:
        fields["notes"] = call.notes
    for key, known in zip(("resources", "findings"), call.recorded, strict=True):
        if since := getattr(call, key)[known:]:
            fields[key] = since
    return fields


def _cause(error: Exception | None) -> Json:
    if isinstance(error, Refused):
        return {"rule": error.rule, "message": error.message, "detail": error.detail}
    return {} if error is None else {"message": str(error)}
