"""Look for hidden instructions in tools, prompts and servers' instructions.

examples:
  mantlet scan tools.json               a saved list; starts nothing
  mantlet scan tools.json --json
  mantlet scan -c mantlet.toml          start the configured servers, and read what they offer
  mantlet scan --sandbox -- uvx mcp-server-time

FILE holds {"tools": [...]} or {"prompts": [...]}, a list of definitions, a JSON-RPC response, or
one of those to a line. A live scan runs the server's code, but calls no tool and pins nothing.

It exits with 0 if nothing is flagged, 1 if something is, and 2 if it could not read everything.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from mantlet import config
from mantlet.admin.list_tools import Offered, survey
from mantlet.cli.common.lifecycle import run_to_end
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.styling import say_json, say_lines
from mantlet.config.text import read_text
from mantlet.model import Json, Refused, SetupError
from mantlet.protocol import strict
from mantlet.scan import scan_definition
from mantlet.system.text import printable

_MEMBERS = {"tools": "tool", "prompts": "prompt"}
_SHAPE = 'Give it {"tools": [...]}, as a server answers tools/list.'


class _Rest(argparse.Action):
    """Tells `FILE --json` from `-- COMMAND`: argparse would drop the dashes that divide them."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: Any, _: Any = None
    ) -> None:
        if words[:1] == ["--"]:
            args.command = words[1:]
        elif words:
            if args.file is not None:
                parser.error("give one FILE, or put -- before a server's command")
            args.file = words[0]
            parser.parse_args(words[1:], args)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s FILE [--json]\n"
        "       %(prog)s -c FILE [--server N] [--json]\n"
        "       %(prog)s [--sandbox] [--json] -- COMMAND..."
    )
    parser.add_argument("--json", action="store_true", help="print one JSON array of findings")
    parser.add_argument("-c", "--config", metavar="FILE", help="scan the servers of this config")
    parser.add_argument("--server", metavar="N", help="scan only this one of them")
    parser.add_argument(
        "--sandbox", action="store_true", help="confine COMMAND, as `mantlet run` would (Linux)"
    )
    parser.add_argument("rest", nargs=argparse.REMAINDER, action=_Rest, help=argparse.SUPPRESS)
    parser.set_defaults(file=None, command=None)


def run(args: argparse.Namespace) -> int:
    if [args.file, args.config, args.command].count(None) != 2:
        raise SetupError("say what to scan: exactly one of FILE, -c FILE and -- COMMAND.")
    if args.server is not None and args.config is None:
        raise SetupError("--server chooses among a config's servers. Add -c FILE.")
    if args.sandbox and args.command is None:
        raise SetupError("--sandbox confines a COMMAND. A config names its own sandboxes.")
    offers, failures = (_saved(args.file), []) if args.file is not None else _live(args)
    with ProgressLine("Scanning") as progress:
        flagged = [found for found in progress.counted(_scanned(offers), "definitions") if found]
    findings = [finding for found in flagged for finding in found]
    if args.json:
        say_json(findings)
    else:
        say_lines(*_report(flagged, len(offers)))
    if failures:
        raise SetupError(printable(f"the scan is incomplete. {' '.join(failures)}"))
    return 1 if findings else 0


def _live(args: argparse.Namespace) -> tuple[list[Offered], list[str]]:
    if args.config is not None:
        loaded = config.load(args.config, args.server)
    else:
        loaded = config.for_command(args.command, sandbox=args.sandbox)
    with ProgressLine(f"Reading {', '.join(loaded.settings.servers)}"):
        offers, failures = run_to_end(lambda: survey(loaded))
    return offers, [str(failure) for failure in failures]


def _saved(file: str) -> list[Offered]:
    text = read_text(file)
    try:
        return [offer for value in _values(text) for offer in _offers_in(value)]
    except ValueError as error:
        raise SetupError(printable(f"{file}: {error}. {_SHAPE}")) from None


def _values(text: str) -> list[Any]:
    try:
        return [strict.loads(text.encode())]
    except Refused as refused:
        whole = refused
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [strict.loads(line.encode())] if line.strip() else []
        except Refused as refused:
            # Only a file whose first line stands alone was meant as JSON Lines.
            raise ValueError(
                f"line {number}: {_cause(refused)}" if values else _cause(whole)
            ) from None
    if not values:
        raise ValueError("it is empty")
    return values


def _cause(refused: Refused) -> str:
    return refused.message.partition(". Send")[0].removeprefix("the message is ").rstrip(".")


def _offers_in(value: Any) -> list[Offered]:
    if type(value) is list:
        return [_offer("tool", item) for item in value]
    if type(value) is not dict:
        raise ValueError("it holds neither an object nor a list")
    if "jsonrpc" in value and type(value.get("result")) is dict:
        value = value["result"]
    offers = []
    for member, kind in _MEMBERS.items():
        if type(items := value.get(member, [])) is not list:
            raise ValueError(f'"{member}" is not a list')
        offers += [_offer(kind, item) for item in items]
    # A definition is scanned whole even if it has a member that a list's wrapper would have.
    if "name" in value:
        offers.append(_offer("tool", value))
    elif "instructions" in value:
        offers.append(Offered("", "instructions", {"description": value["instructions"]}))
    elif not value.keys() & _MEMBERS.keys():
        raise ValueError("it holds no tools or prompts")
    return offers


def _offer(kind: str, definition: Any) -> Offered:
    if type(definition) is not dict or type(definition.get("name")) is not str:
        raise ValueError(f'a {kind} is not an object with a "name"')
    server = definition.get("server")
    return Offered(server if type(server) is str else "", kind, definition)


def _scanned(offers: list[Offered]) -> Iterator[list[Json]]:
    """Each offer's findings."""
    tools: defaultdict[str, set[str]] = defaultdict(set)
    for offer in offers:
        tools[offer.server].update([_name(offer)] if offer.kind == "tool" else [])
    everything = set(tools).union(*tools.values()) - {""}
    others = {server: frozenset(everything - own - {server}) for server, own in tools.items()}
    for offer in offers:
        about = {"kind": offer.kind, "server": offer.server or None}
        findings = scan_definition(offer.definition, others=others[offer.server])
        yield [{"tool": _name(offer), **asdict(finding), **about} for finding in findings]


def _name(offer: Offered) -> str:
    return str(offer.definition.get("name", ""))


def _report(flagged: list[list[Json]], total: int) -> Iterator[str]:
    for found in flagged:
        label = "/".join(filter(None, (found[0]["server"], found[0]["tool"])))
        yield f"{found[0]['kind']} {label}".rstrip()
        for finding in found:
            yield f"  {finding['rule']}: {finding['message']}"
            if finding["detail"]:
                yield f"    {finding['detail']}"
        yield ""
    yield f"{len(flagged)} of {total} definitions flagged."
