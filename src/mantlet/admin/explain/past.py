"""Why a call was allowed, held or denied. Nothing is judged again: the audit log says it all."""

import os
import re
from contextlib import closing, suppress

import msgspec

from mantlet.admin.explain.described import Explanation, PolicyState, Rule
from mantlet.admin.unstarted import settings_named
from mantlet.audit import reader
from mantlet.audit.format import forbidding_rules
from mantlet.audit.ids import mentions
from mantlet.config import state_location
from mantlet.config.declared import Declared
from mantlet.config.expansion import absolute
from mantlet.config.text import read_text
from mantlet.controls.approvals.about import Ruling
from mantlet.model import Json, SetupError, object_at, objects_at
from mantlet.rules import remedy
from mantlet.store import open_store
from mantlet.system.text import printable

_CANDIDATES = 5
_GROWING = ("resources", "findings")
# Strings and comments are matched too, so that an `@id` inside one is passed over.
_ID = re.compile(r'@\s*id\s*\(\s*"((?:\\.|[^"\\])*)"|"(?:\\.|[^"\\])*"|//[^\n]*', re.DOTALL)


async def explain_past(config_file: str | None, prefix: str | None) -> Explanation:
    """The decision whose id starts with `prefix`, or else the latest refusal."""
    state = state_location(config_file)
    told = explain_entry(entry := await find_entry(state, prefix), config_file)
    if type(hold := told.id if told.outcome == "hold" else entry.get("approval")) is str:
        with closing(open_store(state, create=False)) as store:
            records = [found.entry async for found in mentions(store, hold)]
        for record in sorted(records, key=lambda record: str(record.get("time"))):
            with suppress(msgspec.ValidationError):  # it is not what a person has decided
                told.rulings.append(msgspec.convert(record, Ruling))
    return told


def explain_entry(entry: Json, config_file: str | None) -> Explanation:
    """`entry` is a decision with its result, as the log's readers join them."""
    # A call can touch more, and be refused, after it was admitted, as on a redirect.
    result = object_at(entry, "result")
    late = result if entry.get("status") == "refused" else {}
    fields: Json = {
        **entry,
        **{key: late[key] for key in ("rule", "message", "detail") if key in late},
        **{key: objects_at(entry, key) + objects_at(result, key) for key in _GROWING},
        "name": entry.get("tool", entry.get("name", "")),
        "policy": {"version": entry["policy"]} if entry.get("policy") else None,
    }
    try:
        told = msgspec.convert(fields, Explanation)
        permits = msgspec.convert(entry.get("permits", []), list[str])
    except msgspec.ValidationError as error:
        raise SetupError(
            printable(f"that decision's record is damaged: {error}. Run `mantlet audit verify`.")
        ) from None

    told.remedy = remedy(told.rule)
    names = forbidding_rules(told.detail) or ([] if told.rule else permits)
    told.policy_rules = [Rule(name) for name in names]
    if told.policy is not None:
        told.policy = now = _policy_now(told.policy.version, config_file)
        if now.file is not None and now.now == "unchanged":
            told.policy_rules = _located(names, now.file)
    return told


async def find_entry(state: str, prefix: str | None) -> Json:
    """The one decision whose id starts with `prefix`, or else the latest refusal."""
    with closing(open_store(state, create=False)) as store:
        if prefix is None:
            if refusal := await reader.latest_refusal(store):
                return refusal
            raise SetupError("the audit log holds no refusal. `mantlet audit log` lists ids.")
        found = await reader.calls(store, prefix, _CANDIDATES)
    if len(found) == 1:
        return found[0]
    if found:
        ids = ", ".join(entry["id"] for entry in found)
        problem = f'several ids start with "{prefix}", such as {ids}. Give more of it.'
    else:
        problem = (
            f'no decision in the state has an id that starts with "{prefix}". '
            "Give -c the gateway's config; `mantlet audit log` lists ids."
        )
    raise SetupError(printable(problem))


def _policy_now(version: str, config_file: str | None) -> PolicyState:
    if config_file is None:
        return PolicyState(version, None, "unknown")
    from mantlet.controls.policy.authorizer import Policy

    # The config is only decoded, so none of its variables or folders need exist.
    config_file = absolute(config_file, os.getcwd())
    settings = settings_named(config_file)
    if settings.policy is None:
        return PolicyState(version, None, "changed")
    file = absolute(settings.policy, os.path.dirname(config_file))
    try:
        current = Policy.load(file, settings.records, Declared.of(settings)).version
    except SetupError:
        return PolicyState(version, file, "broken")
    return PolicyState(version, file, "unchanged" if current == version else "changed")


def _located(names: list[str], file: str) -> list[Rule]:
    """Where in `file` the rules stand. One that has no `@id` is named after its line."""
    text = read_text(file)
    starts = {found[1]: found.start() for found in _ID.finditer(text) if found[1]}
    rules = []
    for name in names:
        if name in starts:
            rules.append(Rule(name, file, text.count("\n", 0, starts[name]) + 1))
        elif line := re.search(r":([0-9]{1,9})$", name):
            rules.append(Rule(name, file, int(line[1])))
        else:
            rules.append(Rule(name))
    return rules
