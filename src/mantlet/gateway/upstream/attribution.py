"""Whose call does a server's message belong to?

Over stdio, a log message or a server's request does not name the call that caused it. On a
connection that several clients share we therefore deliver one only when a single client can be
meant, and otherwise to nobody.
"""

import asyncio
import time
from collections.abc import Collection

from mantlet.gateway.client import McpClient
from mantlet.gateway.upstream.pending_request import PendingRequest
from mantlet.protocol import revisions

_ABANDONED_SECONDS = 30
"""How long a server is assumed to go on working after we have cancelled a call."""
_PATIENCE_SECONDS = 5


class Attribution:
    """Finds the one waiting request that a message can belong to."""

    def __init__(self, waiting: Collection[PendingRequest], *, private: bool) -> None:
        self._waiting = waiting
        self._private = private
        self._subject: str | None = None
        self._several_subjects = False
        self._abandoned: dict[str, float] = {}

    def started(self, client: McpClient) -> None:
        # Without tokens every caller is one OS user, whatever its client is called.
        subject = client.caller.id if client.caller.token else client.caller.subject
        self._subject = self._subject or subject
        self._several_subjects |= subject != self._subject

    def abandoned(self, client: McpClient) -> None:
        now = time.monotonic()
        self._abandoned = {key: end for key, end in self._abandoned.items() if end > now}
        self._abandoned[client.caller.id] = now + _ABANDONED_SECONDS

    def of_notification(self, *, stateless: bool) -> PendingRequest | None:
        # A handshake server may log about a call after answering it, when the only call that is
        # running is somebody else's. A stateless server may not.
        if self._several_subjects and not stateless:
            return None
        candidates = self.candidates()
        if stateless:
            candidates = [t for t in candidates if t.client and t.client.log_level]
        return self._sole(candidates)

    async def of_request(self, candidates: list[PendingRequest]) -> PendingRequest | None:
        """The call that asks is stuck until it has its answer, so the others drop out by ending."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while candidates and time.monotonic() < deadline:
            if any(not t.answered and t not in self._waiting for t in candidates):
                return None  # one was cut short, and may have been the one that asked
            candidates = [pending for pending in candidates if not pending.answered]
            if pending := self._sole(candidates):
                return pending
            await asyncio.sleep(0.01)
        return None

    def candidates(self) -> list[PendingRequest]:
        return [pending for pending in self._waiting if pending.client is not None]

    def _sole(self, candidates: list[PendingRequest]) -> PendingRequest | None:
        if not candidates:
            return None
        if not self._private:
            # Each stateless request is a client of its own: two copies of one program look alike.
            clients = [pending.client for pending in candidates if pending.client]
            now = time.monotonic()
            recent = {caller for caller, end in self._abandoned.items() if end > now}
            if len(set(clients)) > 1 or recent - {clients[0].caller.id}:
                return None
        # Any call of the one client will do. Prefer the newest that can carry a question.
        return max(candidates, key=_can_carry_question)


def _can_carry_question(pending: PendingRequest) -> tuple[bool, int]:
    return pending.call is not None and pending.call.request.method in revisions.MAY_ASK, pending.id
