"""Puts the two drafts together, and writes them under names that nothing has yet."""

import asyncio
import contextlib
import os
import stat
import tomllib
from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from mantlet.admin import quoting
from mantlet.admin.config_edit import edited
from mantlet.admin.learn import cedar, narrowing
from mantlet.admin.learn.present import PresentPolicy
from mantlet.admin.learn.setting import ConfiguredServers
from mantlet.admin.learn.uses import Gap, UseTally
from mantlet.admin.policy_tests import run
from mantlet.admin.quoting import toml, toml_key
from mantlet.config import Config, sql_parser
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import SetupError
from mantlet.system.text import counted, printable

_PREFACE = (
    "A draft by `mantlet learn`, from {calls}. Review it before use: it permits whatever was "
    "allowed in that time, whether or not anyone meant it."
)
_GAPS: dict[Gap, str] = {
    "refused": "Nothing is learnt from {calls} that Mantlet refused or held",
    "objected": "Nothing is learnt from {calls} that only report mode let past a guard",
    "foreign": "Nothing is learnt from {calls} to servers that this config lacks",
    "altered": "In {calls}, the log masked or cut a name, which needs a rule by hand",
    "moved": "In {calls}, a rule would not name what was used, as when a path is now a link",
    "too_many": "In {calls}, something is left out because the draft is full",
}
_BASES = {
    "approved": "What was used only in calls that needed approval is permitted only with approval.",
    "proposed": "Some calls ran that report mode objected to, or that the present policy denies. "
    "Where the draft does not permit them, their rules are in it as comments.",
}


class Start(Struct, frozen=True):
    """The config that a draft starts from."""

    config: Config
    text: str
    file: str
    """The draft goes beside it, so that its relative paths and defaults still hold."""
    notes: tuple[str, ...] = ()


class Draft(Struct, frozen=True):
    """The two drafts, before they are written."""

    config_file: str
    policy_file: str
    config_text: str
    policy_text: str
    policy: Policy
    narrowed: list[str]
    notes: list[str]


class Drafter:
    """Makes the drafts once its `tally` has been given every call."""

    def __init__(self, start: Start, *, by_team: bool) -> None:
        settings = start.config.settings
        self._start = start
        self._present = PresentPolicy(settings.policy, settings.records, start.config.declared)
        self.setting = ConfiguredServers(settings.servers)
        self.tally = UseTally(self.setting, self._present, by_team=by_team)

    def draft(self) -> Draft:
        start, settings = self._start, self._start.config.settings
        config_file, policy_file = _free_names(start.file, settings.policy)
        preface = _PREFACE.format(calls=counted(self.tally.calls, "logged call"))
        of_policy = list(self._policy_notes())
        policy_text = cedar.policy(self.tally.uses, self._present, [preface, *of_policy])
        policy = Policy(policy_text, policy_file, settings.records, start.config.declared)

        of_config = [*start.notes, *self._config_notes()]
        written = tomllib.loads(start.text)
        named = os.path.join(
            os.path.dirname(written.get("policy", "")), os.path.basename(policy_file)
        )
        text = edited(start.text, ("policy",), named)
        if text is None:
            raise SetupError("the config's `policy` key cannot be rewritten. Put it on one line.")
        edits = [
            edit
            for name, server in settings.servers.items()
            if (used := self.tally.by_server.get(name))
            for edit in narrowing.edits(name, server, written["servers"][name], used)
        ]
        if failures := self._failed_tests(policy):
            edits.append((("policy_tests",), None))
            of_config.append(f"policy_tests is left out, as the draft fails: {' '.join(failures)}")
        narrowed = []
        for key, value in edits:
            shown = f"{'.'.join(map(toml_key, key))} = {toml(value)}"
            if (changed := edited(text, key, value)) is None:
                of_config.append(f"The layout did not allow this change. Make it by hand: {shown}")
                continue
            text = changed
            if value is not None and key[-1] not in ("guard", "dialect"):
                narrowed.append(shown)
        header = "#\n".join(quoting.comment("#", paragraph) for paragraph in (preface, *of_config))
        text = f"{header}\n{text}"
        return Draft(
            config_file, policy_file, text, policy_text, policy, narrowed, of_policy + of_config
        )

    def _policy_notes(self) -> Iterator[str]:
        tally = self.tally
        for gap, text in _GAPS.items():
            if calls := tally.gaps[gap]:
                said = text.format(calls=counted(calls, "call"))
                yield f"{said} (such as {tally.examples[gap]})."
        for basis, text in _BASES.items():
            if any(use.basis == basis for use in tally.uses):
                yield text
        for folder, tool in sorted(tally.whole_roots)[:10]:
            yield f"{tool} was given all of {folder}, so a rule for that opens every folder in it."

    def _config_notes(self) -> Iterator[str]:
        settings = self._start.config.settings
        for name, server in settings.servers.items():
            if name not in self.tally.by_server:
                yield f"The server {name} was not used by any allowed call. Consider removing it."
            if (server.mode or settings.mode) == "report":
                yield f'The server {name} is in report mode. To refuse calls, set mode = "enforce".'
            if sql_parser.is_missing_for(server):
                yield f"The tables of {name} are not narrowed: {sql_parser.MISSING}."

    def _failed_tests(self, policy: Policy) -> list[str]:
        config = self._start.config
        if not (file := config.settings.policy_tests):
            return []
        return asyncio.run(run.run(file, config, policy))[1][:10]


def write(draft: Draft, like: str) -> None:
    """Both files or neither. The config may hold secrets, so it is no more open than `like`."""
    mode = stat.S_IMODE(os.stat(like).st_mode) | 0o200 if os.path.exists(like) else 0o600
    files = {draft.policy_file: draft.policy_text, draft.config_file: draft.config_text}
    with contextlib.ExitStack() as undo:
        for file, text in files.items():
            try:
                descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o666)
                undo.callback(os.remove, file)
                with open(descriptor, "w", encoding="utf-8", newline="\n") as stream:
                    stream.write(text)
            except OSError as error:
                raise SetupError(
                    f"cannot write {printable(file)}: {error.strerror}. Run this as a user who "
                    "may write there, or on a copy of that folder."
                ) from None
        undo.pop_all()


def _free_names(config: str, policy: str | None) -> tuple[str, str]:
    """The policy goes beside the present one, where the relative paths in its rules start."""
    stem = os.path.splitext(os.path.basename(config))[0].partition(".learnt")[0]
    marks = (f".learnt-{n}" if n > 1 else ".learnt" for n in count(1))
    pairs = (
        (
            os.path.join(os.path.dirname(config), f"{stem}{mark}.toml"),
            os.path.join(os.path.dirname(policy or config), f"{stem}{mark}.cedar"),
        )
        for mark in marks
    )
    return next(pair for pair in pairs if not any(map(os.path.lexists, pair)))
