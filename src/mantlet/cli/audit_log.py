"""`mantlet audit log`: the calls, for a person to read."""

import argparse
import asyncio
import sys
from decimal import Decimal

import msgspec

from mantlet.audit import reader
from mantlet.audit.record import ENVELOPE
from mantlet.cli.audit_common import opened_state, show, show_json
from mantlet.model import Finding, Json
from mantlet.wire.strict import dumps

_SHOWN_RESOURCES = 3
_SHOWN_CHARACTERS = 200


def configure(log: argparse.ArgumentParser) -> None:
    log.add_argument("-n", type=_count, default=50, metavar="N", help="how many (default: 50)")
    log.add_argument("--json", action="store_true", help="print one JSON object for each call")
    log.set_defaults(action=_log)


def _log(args: argparse.Namespace) -> int:
    with opened_state(args) as store:
        entries = asyncio.run(reader.latest(store, args.n))
    for entry in entries:
        if args.json:
            show_json(dumps(entry))
        else:
            show(_describe(entry))
    if not entries:
        print("The audit log holds no calls.", file=sys.stderr)
    return 0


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
        rest = {key: value for key, value in entry.items() if key not in ENVELOPE}
        return f"{_time(str(entry.get('time', '')))}  {entry.get('event')}  {dumps(rest).decode()}"
    result = call.result or _Result()
    client = f" ({_clip(call.caller.client)})" if call.caller.client else ""
    target = f"/{call.tool}" if call.tool is not None else f" {call.method} {call.name or ''}"
    parts = [
        _time(call.time),
        call.id,
        f"{call.outcome:5}",
        f"{call.status or '-':7}",
        _clip(call.caller.subject) + client,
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


def _time(time: str) -> str:
    return f"{time[:19]}Z" if time else "-"


def _clip(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
