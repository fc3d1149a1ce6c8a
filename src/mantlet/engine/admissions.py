"""Keeps admissions in the store, so that another process can release their results.

A kept admission is encrypted, bound to its caller, and forgotten after a day without use.
"""

import time
from decimal import Decimal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mantlet.model import (
    Admission,
    Caller,
    Decision,
    Finding,
    Json,
    Kind,
    Mode,
    Progress,
    Refused,
    Request,
    Resource,
)
from mantlet.protocol import strict
from mantlet.store import Store, StoreError, Transaction
from mantlet.store.sealing import seal, unseal

_IDLE_SECONDS = 24 * 3600
_RENEW_SECONDS = 3600
"""Finding one puts off its expiry at most this often, so that most polls write nothing here."""
_FORMAT = "1"
_MINE = "FROM tasks WHERE id = ? AND caller = ? AND expires > ?"


def admission_of(decision: Decision, approval: str = "") -> Admission:
    """An admission that is not open yet: only the record of its decision opens it."""
    # That one of several candidates has a label does not mean that each has it.
    labels = frozenset() if decision.request.candidates else decision.caller_labels
    progress = Progress(decision.supplied, decision.restored, labels)
    return Admission(decision.request, decision, approval, progress)


def without_arguments(admission: Admission) -> Admission:
    """All that the results of a task need, without what may be large."""
    request = replace(admission.request, params={})
    decision = replace(admission.decision, sent=request, request=request, resources=())
    return replace(admission, request=request, decision=decision)


class _Kept(Struct, frozen=True, rename={"tool_labels": "carries"}):
    """What the checks on a result need to know of its call. This is a stored format."""

    id: str
    tool: str
    definition: Json | None
    tool_labels: frozenset[str]
    supplied: frozenset[str]
    restored: dict[str, tuple[str, str]]
    call: "_Call | None" = None
    """Only for a call that is handed over while it is open."""
    conversation: str = ""
    candidates: tuple[str, ...] = ()
    exposed: Json | None = {}


class _Call(Struct, frozen=True):
    server: str
    kind: Kind
    method: str
    params: Json
    mode: Mode
    caller_labels: frozenset[str]
    signals: frozenset[str]
    started: float
    plain_get: str = ""
    is_agent_tool: bool = False
    programs: tuple[Resource, ...] = ()
    approval: str = ""
    resources: list[Resource] = []
    findings: list[Finding] = []
    notes: Json = {}


_decode = msgspec.json.Decoder(_Kept, float_hook=Decimal).decode


class Admissions:
    """`may_keep_values` is false where the operator wants no private values in the state."""

    def __init__(self, store: Store, *, may_keep_values: bool) -> None:
        self._store = store
        self._may_keep_values = may_keep_values
        self._secret: bytes | None = None

    async def hand_over(self, admission: Admission) -> None:
        """Leave an open call to whoever will `take_over` its id. It can no longer end here."""
        decision, progress = admission.decision, admission.progress
        if not progress.is_open:
            raise RuntimeError("this admission has had its result")
        if progress.restored and not self._may_keep_values:
            raise RuntimeError("this call holds private values, which may not be stored")
        sent = decision.sent
        started = time.time() - (time.monotonic_ns() - sent.started_ns) / 1e9
        params = sent.params if self._may_keep_values else {}
        call = _Call(
            server=sent.server,
            kind=sent.kind,
            method=sent.method,
            params=params,
            mode=decision.mode,
            caller_labels=progress.caller_labels,
            signals=decision.signals,
            started=started,
            plain_get=sent.plain_get if params else "",
            is_agent_tool=sent.is_agent_tool,
            programs=tuple(touched for touched in decision.resources if touched.action == "run"),
            approval=admission.approval,
            resources=progress.resources,
            findings=progress.findings,
            notes=progress.notes,
        )
        progress.is_open = False  # first, so that it cannot end twice
        try:
            await self._put(admission.request.id, admission, call)
        except StoreError:
            progress.is_open = True
            raise

    async def take_over(self, call_id: str, caller: Caller) -> Admission | None:
        """The open admission that was handed over under this id. Only one process gets it."""
        mine = call_id, caller.id, int(time.time())
        rows = await self._store.write(
            lambda tx: tx.execute(f"DELETE {_MINE} RETURNING sealed", mine)
        )
        return await self._opened(call_id, caller, "", rows[0][0]) if rows else None

    async def keep(self, key: str, admission: Admission) -> None:
        """Note whose task has this key. A key that is used again is lost to its old owner."""
        await self._put(key, admission, None)

    async def find(self, key: str, caller: Caller, server: str) -> tuple[bool, Admission | None]:
        """Whether the task is this caller's, and the call that started it if that could be kept."""
        now = int(time.time())
        rows = await self._store.look_up(f"SELECT expires, sealed {_MINE}", (key, caller.id, now))
        if not rows:
            return False, None
        expires, sealed = rows[0]
        if expires < now + _IDLE_SECONDS - _RENEW_SECONDS:
            renew = "UPDATE tasks SET expires = ? WHERE id = ?"
            await self._store.write(lambda tx: tx.execute(renew, (now + _IDLE_SECONDS, key)))
        return True, await self._opened(key, caller, server, sealed)

    async def _put(self, key: str, admission: Admission, call: _Call | None) -> None:
        request, progress = admission.request, admission.progress
        now, sealed = int(time.time()), None
        if self._may_keep_values or not progress.restored:
            # Without these, the caller's own values may come back as tokens, which is safe.
            supplied = progress.supplied if self._may_keep_values else frozenset()
            about = request.id, request.name, request.definition, admission.decision.tool_labels
            whose = request.conversation, request.candidates
            exposed = admission.decision.exposed
            exposed = (
                None
                if exposed is None or (exposed and not self._may_keep_values)
                else dict(exposed)
            )
            kept = _Kept(*about, supplied, dict(progress.restored), call, *whose, exposed)
            plain = strict.dumps(kept)
            binding = strict.dumps([key, request.caller.id])
            sealed = f"{_FORMAT}.{seal(await self._key(), plain, binding)}"

        def write(tx: Transaction) -> None:
            tx.execute("DELETE FROM tasks WHERE expires <= ?", (now,))
            tx.execute(
                "INSERT INTO tasks (id, caller, expires, sealed) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET caller = excluded.caller, "
                "expires = excluded.expires, sealed = excluded.sealed",
                (key, request.caller.id, now + _IDLE_SECONDS, sealed),
            )

        await self._store.write(write)

    async def _opened(
        self, key: str, caller: Caller, server: str, sealed: str | None
    ) -> Admission | None:
        if sealed is None:
            return None
        version, _, text = sealed.partition(".")
        if version != _FORMAT:
            raise Refused(
                "policy.state_unavailable",
                "a newer Mantlet started this task. The operator must upgrade every replica.",
            )
        kept = _decode(unseal(await self._key(), text, strict.dumps([key, caller.id])))
        return _admission(kept, caller, server)

    async def _key(self) -> bytes:
        self._secret = self._secret or await self._store.secret("relay.tasks")
        return self._secret


def _admission(kept: _Kept, caller: Caller, server: str) -> Admission:
    call = kept.call or _Call(
        server, "tool", "", {}, "enforce", frozenset(), frozenset(), time.time()
    )
    started_ns = time.monotonic_ns() - int((time.time() - call.started) * 1e9)
    about = call.kind, kept.tool, call.params, kept.definition, call.method
    request = Request(
        caller,
        call.server,
        *about,
        id=kept.id,
        started_ns=started_ns,
        conversation=kept.conversation,
        candidates=kept.candidates,
        plain_get=call.plain_get,
        is_agent_tool=call.is_agent_tool,
    )
    admission = admission_of(
        Decision(
            request,
            request,
            call.mode,
            outcome="allow",
            caller_labels=call.caller_labels,
            signals=call.signals,
            tool_labels=kept.tool_labels,
            exposed=kept.exposed,
            resources=call.programs,
            supplied=kept.supplied,
            restored=kept.restored,
        ),
        call.approval,
    )
    progress = admission.progress
    progress.resources, progress.findings, progress.notes = (
        call.resources,
        call.findings,
        call.notes,
    )
    progress.is_open = kept.call is not None
    return admission
