"""Puts the log's entries into words."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from mantlet.audit.callers import CALLER_HASH
from mantlet.audit.record import ENVELOPE
from mantlet.model import Finding, Json, object_at
from mantlet.protocol.strict import dumps
from mantlet.system.text import words_in

_SHOWN_RESOURCES = 3
_SHOWN_CHARACTERS = 200
DECISIONS = ("allow", "deny", "hold")
ENDINGS = ("ok", "error", "failed", "cancelled", "input_required", "refused", "unknown")
OUTCOME_WORDS = {"allowed": "allow", "denied": "deny", "held": "hold", "no_result": "unknown"}
"""What a page calls an outcome, where that is not the log's word."""
_TELLING = (
    "command cmd argv script sql statement url uri href link",
    "path file filename filepath dir directory folder source src destination dest table",
    "to recipient channel query pattern code repo key id name",
)
"""The words in the name of an argument that says what a call is about, the most telling first."""
_RANKS = {word: rank for rank, words in enumerate(_TELLING) for word in words.split()}
_FORBIDDEN = re.compile(r"forbidden by (.+)")
_EMPTY: tuple[object, ...] = (None, "", [])
_LEADING = {
    "approval": ("id", "status"),
    "pin": ("status", "kind"),
    "policy": ("status", "policy"),
    "config": ("status", "file"),
    "alert": ("id", "rule"),
    "caller": ("action",),
    "key": ("action", "key"),
    "sign_in_check": ("server",),
    "refusal": ("rule", "source"),
    "refusals_omitted": ("count",),
}
"""The fields that open an event's line, without their names."""


class _Caller(msgspec.Struct):
    subject: str = ""
    client: str | None = None


class _Resource(msgspec.Struct):
    action: str
    name: str
    kind: str = ""


class _Result(msgspec.Struct):
    duration_us: int | None = None
    rule: str | None = None
    message: str | None = None
    findings: list[Finding] = []


class LoggedCall(msgspec.Struct):
    """What a line shows of a call's entry."""

    time: str
    id: str
    outcome: str
    status: str | None
    result: _Result | None
    caller: _Caller = msgspec.field(default_factory=_Caller)
    server: str = ""
    method: str = ""
    tool: str | None = None
    name: str | None = None
    rule: str | None = None
    message: str | None = None
    conversation: str | None = None
    arguments: Any = None
    resources: list[_Resource] = []
    findings: list[Finding] = []

    @property
    def target(self) -> str:
        what = f"/{self.tool}" if self.tool is not None else f" {self.method} {self.name or ''}"
        return self.server + what.rstrip()


def call_in(entry: Json) -> LoggedCall | None:
    """`None` for another kind of event, which is to be shown and never skipped."""
    try:
        return msgspec.convert(entry, LoggedCall)
    except msgspec.ValidationError:
        return None


def describe(entry: Json) -> str:
    if (call := call_in(entry)) is None:
        return "  ".join([_time(str(entry.get("time", ""))), *event_parts(entry)])
    result = call.result or _Result()
    parts = [
        _time(call.time),
        call.id,
        f"{call.outcome:5}",
        f"{call.status or '-':7}",
        _who(call.caller),
        _clip(call.target),
    ]
    if result.duration_us is not None:
        parts.append(f"{Decimal(result.duration_us) / 1000:.1f} ms")
    parts += _first_few([f"{used.action} {_clip(used.name)}" for used in call.resources])
    names = [used.name for used in call.resources]
    asked = (text for text in _asked(call) if not any(name.endswith(text) for name in names))
    parts += _first_few([_clip(text) for text in asked])
    parts += reasons(call)
    if gained := labels_gained(entry):
        parts.append(f"gained: {_words(gained)}")
    return "  ".join(parts)


def touches(call: LoggedCall) -> list[str]:
    """What tells a call from others of its tool: its path, URL, command or table.

    A refused call may have no resources, and a URL's is only its host, so the arguments come first.
    """
    asked = [_clip(text) for text in _asked(call)]
    shown = " ".join(asked[:_SHOWN_RESOURCES])
    others = [
        f"{used.action} {_clip(used.name)}"
        for used in call.resources
        if used.kind != "column" and used.name.rpartition("/")[2] not in shown
    ]
    return _first_few(asked + others)


def _asked(call: LoggedCall) -> list[str]:
    """The most telling arguments. If nothing else tells, any, with their names."""
    ranked: dict[int, list[str]] = {}
    for name, text in _arguments(call.arguments, ""):
        word = "".join(words_in(name)[-1:])
        rank = _RANKS.get(word, _RANKS.get(word.removesuffix("s"), len(_TELLING)))
        if text.startswith(("http://", "https://")):
            rank = min(rank, 1)
        is_clear = rank < len(_TELLING) - 1 or not name
        ranked.setdefault(rank, []).append(text if is_clear else f"{name}: {text}")
    best = min(ranked, default=len(_TELLING))
    return [] if best == len(_TELLING) and call.resources else ranked.get(best, [])


def _arguments(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Each value, with the name of the innermost member that holds it."""
    if type(value) is dict:
        for key, item in value.items():
            yield from _arguments(item, key)
    elif type(value) is list and name in ("command", "cmd", "argv"):
        yield name, " ".join(map(str, value))
    elif type(value) is list:
        for item in value:
            yield from _arguments(item, name)
    elif value not in _EMPTY:
        yield name, value if type(value) is str else dumps(value).decode()


def _first_few(texts: list[str]) -> list[str]:
    more = len(texts) - _SHOWN_RESOURCES
    return texts[:_SHOWN_RESOURCES] + [f"and {more} more"] * (more > 0)


def labels_in(record: Json) -> list[str]:
    """In a decision, the labels that the caller had. In a result, those that it gave."""
    labels = record.get("labels")
    return [str(label) for label in labels] if type(labels) is list else []


def labels_gained(entry: Json) -> list[str]:
    """The labels that a call's result gave a caller who did not have them."""
    had = labels_in(entry)
    return [label for label in labels_in(object_at(entry, "result")) if label not in had]


def forbidding_rules(detail: object) -> list[str]:
    """The rules of the policy that the `detail` of a refusal names."""
    found = _FORBIDDEN.search(str(detail))
    return found[1].split(", ") if found else []


def reasons(call: LoggedCall) -> Iterator[str]:
    result = call.result or _Result()
    for reason in (call, result):
        if words := ": ".join(filter(None, (reason.rule, reason.message))):
            yield _clip(words)
    yield from (f"would refuse: {_said(finding)}" for finding in call.findings)
    yield from (f"noticed: {_said(finding)}" for finding in result.findings)


def event_parts(entry: Json) -> list[str]:
    """The event's name, and then what it says."""
    event = str(entry.get("event"))
    rest = {key: value for key, value in entry.items() if key not in {*ENVELOPE, CALLER_HASH}}
    parts = [_clip(event)]
    if event not in _LEADING:
        return [*parts, dumps(rest).decode()]
    parts += (_words(rest.pop(key)) for key in _LEADING[event] if key in rest)
    with suppress(msgspec.ValidationError):
        parts.append(_who(msgspec.convert(rest.get("caller"), _Caller)))
        del rest["caller"]
    if target := [_words(rest.pop(key)) for key in ("server", "tool", "name") if rest.get(key)]:
        parts.append("/".join(target))
    parts += (
        f"{_clip(key)}: {_words(value)}" for key, value in rest.items() if value not in _EMPTY
    )
    return parts


def _said(finding: Finding) -> str:
    return _clip(f"{finding.rule}: {finding.message}")


def _who(caller: _Caller) -> str:
    return _clip(caller.subject) + (f" ({_clip(caller.client)})" if caller.client else "")


def _words(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return _clip(", ".join(item if type(item) is str else dumps(item).decode() for item in items))


def _time(time: str) -> str:
    return f"{time[:19]}Z" if time else "-"


def _clip(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
