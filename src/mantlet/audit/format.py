"""Puts the log's entries into words, and reads the words by which a person chooses among them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec

from mantlet.audit.record import ENVELOPE
from mantlet.model import Finding, Json
from mantlet.protocol.strict import dumps

_SHOWN_RESOURCES = 3
_SHOWN_CHARACTERS = 200
DECISIONS = ("allow", "deny", "hold")
ENDINGS = ("ok", "error", "failed", "cancelled", "input_required", "refused", "unknown")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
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


def moment(text: str) -> datetime:
    """An ISO time, or one so long ago. Raises `ValueError`."""
    try:
        if ago := re.fullmatch(r"([0-9]+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        time = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(
            "give a time such as 2026-07-28T09:30, or how long ago: 30s, 15m, 2h, 7d"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class _Caller(msgspec.Struct):
    subject: str = ""
    client: str | None = None


class _Resource(msgspec.Struct):
    action: str
    name: str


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
    return "  ".join([*parts, *touches(call), *reasons(call)])


def touches(call: LoggedCall) -> Iterator[str]:
    for resource in call.resources[:_SHOWN_RESOURCES]:
        yield f"{resource.action} {_clip(resource.name)}"
    if len(call.resources) > _SHOWN_RESOURCES:
        yield f"and {len(call.resources) - _SHOWN_RESOURCES} more"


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
    rest = {key: value for key, value in entry.items() if key not in ENVELOPE}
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
