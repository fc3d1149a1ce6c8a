"""Chooses among the log's entries, by names as a page, a command or a client shows them."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from mantlet.audit.callers import CALLER_HASH
from mantlet.audit.format import OUTCOME_WORDS, describe, forbidding_rules, labels_gained
from mantlet.audit.search import Search
from mantlet.audit.stored import Condition, all_of, holds, in_json
from mantlet.model import Json, object_at, objects_at
from mantlet.store import Store

_TEXTS = ("search", "caller", "server", "tool", "rule", "conversation")
_OF_THE_SETUP = frozenset({"origin", "scope", "file"})
_RELOADS = ("config", "policy")
"""Their `message` names the file, and may quote it."""
_ADDED_TO_SHOW = re.compile(r"[\u2066-\u2069]|(?:\.\.\.|…)$")
_LEAD_IN_A_ROW = re.compile(r"(\w+(?=:)|\w+\.\w+|read|write|connect|run):? (.+)", re.DOTALL)
"""An argument's name, a rule or an action, and then the text that it stands before."""
_ESCAPE = re.compile(r'(?:\\u[0-9a-f]{4}|\\[bfnrt"\\])+')
_PLACE_OF_RULE = re.compile(r" \([^()]*:[0-9]+\)")
_SHORTENED_TOOL = re.compile(r".+-([0-9a-f]{10})")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An entry must meet every condition that is given."""

    only_caller: str | None = None
    """The `caller_hash` of all that the reader may see. It lets nothing doubtful through."""
    sees_setup: bool = True
    """Whether the reader may know where the configs are, and what is wrong in them."""
    search: str | None = None
    """Any text in a call, in any letter case."""
    lead: str | None = None
    """A word that a row puts before that text, although the record holds the two apart."""
    caller: str | None = None
    """A subject, a client's name, or both."""
    server: str | None = None
    tool: str | None = None
    """SERVER/TOOL, a bare name, or a client's name for it."""
    outcome: str | None = None
    """A call's decision, or how it ended."""
    rule: str | None = None
    """A rule's id, its family such as `path`, or the name of a rule of the policy."""
    conversation: str | None = None
    gained: str | None = None
    """A label that the call's result gave a caller who did not have it."""
    since: datetime | None = None
    until: datetime | None = None
    is_pasted: bool = False
    """Whether this is already the second reading that `as_pasted` gives."""

    def __call__(self, entry: Json) -> bool:
        if (seen := self.visible(entry)) is None:
            return False
        entry = seen
        if entry.get("event") == "unreadable":  # it may have been the very one that is sought
            return True
        return (
            (self.caller is None or self.caller in _callers(entry))
            and (self.server is None or self.server == entry.get("server"))
            and (self.tool is None or _is_tool(entry, self.tool))
            and (self.outcome is None or outcome_named(self.outcome) in _outcomes(entry))
            and (self.rule is None or _has_rule(entry, self.rule))
            and (self.conversation is None or self.conversation in _conversations(entry))
            and (self.gained is None or self.gained in labels_gained(entry))
            and self._is_in_time(entry)
            and self._has_text(entry)
            and (self.lead is None or self.lead in describe(entry))
        )

    def visible(self, entry: Json) -> Json | None:
        """As much of the entry as the reader may see, or `None` if they may not know of it."""
        if self.only_caller is not None:
            is_own = entry.get(CALLER_HASH) == self.only_caller
            return _without(entry, _OF_THE_SETUP | {"detail"}) if is_own else None
        if self.sees_setup:
            return entry
        is_reload = entry.get("event") in _RELOADS
        return _without(entry, _OF_THE_SETUP | {"message"} if is_reload else _OF_THE_SETUP)

    def condition(self, store: Store) -> Condition | None:
        """True of a line of every entry that is wanted. `None` if every line must be read."""
        # A call's decision and its result both name the caller and the conversation.
        found = []
        if self.only_caller is not None:
            found.append(holds(f'"{CALLER_HASH}":"{in_json(self.only_caller)}"'))
        if self.conversation is not None:
            found.append(holds(f'"{in_json(self.conversation)}"'))
        if self._search is not None:
            found.append(self._search.condition(store))
        if found and (outcome := outcome_named(self.outcome or "")) in ("deny", "hold"):
            found.append(holds(f'"outcome":"{outcome}"'))  # such a call has no result
        return all_of(*found) if found else None

    def as_pasted(self) -> Self | None:
        """What is meant if its texts were copied from a page, which spells some characters out.

        It is for a second try, when nothing has them as they were typed. `None` if it is the same.
        """
        if self.is_pasted:
            return None
        texts: dict[str, Any] = {name: _unshown(getattr(self, name)) for name in _TEXTS}
        if row := _LEAD_IN_A_ROW.fullmatch(texts["search"] or ""):
            texts["lead"], texts["search"] = row.groups()
        meant = replace(self, **texts)
        return None if meant == self else replace(meant, is_pasted=True)

    @cached_property
    def _search(self) -> Search | None:
        return Search(self.search) if self.search else None

    def _has_text(self, entry: Json) -> bool:
        if self._search is None:
            return True
        if entry.get("event") != "decision":
            return self._search.is_in(entry)
        decision = {name: entry[name] for name in entry.keys() - {"result", "status"}}
        return self._search.is_in(decision) or self._search.is_in(object_at(entry, "result"))

    def _is_in_time(self, entry: Json) -> bool:
        if self.since is None and self.until is None:
            return True
        try:
            time = datetime.fromisoformat(entry["time"])
            return (self.since or time) <= time <= (self.until or time)
        except (KeyError, TypeError, ValueError):  # a damaged time hides nothing
            return True


def outcome_named(text: str) -> str:
    """The log's word for an outcome as a page words it, such as `deny` for "Denied"."""
    word = text.strip().lower().replace(" ", "_")
    return OUTCOME_WORDS.get(word, word)


def _without(record: Json, hidden: frozenset[str]) -> Json:
    kept = {name: value for name, value in record.items() if name not in hidden}
    if "findings" in record:
        kept["findings"] = [_without(found, hidden) for found in objects_at(record, "findings")]
    if result := object_at(record, "result"):
        kept["result"] = _without(result, hidden)
    return kept


def _unshown(text: str | None) -> str | None:
    if text is None:
        return None
    bare = _ADDED_TO_SHOW.sub("", text)
    return _ESCAPE.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), bare) or text


def _callers(entry: Json) -> tuple[object, ...]:
    caller = object_at(entry, "caller")
    subject, client = caller.get("subject"), caller.get("client")
    both = f"{subject} {client}", f"{subject} ({client})", f"local:{subject}:{client}"
    return subject, client, *both


def _conversations(entry: Json) -> list[object]:
    return [entry.get("conversation"), *_listed(entry, "conversations")]


def _is_tool(entry: Json, name: str) -> bool:
    server, tool = entry.get("server"), entry.get("tool", entry.get("name"))
    if type(tool) is not str:
        return False
    if name in (tool, f"{server}/{tool}", f"MCP:{tool}", f"{server} {entry.get('method')} {tool}"):
        return True
    if "/" in name:
        return False
    # A gateway ends a name that clients would refuse with a digest of the real one.
    if shortened := _SHORTENED_TOOL.fullmatch(name):
        digest = hashlib.sha256(tool.encode()).hexdigest()
        if digest.startswith(shortened[1]) and f"{server}__"[:53] in name:
            return True
    # A client puts its own name for the gateway first, and has its own separators.
    asked, full = _plain(name), _plain(f"{server}_{tool}")
    is_prefixed = asked.startswith("mcp_") and asked.endswith(f"_{full}")
    return is_prefixed or asked in (full, _plain(f"mcp_mantlet_{tool}"))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name)


def _outcomes(entry: Json) -> tuple[object, ...]:
    if entry.get("event") != "decision":
        return ()
    # To its client a denied call is "refused" too.
    outcome = entry.get("outcome")
    return (outcome, "refused" if outcome == "deny" else entry.get("status"))


def _has_rule(entry: Json, asked: str) -> bool:
    records = entry, object_at(entry, "result")
    reasons = [*records, *(found for record in records for found in objects_at(record, "findings"))]
    ids = [*(reason.get("rule") for reason in reasons), *_listed(entry, "rules")]
    families = [f"{rule}." for rule in ids if rule is not None]
    names = _listed(entry, "permits")
    names += (name for reason in reasons for name in forbidding_rules(reason.get("detail")))

    def has(rule: str) -> bool:
        family = f"{rule.rstrip('.:')}."
        return rule in names or any(found.startswith(family) for found in families)

    # "Decided by" lists its rules with commas, each with its place in the policy.
    return has(asked) or all(map(has, _PLACE_OF_RULE.sub("", asked).split(", ")))


def _listed(entry: Json, name: str) -> list[object]:
    return list(value) if type(value := entry.get(name)) is list else []
