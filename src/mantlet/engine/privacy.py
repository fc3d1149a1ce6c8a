"""Keeps private values out of what the client receives, and secrets out of what leaves."""

import asyncio
import re
from collections.abc import Callable
from typing import TypeVar

from mantlet.dlp import tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.recent import Recent, spellings
from mantlet.dlp.redaction import Redaction
from mantlet.dlp.schemas import loosened
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import Vault
from mantlet.dlp.walk import has_few_values
from mantlet.engine.judge import Judge
from mantlet.engine.restoring import restore
from mantlet.model import Call, Json, Refused, objects_at
from mantlet.protocol import strict

T = TypeVar("T")

_INLINE_BYTES = 32 * 1024
_FEW_VALUES = 256
"""A large message with no more is mostly long texts, which are quickest read as they are."""
_QUOTED_BYTES, _QUOTED_LENGTH = 4096, 6
"""A value also counts as the caller's own if short arguments hold it anywhere. Long ones could
hold every possible number."""


class Privacy:
    def __init__(self, judge: Judge, detector: Detector, vault: Vault, recent: Recent) -> None:
        self._recent = recent
        self._judge = judge
        self._detector = detector
        self._vault = vault

    def hide(self, credential: str) -> None:
        """Mantlet has come to hold a credential, which a server might echo."""
        self._detector.learn(credential)

    async def inward(self, call: Call, sent: Json) -> Json:
        """What the client has sent, with real values for its tokens."""
        kinds, data = self._judge.servers[call.server].private_kinds, strict.dumps(sent)
        if self._is_clear(data, kinds):
            if sent is call.sent:
                call.free_of = kinds  # only this look proves it: a scan passes over small numbers
            return sent
        found = await self._values_in(sent, data, kinds)
        # What the caller sends, it knows already. A token in its place would confirm a guess.
        if supplied := {
            tokens.fingerprint(it.text) for it in found if it.kind != tokens.LOOK_ALIKE
        }:
            call.supplied |= supplied
            await self._vault.note_supplied(call.caller.id, supplied)
        if all(it.kind != tokens.LOOK_ALIKE for it in found):
            return sent
        restored = await restore(self._judge, self._vault, call, sent)
        for text, (kind, _) in call.restored.items():
            if (
                kind != tokens.LOOK_ALIKE
                and len(text) >= _QUOTED_LENGTH
                and not self._is_plain_to_see(text, kind)
            ):
                self._recent.add(call.caller.id, text, kind)
        if (
            sent is call.sent
            and type(uri := restored.get("uri")) is str
            and call.name == sent.get("uri")
        ):
            call.name = uri  # what the policy is to judge
        return restored

    async def check_no_secret_leaves(self, call: Call) -> None:
        if "secret" not in self._judge.servers[call.server].private_kinds:
            return
        leaving = {"arguments": call.arguments}
        found = await self._values_in(leaving, strict.dumps(leaving), frozenset({"secret"}))
        kinds = {it.kind for it in found} | {kind for kind, _ in call.restored.values()}
        if "secret" in kinds:
            self._judge.heed(call, _refuse_secret)

    def conceal(self, call: Call, refused: Refused) -> Refused:
        """A refusal may quote what it refuses, which by then holds the real values."""
        for value, (_, token) in call.restored.items():
            pattern = re.compile(re.escape(value), re.IGNORECASE)  # a parser may have folded it
            refused.message = pattern.sub(token, refused.message)
        return refused

    def _is_plain_to_see(self, text: str, kind: str) -> bool:
        found = self._detector.find(text, frozenset({kind}))
        return [(it.start, it.end) for it in found] == [(0, len(text))]

    def _is_clear(self, data: bytes, kinds: frozenset[str]) -> bool:
        """Most messages are short and hold nothing, which one look shows."""
        return len(data) <= _INLINE_BYTES and not self._detector.may_hold(data, kinds)

    async def _values_in(self, message: Json, data: bytes, kinds: frozenset[str]) -> set[Value]:
        redaction = await self._scan(message, data, kinds, {})
        return redaction.values if redaction else set()

    async def outward(self, call: Call, message: Json, data: bytes) -> Json:
        """`data` is `message`, serialized. If nothing is replaced, `message` itself returns."""
        server = self._judge.servers[call.server]
        if call.method == "tools/list" and "tools" in message:
            return self._with_loose_schemas(message, server.private_kinds)
        tool = call.origin or call
        known = self._recent.of(call.caller.id)
        for text, (kind, _) in tool.restored.items():
            known |= dict.fromkeys([text] if kind == tokens.LOOK_ALIKE else spellings(text), kind)
        if not known and self._is_clear(data, server.private_kinds):
            return message
        redaction = await self._scan(message, data, server.private_kinds, known)
        if redaction is None or not redaction.values:
            return message

        stand_ins: dict[Value, str] = {}
        wanted = []
        is_callers_own = _own_values(tool)
        for value in redaction.values:
            action = server.actions.get(value.kind, "tokenize")  # a known value may be "allow"
            if value.text in tool.restored and not value.bare:
                stand_ins[value] = tool.restored[value.text][1]
            elif value.text not in tool.restored and is_callers_own(value):
                continue
            elif action == "block":
                raise Refused(
                    "dlp.blocked",
                    f"the answer was withheld, because it holds private data ({value.kind}). Ask "
                    "for less, leaving that out.",
                )
            elif action == "mask":
                stand_ins[value] = tokens.mask(value.kind)
            else:
                wanted.append(value)
        if wanted:
            source = strict.canonical([tool.method, tool.name, tool.sent.get("arguments")])
            stand_ins |= await self._vault.tokenize(call.caller.id, call.server, source, wanted)
        if stand_ins:
            call.notes["redacted"] = call.notes.get("redacted", 0) + len(stand_ins)
        typed = "outputSchema" in (tool.definition or {})
        return await _off_loop_if(
            len(data) > _INLINE_BYTES, lambda: redaction.replaced(stand_ins, typed=typed)
        )

    async def _scan(
        self, message: Json, data: bytes, kinds: frozenset[str], known: dict[str, str]
    ) -> Redaction | None:
        is_large = len(data) > _INLINE_BYTES

        def scan() -> Redaction | None:
            worth_a_look = is_large and not known and not has_few_values(message, _FEW_VALUES)
            if worth_a_look and not self._detector.may_hold(data, kinds):
                return None
            return Redaction(message, self._detector, kinds, known)

        return await _off_loop_if(is_large or self._detector.is_slow(kinds), scan)

    def _with_loose_schemas(self, page: Json, kinds: frozenset[str]) -> Json:
        if not kinds:  # nothing of this server's is private, so its schemas stay as they are
            return page
        tools = [
            {**tool, "outputSchema": loosened(tool["outputSchema"], self._detector, kinds)}
            if "outputSchema" in tool
            else tool
            for tool in objects_at(page, "tools")
        ]
        return {**page, "tools": tools}


def _refuse_secret(call: Call) -> None:
    raise Refused(
        "dlp.secret_outward",
        "its arguments hold a secret, and this tool sends data outside. Leave the secret out.",
    )


def _own_values(call: Call) -> Callable[[Value], bool]:
    sent = strict.dumps(call.sent)
    quoted = sent.decode() if len(sent) <= _QUOTED_BYTES else ""

    def is_own(value: Value) -> bool:
        if value.kind == tokens.LOOK_ALIKE:
            return False
        if len(value.text) >= _QUOTED_LENGTH and value.text in quoted:
            return True
        return bool(call.supplied) and tokens.fingerprint(value.text) in call.supplied

    return is_own


async def _off_loop_if(slow: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if slow else work()
