"""Read, export and verify the audit log. Reading does not hold up a running gateway.

examples:
  mantlet audit log                        the latest calls, one to a line
  mantlet audit log -n 200 --json          more of them, as JSON Lines
  mantlet audit export > audit.jsonl       every record
  mantlet audit verify -c mantlet.toml     check the log of that config's state
  mantlet audit verify --file audit.jsonl  check an export; needs no state

`verify` exits with 0 if the log is intact, 1 if it was tampered with, and 2 if it cannot tell.
"""

import argparse
import asyncio
import sys
from collections.abc import Generator
from contextlib import closing
from decimal import Decimal
from typing import BinaryIO

import msgspec

from mantlet.audit import reader
from mantlet.audit.record import ENVELOPE
from mantlet.audit.verify import Tampered, verify
from mantlet.cli.terminal import printable
from mantlet.config import state_location
from mantlet.model import Finding, Json, SetupError
from mantlet.store import Store, StoreError, open_store
from mantlet.wire.strict import dumps

_SHOWN_RESOURCES = 3
_SHOWN_CHARACTERS = 200


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    log = actions.add_parser("log", help="show the latest calls")
    log.add_argument("-n", type=_count, default=50, metavar="N", help="how many (default: 50)")
    log.add_argument("--json", action="store_true", help="print one JSON object for each call")
    log.set_defaults(action=_log)
    export = actions.add_parser("export", help="print every record, as JSON Lines")
    export.set_defaults(action=_export)
    check = actions.add_parser("verify", help="check the hash chain")
    check.add_argument("--file", metavar="F", help="check this export instead of the state")
    check.set_defaults(action=_verify)
    for action in (log, export, check):
        action.add_argument(
            "-c", "--config", metavar="FILE", help="use this config's state, not the default one"
        )


def run(args: argparse.Namespace) -> int:
    try:
        status: int = args.action(args)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (StoreError, OSError) as error:
        raise SetupError(printable(str(error))) from None
    return status


def _log(args: argparse.Namespace) -> int:
    with _state(args) as store:
        entries = asyncio.run(reader.latest(store, args.n))
    for entry in entries:
        if args.json:
            _print_json(dumps(entry))
        else:
            _print(_describe(entry))
    if not entries:
        print("The audit log holds no calls.", file=sys.stderr)
    return 0


def _export(args: argparse.Namespace) -> int:
    with _state(args) as store, closing(_lines(store)) as lines:
        for line in lines:
            _print_json(line)
    return 0


def _verify(args: argparse.Namespace) -> int:
    try:
        if args.file is None:
            with _state(args) as store, closing(_lines(store)) as lines:
                heads = verify(lines)
        else:
            with _open_export(args.file) as file:
                heads = verify(file)
    except Tampered as fault:
        _print(f"Tampered: {fault}.")
        return 1
    if not heads:
        _print("The log is empty: there is nothing to verify.")
    for chain, head in heads.items():
        _print(f"Intact: chain {chain!r}, records 1 to {head.seq}, last hash {head.hash}")
    return 0


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def _state(args: argparse.Namespace) -> closing[Store]:
    return closing(open_store(state_location(args.config), create=False))


def _open_export(name: str) -> BinaryIO:
    try:
        return open(name, "rb")
    except OSError as error:
        raise SetupError(
            f"cannot read {printable(name)}: {error.strerror}. Give --file the output of "
            "`mantlet audit export`."
        ) from None


def _lines(store: Store) -> Generator[bytes, None, None]:
    pages = reader.pages(store)

    async def next_page() -> list[bytes] | None:
        return await anext(pages, None)

    with asyncio.Runner() as runner:
        while (page := runner.run(next_page())) is not None:
            yield from page


def _print(text: str) -> None:
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def _print_json(line: bytes) -> None:
    # JSON is UTF-8 whatever the locale says.
    sys.stdout.buffer.write(printable(line.decode(errors="surrogateescape")).encode() + b"\n")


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
