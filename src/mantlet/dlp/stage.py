"""Keeps private values out of what the caller receives, and secrets out of what leaves."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from mantlet.dlp import tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.notice import about_zeros, with_notice
from mantlet.dlp.recent import KEPT, RecentValues, spellings
from mantlet.dlp.redaction import Redaction
from mantlet.dlp.restore import Places, restore_tokens
from mantlet.dlp.schemas import loosened
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import Vault
from mantlet.dlp.walk import has_few_values
from mantlet.model import (
    Admission,
    Caller,
    Decision,
    Finding,
    Json,
    Refused,
    Request,
    Restored,
    Result,
    object_at,
    objects_at,
)
from mantlet.protocol import strict
from mantlet.system.threads import empty_in_steps, off_loop_if

T = TypeVar("T")

_INLINE_BYTES = 32 * 1024
_FEW_VALUES = 256
"""A large message with no more is mostly long texts, which are quickest read as they are."""
_QUOTED_BYTES, _QUOTED_LENGTH = 4096, 6
"""A value also counts as the caller's own if short arguments hold it anywhere. Long ones could
hold every possible number."""
_FEW_FOUND = 256
_NONE: frozenset[str] = frozenset()
_VAULT_FULL = Finding(
    "dlp.vault_full",
    "The vault of private values is full for this caller, so some values in this result are "
    "masked for good. A placeholder that ends in _MASKED cannot be used in a call. If one is "
    "needed, ask for just that value, or try again once earlier values have expired.",
)
_NAMED_BY_URI = ("resource", "subscription", "resource_completion")


class DlpRules(NamedTuple):
    """What is done with each kind of private value that one server gives."""

    actions: Mapping[str, str]
    kinds: frozenset[str]
    """Those whose action is not "allow"."""


class DlpStage:
    """On the way in, `scan` and `restore`. On the way out, `tokenize`."""

    def __init__(self, detector: Detector, vault: Vault, recent: RecentValues) -> None:
        self._recent = recent
        self._detector = detector
        self._vault = vault

    async def scan(
        self, sent: Json, rules: DlpRules
    ) -> tuple[frozenset[str], frozenset[str], bool, int]:
        """Its values' fingerprints, the kinds that it lacks, if it has tokens, and its size."""
        data = strict.dumps(sent)
        if self._is_clear(data, rules.kinds):
            return _NONE, rules.kinds, False, len(data)  # only this proves it: a scan skips numbers
        own, has_tokens = await self._summary(sent, data, rules.kinds, _supplied)
        return own, _NONE, has_tokens, len(data)

    async def restore(
        self, found: Decision, places: Places
    ) -> tuple[Request, Restored, tuple[Finding, ...]]:
        """The request with real values for its tokens, those values, and any reason to hold it."""
        request = found.request
        params, values, holds = await restore_tokens(self._vault, found, request.params, places)
        name = request.name
        if request.kind in _NAMED_BY_URI:  # the policy is to judge the real one
            about = object_at(params, "ref") if request.kind == "resource_completion" else params
            name = str(about["uri"])
        return replace(request, name=name, params=params), values, holds

    async def restore_input(self, admission: Admission, answer: Json, rules: DlpRules) -> Json:
        """`scan`, `restore` and `remember`, for the caller's answer to a server's question."""
        caller, progress = admission.request.caller, admission.progress
        supplied, _, has_tokens, _ = await self.scan(answer, rules)
        progress.supplied |= supplied
        await self.remember(caller, supplied, {})
        if has_tokens:
            answer, values, _ = await restore_tokens(self._vault, admission.decision, answer, {})
            progress.restored = {**progress.restored, **values}
            await self.remember(caller, _NONE, values)
        return answer

    async def remember(self, caller: Caller, supplied: frozenset[str], values: Restored) -> None:
        """Store what later results must be checked against."""

        def hard_to_see() -> list[tuple[str, str]]:
            return [
                (text, kind)
                for text, (kind, _) in values.items()
                if kind != tokens.LOOK_ALIKE
                and len(text) >= _QUOTED_LENGTH
                and not self._is_plain_to_see(text, kind)
            ][-KEPT:]

        for text, kind in await off_loop_if(len(values) > _FEW_FOUND, hard_to_see):
            self._recent.add(caller.id, text, kind)
        # What the caller sends, it knows already. A token in its place would confirm a guess.
        if supplied:
            await self._vault.note_supplied(caller.id, supplied)

    async def check_leaving(self, found: Decision, rules: DlpRules) -> tuple[Refused, ...]:
        """Objects to a secret in the arguments of an outward tool."""
        if "secret" not in rules.kinds:
            return ()
        leaving = {"arguments": found.request.arguments}
        kinds = await self._summary(leaving, strict.dumps(leaving), frozenset({"secret"}), _kinds)
        if "secret" not in kinds | {kind for kind, _ in found.restored.values()}:
            return ()
        message = (
            "its arguments hold a secret, and this tool sends data outside. Leave the secret out."
        )
        return (Refused("dlp.secret_outward", message),)

    def conceal(self, refused: Refused, values: Restored) -> Refused:
        """A refusal may quote what it refuses, which by then holds the real values."""
        folded = refused.message.lower()
        for value, (_, token) in values.items():
            if value.isascii() and refused.message.isascii() and value.lower() not in folded:
                continue  # compiling a pattern for each of many values would take seconds
            pattern = re.compile(re.escape(value), re.IGNORECASE)  # a parser may have folded it
            refused.message = pattern.sub(token, refused.message)
        return refused

    async def tokenize(
        self, admission: Admission, result: Result, message: Json, data: bytes, rules: DlpRules
    ) -> Json:
        """`data` is `message`, serialized. If nothing is replaced, `message` itself returns."""
        if result.listing and result.listing.kind == "tool":
            return self._with_loose_schemas(message, result.listing.member, rules.kinds)
        request = admission.request
        call = request.origin or admission
        was_restored = call.progress.restored
        known = self._recent.of(request.caller.id)
        known |= call.progress.earlier_values
        if was_restored:
            known |= await off_loop_if(
                len(was_restored) > _FEW_FOUND, partial(_spelt, was_restored)
            )
        if not known and self._is_clear(data, rules.kinds):
            return message
        redaction = await self._scan(message, data, rules.kinds, known)
        if redaction is None or not redaction.values:
            return message

        are_many = len(redaction.values) > _FEW_FOUND
        stand_ins, wanted = await off_loop_if(
            are_many, partial(_sorted_out, redaction.values, call, rules)
        )
        kept: dict[Value, str] = {}
        if wanted:
            arguments = call.decision.sent.params.get("arguments")
            source = await off_loop_if(
                call.decision.size > _INLINE_BYTES,
                partial(strict.canonical, [call.request.method, call.request.name, arguments]),
            )
            kept = await self._vault.tokenize(request.caller.id, request.server, source, wanted)

        def replace_all() -> tuple[Json, int, int]:
            typed = "outputSchema" in (call.request.definition or {})
            lost = sum(map(tokens.is_mask, kept.values()))
            kept.update(stand_ins)
            outcome = redaction.replaced(kept, typed=typed), len(kept), lost
            empty_in_steps(wanted, stand_ins, kept)  # here, and not on the loop
            redaction.clear()
            return outcome

        shown, count, lost = await off_loop_if(are_many or len(data) > _INLINE_BYTES, replace_all)
        if redaction.zeroed:

            def is_private(name: str) -> bool:
                return any(map(name.__contains__, known)) or bool(
                    self._detector.find(name, rules.kinds)
                )

            shown = with_notice(shown, result, about_zeros(redaction.zeroed, is_private))
        notes = admission.progress.notes
        if count:
            notes["redacted"] = notes.get("redacted", 0) + count
        if lost:
            notes["masked_for_good"] = notes.get("masked_for_good", 0) + lost
            if _VAULT_FULL not in admission.progress.findings:
                admission.progress.findings.append(_VAULT_FULL)
            return with_notice(shown, result, f"Mantlet: {_VAULT_FULL.message}")
        return shown

    def _is_plain_to_see(self, text: str, kind: str) -> bool:
        found = self._detector.find(text, frozenset({kind}))
        return [(span.start, span.end) for span in found] == [(0, len(text))]

    def _is_clear(self, data: bytes, kinds: frozenset[str]) -> bool:
        """Most messages are short and hold nothing, which one look shows."""
        return len(data) <= _INLINE_BYTES and not self._detector.may_hold(data, kinds)

    async def _summary(
        self,
        message: Json,
        data: bytes,
        kinds: frozenset[str],
        summarize: Callable[[Collection[Value]], T],
    ) -> T:
        """What `summarize` makes of the values in a message."""
        if (redaction := await self._scan(message, data, kinds, {})) is None:
            return summarize(())

        def summarize_and_clear() -> T:
            summary = summarize(redaction.values)
            redaction.clear()
            return summary

        return await off_loop_if(len(redaction.values) > _FEW_FOUND, summarize_and_clear)

    async def _scan(
        self, message: Json, data: bytes, kinds: frozenset[str], known: dict[str, str]
    ) -> Redaction | None:
        is_large = len(data) > _INLINE_BYTES
        is_slow = is_large or len(known) > _FEW_FOUND or self._detector.is_slow(kinds)

        def scan() -> Redaction | None:
            worth_a_look = is_large and not known and not has_few_values(message, _FEW_VALUES)
            if worth_a_look and not self._detector.may_hold(data, kinds):
                return None
            return Redaction(message, self._detector, kinds, known)

        return await off_loop_if(is_slow, scan)

    def _with_loose_schemas(self, page: Json, member: str, kinds: frozenset[str]) -> Json:
        if not kinds:  # nothing of this server's is private, so its schemas stay as they are
            return page
        tools = [
            {**tool, "outputSchema": loosened(tool["outputSchema"], self._detector, kinds)}
            if "outputSchema" in tool
            else tool
            for tool in objects_at(page, member)
        ]
        return {**page, member: tools}


def _kinds(found: Collection[Value]) -> set[str]:
    return {value.kind for value in found}


def _spelt(restored: Restored) -> dict[str, str]:
    """Each way in which a server may say these values again, with its kind."""
    return {
        spelling: kind
        for text, (kind, _) in restored.items()
        for spelling in ([text] if kind == tokens.LOOK_ALIKE else spellings(text))
    }


def _supplied(found: Collection[Value]) -> tuple[frozenset[str], bool]:
    """The fingerprints of the real values, and whether there are tokens too."""
    real = [value.text for value in found if value.kind != tokens.LOOK_ALIKE]
    return frozenset(tokens.fingerprint(text) for text in real), len(real) < len(found)


def _sorted_out(
    values: Collection[Value], call: Admission, rules: DlpRules
) -> tuple[dict[Value, str], list[Value]]:
    """The stand-ins that need no vault, and the values that need a token."""
    stand_ins, wanted = {}, []
    was_restored, is_callers_own = call.progress.restored, _own_values(call)
    for value in values:
        action = rules.actions.get(value.kind, "tokenize")  # a known value may be "allow"
        if value.text in was_restored and not value.bare:
            stand_ins[value] = was_restored[value.text][1]
        elif value.text not in was_restored and is_callers_own(value):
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
    return stand_ins, wanted


def _own_values(call: Admission) -> Callable[[Value], bool]:
    decision, supplied = call.decision, call.progress.supplied
    sent = strict.dumps(decision.sent.params) if decision.size <= _QUOTED_BYTES else b""
    quoted = sent.decode() if len(sent) <= _QUOTED_BYTES else ""

    def is_own(value: Value) -> bool:
        if value.kind == tokens.LOOK_ALIKE:
            return False
        if len(value.text) >= _QUOTED_LENGTH and value.text in quoted:
            return True
        return bool(supplied) and tokens.fingerprint(value.text) in supplied

    return is_own
