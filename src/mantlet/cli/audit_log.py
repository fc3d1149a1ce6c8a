"""`mantlet audit log`: the calls, for a person to read."""

import argparse
import asyncio
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec

from mantlet.audit import reader
from mantlet.audit.record import ENVELOPE
from mantlet.audit.selection import Selection
from mantlet.cli.audit_common import opened_state, show, show_json
from mantlet.model import Finding, Json, SetupError
from mantlet.store import Store
from mantlet.wire.strict import dumps

_SHOWN_RESOURCES = 3
_SHOWN_CHARACTERS = 200
_DECISIONS = ("allow", "deny", "hold")
_ENDINGS = ("ok", "error", "failed", "cancelled", "input_required", "refused", "unknown")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_EMPTY: tuple[object, ...] = (None, "", [])
_LEADING = {
    "approval": ("id", "status"),
    "pin": ("status", "kind"),
    "policy": ("status", "policy"),
    "alert": ("id", "rule"),
    "caller": ("action",),
}
"""The fields that open an event's line, without their names."""


def configure(log: argparse.ArgumentParser) -> None:
    log.add_argument("-n", type=_count, default=50, metavar="N", help="how many (default: 50)")
    log.add_argument("--json", action="store_true", help="print one JSON object for each call")
    log.add_argument("-f", "--follow", action="store_true", help="go on printing until Ctrl-C")
    log.add_argument("--caller", metavar="NAME", help="only this subject, or this client")
    log.add_argument("--tool", metavar="[SERVER/]TOOL", help="only this tool")
    log.add_argument(
        "--outcome",
        choices=_DECISIONS + _ENDINGS,
        metavar="WORD",
        help=f"only calls decided so ({', '.join(_DECISIONS)}) or ended so ({', '.join(_ENDINGS)})",
    )
    log.add_argument(
        "--since",
        type=_moment,
        metavar="TIME",
        help="from this ISO time (UTC unless it says), or this long ago: 30s, 15m, 2h, 7d",
    )
    log.add_argument("--until", type=_moment, metavar="TIME", help="up to this time")
    log.set_defaults(action=_log)


def _log(args: argparse.Namespace) -> int:
    if args.since and args.until and args.since > args.until:
        raise SetupError("--since is later than --until. Swap them: --since 2h --until 1h.")
    wanted = Selection(
        caller=args.caller, tool=args.tool, outcome=args.outcome, since=args.since, until=args.until
    )
    with opened_state(args) as store:
        asyncio.run((_follow if args.follow else _list)(store, wanted, args))
    return 0


async def _list(store: Store, wanted: Selection, args: argparse.Namespace) -> None:
    entries = await reader.latest(store, args.n, wanted)
    _print(entries, args.json)
    if not entries:
        which = "" if wanted == Selection() else " that match"
        print(f"The audit log holds no calls{which}.", file=sys.stderr)


async def _follow(store: Store, wanted: Selection, args: argparse.Namespace) -> None:
    async for entries in reader.follow(store, args.n, wanted):
        _print(entries, args.json)


def _print(entries: list[Json], as_json: bool) -> None:
    for entry in entries:
        if as_json:
            show_json(dumps(entry))
        else:
            show(_describe(entry))
    sys.stdout.flush()


def _moment(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"([0-9]+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            "give a time such as 2026-07-28T09:30, or how long ago: 30s, 15m, 2h, 7d"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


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


class _Call(msgspec.Struct):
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


def _describe(entry: Json) -> str:
    try:
        call = msgspec.convert(entry, _Call)
    except msgspec.ValidationError:  # another kind of event, which is shown and never skipped
        return _describe_event(entry)
    result = call.result or _Result()
    target = f"/{call.tool}" if call.tool is not None else f" {call.method} {call.name or ''}"
    parts = [
        _time(call.time),
        call.id,
        f"{call.outcome:5}",
        f"{call.status or '-':7}",
        _who(call.caller),
        _clip(call.server + target.rstrip()),
    ]
    if result.duration_us is not None:
        parts.append(f"{Decimal(result.duration_us) / 1000:.1f} ms")
    parts += (f"{item.action} {_clip(item.name)}" for item in call.resources[:_SHOWN_RESOURCES])
    if len(call.resources) > _SHOWN_RESOURCES:
        parts.append(f"and {len(call.resources) - _SHOWN_RESOURCES} more")
    for reason in (call, result):
        if words := ": ".join(filter(None, (reason.rule, reason.message))):
            parts.append(_clip(words))
    parts += (f"would refuse: {_clip(f'{item.rule}: {item.message}')}" for item in call.findings)
    parts += (f"noticed: {_clip(f'{item.rule}: {item.message}')}" for item in result.findings)
    return "  ".join(parts)


def _describe_event(entry: Json) -> str:
    event = str(entry.get("event"))
    rest = {key: value for key, value in entry.items() if key not in ENVELOPE}
    parts = [_time(str(entry.get("time", ""))), _clip(event)]
    if event not in _LEADING:
        return "  ".join([*parts, dumps(rest).decode()])
    parts += (_words(rest.pop(key)) for key in _LEADING[event] if key in rest)
    with suppress(msgspec.ValidationError):
        parts.append(_who(msgspec.convert(rest.get("caller"), _Caller)))
        del rest["caller"]
    if target := [_words(rest.pop(key)) for key in ("server", "tool", "name") if rest.get(key)]:
        parts.append("/".join(target))
    parts += (
        f"{_clip(key)}: {_words(value)}" for key, value in rest.items() if value not in _EMPTY
    )
    return "  ".join(parts)


def _who(caller: _Caller) -> str:
    return _clip(caller.subject) + (f" ({_clip(caller.client)})" if caller.client else "")


def _words(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return _clip(", ".join(item if type(item) is str else dumps(item).decode() for item in items))


def _time(time: str) -> str:
    return f"{time[:19]}Z" if time else "-"


def _clip(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
