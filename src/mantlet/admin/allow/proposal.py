"""Changes a draft of the config, one objection after another, until `decide` passes the call."""

import os
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mantlet.admin.allow import permits, ways
from mantlet.admin.allow.recorded import RecordedCall, recorded_call
from mantlet.admin.allow.replay import Replay, config_for, replay
from mantlet.admin.allow.values import Refusal
from mantlet.admin.config_edit import FileEdit, with_value
from mantlet.admin.list_tools import pinned_tools
from mantlet.config.hooks import is_user_config
from mantlet.config.text import drafted
from mantlet.model import Finding, Json, SetupError
from mantlet.rules import remedy
from mantlet.store import Store
from mantlet.system.text import printable

MAX_STEPS = 20
"""Changes for one call. One that needs more is better served by a setting made by hand."""

_REPLAYED_METHODS = ("tools/call", "prompts/get", "resources/read", "hook", "egress")
_NO_CONFIG = (
    "This server's entry reads no config. Run `mantlet init` again, so that it follows yours, or "
    "add --user-config to its `mantlet run`. Then restart the client, and repeat the call."
)
_OLD_RECORD = (
    "The record does not say which config refused the call. Name it with -c FILE. If the server "
    "has none, run `mantlet init` again, restart the client, and repeat the call."
)
_PARTIAL = "The log has masked or left out a part of this call, so that part was not checked."
_PASSES = "The config now lets that call pass."
_UNPINNED = "The tool is not pinned, so its guards were worked out from names alone."
_UNREPEATED = (
    "This refusal came from earlier calls or from the server, so the change could be checked only "
    "against the other rules."
)


class Proposal(Struct, frozen=True):
    """What would let one call pass. Its texts quote the call, so they must be shown as text."""

    call: RecordedCall
    outcome: Literal["change", "passes", "by hand"]
    """`passes` needs no change. With `by hand`, any `edits` are only to be shown."""
    edits: tuple[FileEdit, ...] = ()
    opens: tuple[str, ...] = ()
    """What else the edits let through."""
    notes: tuple[str, ...] = ()

    def apply(self) -> None:
        """Make the edits. Each file is valid whether or not the other is written."""
        for edit in self.edits if self.outcome == "change" else ():
            edit.write()


async def propose(store: Store, entry: Json, config_file: str | None = None) -> Proposal:
    """`entry` is a decision with its result, from the log in `store`. No file is changed."""
    call = await recorded_call(store, entry)
    if (refusal := call.refusal) is None:
        return Proposal(call, "passes", notes=("That call was not refused.",))
    if call.method not in _REPLAYED_METHODS or not ways.has_way(refusal.rule):
        return _by_hand(call, refusal)
    if (file := _config_file(call, config_file)) is None:
        return Proposal(call, "by hand", notes=(_NO_CONFIG if call.origin else _OLD_RECORD,))
    return await _Search(call, refusal, FileEdit.of(file)).run(store)


def _config_file(call: RecordedCall, named: str | None) -> str | None:
    """A gateway on another host has its config at a path that means nothing here."""
    named = named and os.path.abspath(os.path.expanduser(named))
    if call.origin is None:
        return named
    if (own := call.origin.config) is None:
        return None
    if os.path.isfile(own) or is_user_config(own):
        if named and os.path.realpath(named) != os.path.realpath(own):
            raise SetupError(printable(f"that call was judged by {own}. Give -c that file."))
        return own
    if named is None:
        raise SetupError(printable(f"the call's config, {own}, is not here. Name it with -c FILE."))
    return named


def _by_hand(call: RecordedCall, finding: Finding, *notes: str) -> Proposal:
    said = list(notes)
    if call.refusal and finding.rule != call.refusal.rule:
        said.append(f"Another rule objects too, {finding.rule}: {finding.message}")
    if ways.has_way(finding.rule):
        said.append("Mantlet found no narrow change that lets this call pass.")
    said += filter(None, [remedy(finding.rule)])
    if call.approval:
        said.append(f"To let it pass once, run `mantlet approvals approve {call.approval}`.")
    return Proposal(call, "by hand", notes=tuple(said))


class _Search:
    """The drafts so far, and what `decide` says of the call under them."""

    def __init__(self, call: RecordedCall, refusal: Finding, config: FileEdit) -> None:
        self._call, self._refusal, self._file = call, refusal, config.file
        self._drafts = {config.file: config}
        self._opens: list[str] = []
        self._notes = [] if call.is_whole else [_PARTIAL]
        self._definition: Json | None = None

    async def run(self, store: Store) -> Proposal:
        call, refusal = self._call, self._refusal
        with drafted({self._file: self._drafts[self._file].after}):
            config = config_for(call, self._file)
        pins = call.origin.pins if call.origin else None
        tools = await pinned_tools(store, config, call.server, pins) or []
        self._definition = next((tool for tool in tools if tool.get("name") == call.name), None)
        now = await self._replay(self._drafts)
        if self._definition is None and (now.server.infer or now.server.trusted):
            self._notes.append(_UNPINNED)

        # 1. A refusal that cannot be brought about again is taken at its word.
        if call.is_late or not ways.is_replayed(refusal.rule):
            if (after := await self._step(refusal, now)) is None:
                return _by_hand(call, refusal)
            self._notes.append(_UNREPEATED)
            if call.method == "egress":  # a connection of the server's own, and no call
                return await self._proposal(after)
            now = after
        elif not now.objections and not call.is_whole:
            return _by_hand(call, refusal, _PARTIAL)

        # 2. Each objection in turn, since a later rule may refuse what an earlier one now passes.
        for _ in range(MAX_STEPS):
            for objection in now.objections:
                if after := await self._step(objection, now):
                    now = after
                    break
            else:
                break

        # 3. A change is worth making if the call then passes, or is held where it was denied.
        if now.objections:
            left = now.objections[0]
            if now.decision.outcome == "deny" or call.was_held or not self._opens:
                return _by_hand(call, left, *self._notes)
            self._notes.append(f"The call is then held for approval ({left.rule}): {left.message}")
        return await self._proposal(now)

    async def _step(self, objection: Finding, now: Replay) -> Replay | None:
        """Take the first change after which the config loads, and the objection is gone."""
        for draft, opens in self._candidates(objection, now):
            drafts = self._drafts | {draft.file: draft}
            try:
                after = await self._replay(drafts)
            except SetupError:
                continue
            if objection not in after.objections:
                self._drafts = drafts
                self._opens.append(opens)
                return after
        return None

    def _candidates(self, objection: Finding, now: Replay) -> Iterator[tuple[FileEdit, str]]:
        if objection.rule == ways.NOT_PERMITTED and (policy := now.config.settings.policy):
            draft = self._drafts.get(policy) or FileEdit.of(policy)
            yield from filter(None, [permits.with_permit(draft, now)])
        config = self._drafts[self._file]
        for change in ways.changes(Refusal(objection, self._call, now), config.after):
            if text := with_value(config.after, change.key, change.value):
                yield replace(config, after=text), change.opens

    async def _replay(self, drafts: dict[str, FileEdit]) -> Replay:
        return await replay(self._call, self._file, self._definition, drafts.values())

    async def _proposal(self, now: Replay) -> Proposal:
        edits = tuple(draft for draft in self._drafts.values() if draft.after != draft.before)
        if not edits:
            return Proposal(self._call, "passes", notes=(_PASSES, *self._notes))
        policy = self._drafts.get(now.config.settings.policy or "")
        obstacle = await permits.obstacle(policy, now) if policy else ""
        notes = (*filter(None, (*self._notes, obstacle)),)
        outcome: Literal["change", "by hand"] = "by hand" if obstacle else "change"
        return Proposal(self._call, outcome, edits, (*dict.fromkeys(self._opens),), notes)
