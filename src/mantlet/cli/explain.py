"""Say why a past call was allowed, held or denied, or what would become of one that you describe.

A described call meets the same checks as a real one, as if its caller had done nothing before. No
server is started, so its schema and pins are left out, and nothing is written to the audit log.

examples:
  mantlet explain                          the latest refusal
  mantlet explain 3fa9 -c mantlet.toml     the decision whose id starts so
  mantlet explain -c mantlet.toml --tool db/query --args '{"sql": "SELECT 1"}' --team sales
  mantlet explain -c mantlet.toml --resource docs/file:///handbook.md --user hr-user
"""

import argparse
import asyncio
from collections.abc import Iterator
from typing import get_args

from mantlet.admin.allow.ways import has_way
from mantlet.admin.explain.described import (
    METHODS,
    Explanation,
    PolicyState,
    described,
    described_claims,
    explain,
)
from mantlet.admin.explain.past import explain_past
from mantlet.admin.unstarted import load_unstarted
from mantlet.cli.common.styling import say_json, say_lines
from mantlet.config.flow import ReadLabel
from mantlet.controls.approvals.approvers import from_teams
from mantlet.identity.local import local_caller
from mantlet.model import Caller, Json, Refused, SetupError
from mantlet.protocol import strict
from mantlet.system.text import printable

_ABOUT_A_CALL = ("args", "claims", "user", "team", "scope", "client", "approved", "label", "signal")
_SINCE = {
    None: "",
    "unchanged": ", unchanged since",
    "changed": ", changed since",
    "broken": ", changed since, and now missing or not valid",
    "unknown": "; give -c FILE to see whether it has changed since",
}


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("id", nargs="?", metavar="ID", help="a decision's id, or its start")
    what.add_argument("--tool", metavar="SERVER/TOOL", help="describe a call of this tool")
    what.add_argument("--prompt", metavar="SERVER/PROMPT", help="or a request for this prompt")
    what.add_argument("--resource", metavar="SERVER/URI", help="or a read of this resource")
    parser.add_argument("-c", "--config", metavar="FILE", help="the config file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    call = parser.add_argument_group("a described call")
    call.add_argument("--args", metavar="JSON", help="its arguments, as an object")
    call.add_argument("--user", metavar="U", help="the caller (default: the OS user)")
    call.add_argument("--team", metavar="T", action="append", help="a team; may be repeated")
    call.add_argument("--scope", metavar="S", action="append", help="a scope; may be repeated")
    call.add_argument("--claims", metavar="JSON", help="the caller's claims, as an object")
    call.add_argument("--client", metavar="C", help="the name that the client gives itself")
    call.add_argument("--approved", action="store_true", help="as if a person had approved it")
    call.add_argument(
        "--label",
        action="append",
        choices=get_args(ReadLabel),
        help="as if the caller had read such content; may be repeated",
    )
    call.add_argument(
        "--signal",
        metavar="S",
        action="append",
        help="as if it had shown this anomaly; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    kind = next((kind for kind in METHODS if getattr(args, kind) is not None), None)
    if kind is not None:
        told = _described(args, kind)
    elif stray := [word for word in _ABOUT_A_CALL if getattr(args, word)]:
        raise SetupError(f"--{stray[0]} describes a call. Add --tool, --prompt or --resource.")
    else:
        told = asyncio.run(explain_past(args.config, args.id))
    if args.json:
        say_json(told)
    else:
        say_lines(*(f"{label:10}{value}" for label, value in _rows(told) if value))
    return 0


def _described(args: argparse.Namespace, kind: str) -> Explanation:
    target: str = getattr(args, kind)
    server, _, name = target.partition("/")
    if args.config is None:
        raise SetupError(f"--{kind} needs the config to judge by. Add -c FILE.")
    if not server or not name:
        raise SetupError(f"--{kind} takes the server, a slash and the name: SERVER/NAME.")
    if kind == "resource" and args.args is not None:
        raise SetupError("a resource takes no arguments. Remove --args.")
    client = args.client or ""
    user = local_caller(client).subject if args.user is None else args.user
    teams, scopes = frozenset(args.team or ()), frozenset(args.scope or ())
    try:
        "".join((target, user, client, *teams, *scopes, *(args.signal or ()))).encode()
    except UnicodeEncodeError:
        raise SetupError("a name on the command line is not valid UTF-8. Retype it.") from None
    arguments = _object("--args", args.args, '{"path": "a.md"}')
    given_claims = _object("--claims", args.claims, '{"level": 3}')
    labels, signals = frozenset(args.label or ()), frozenset(args.signal or ())

    config, unset = load_unstarted(args.config, server)
    settings, policy = config.settings, None
    try:
        claims = described_claims(given_claims, settings)
    except ValueError as error:
        raise SetupError(printable(f"--claims: {error}")) from None
    caller = Caller(f"explain:{user}", user, client, teams, scopes, claims=claims)
    call = described(caller, kind, target, arguments)
    if settings.policy is not None:
        from mantlet.controls.policy.authorizer import Policy

        policy = Policy.load(settings.policy, settings.records, config.declared)
    told = asyncio.run(
        explain(config, policy, call, approved=args.approved, labels=labels, signals=signals)
    )
    own = settings.servers[server]
    told.mode = own.mode or settings.mode
    if told.mode == "report" and told.rule:
        told.notes.append("the server is in report mode, which lets most refused calls through.")
    if own.profile is None:
        told.notes.append("a profile that is recognised only once the server starts is left out.")
    if unset:
        told.notes.append(f"not set, so any root that it would name is missing: {', '.join(unset)}")
    return told


def _object(flag: str, text: str | None, example: str) -> Json:
    try:
        arguments = {} if text is None else strict.loads(text.encode(errors="surrogateescape"))
    except Refused as refused:
        raise SetupError(printable(f"{flag}: {refused}")) from None
    if type(arguments) is not dict:
        raise SetupError(f"{flag} must be a JSON object, such as '{example}'.")
    return arguments


def _rows(told: Explanation) -> Iterator[tuple[str, str | None]]:
    late = ", then refused" if told.status == "refused" else ""
    yield "outcome", told.outcome + late
    yield "rule", told.rule
    yield "message", told.message
    yield "detail", told.detail
    yield "decided", ", ".join(map(str, told.policy_rules))
    if told.approvers:
        yield "needs", f"{from_teams(told.approvers)}, other than the caller"
    yield from (("answer", str(ruling)) for ruling in told.rulings)
    yield "remedy", told.remedy
    if told.id and has_way(told.rule):
        yield "", f"`mantlet allow {told.id}` shows the narrowest change, and makes it."
    for finding in told.findings:
        detail = f" ({finding.detail})" if finding.detail else ""
        yield "reported", f"{finding.rule}: {finding.message}{detail}"
    yield "id", told.id
    yield "time", told.time
    yield "caller", _caller(told.caller)
    yield "labels", ", ".join(told.labels)
    yield "signals", ", ".join(told.signals)
    yield "call", f"{told.method} {told.server}/{told.name}".removesuffix("/")
    yield "arguments", strict.dumps(told.arguments).decode() if told.arguments else None
    for n, use in enumerate(told.resources):
        verdict = f"{use.outcome or '-':7}" if told.id is None and told.policy else ""
        why = ", ".join(str(reason) for reason in (use.rule, *use.policy_rules) if reason)
        yield "" if n else "touches", f"{verdict}{use.action} {use.kind} {use.name}  {why}".rstrip()
    yield "status", told.status
    yield "policy", _policy(told.policy)
    yield from (("note", note) for note in told.notes)


def _caller(caller: Json) -> str:
    parts = [str(caller.get("subject"))]
    for key, value in caller.items():
        if type(value) is dict:
            parts.append(f"{key}: {strict.dumps(value).decode()}")
        elif value and key != "subject":
            parts.append(f"{key}: {', '.join(map(str, value)) if type(value) is list else value}")
    return "; ".join(parts)


def _policy(policy: PolicyState | None) -> str:
    if policy is None:
        return "none"
    file = f" of {policy.file}" if policy.file else ""
    return f"version {policy.version}{file}{_SINCE[policy.now]}"
