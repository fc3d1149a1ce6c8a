"""Validate a config and its policy, run the policy's tests, and show what would be guarded.

No server is started and no record is looked up. A mistake or a failed test exits with 2 and
names the file and the line. A config that needs an extra that is not installed fails too.

examples:
  mantlet check -c mantlet.toml
  mantlet check -c mantlet.toml --json
  mantlet check --schema > mantlet.schema.json   then start the config with this line:
                                                 #:schema ./mantlet.schema.json
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from mantlet.cli.common.styling import say_json, say_lines
from mantlet.config import Config, extras, load, sandbox
from mantlet.config.arguments import BUILT_IN
from mantlet.config.hooks import is_user_config
from mantlet.config.profiles import ANY_TOOL
from mantlet.config.settings import PlainArgument, ServerSettings, Settings
from mantlet.guards.contract import GuardSettings
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.shell.settings import ShellArgument
from mantlet.model import Json, SetupError
from mantlet.system.text import printable

if TYPE_CHECKING:
    from mantlet.controls.policy.authorizer import Policy


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("-c", "--config", metavar="FILE", help="the config file")
    what.add_argument("--schema", action="store_true", help="print the JSON Schema of a config")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    if args.schema:
        from mantlet.config import json_schema

        sys.stdout.write(json_schema.text())
        return 0
    config = load(args.config, or_hooks=True, with_entries=True, needs_roots=True)
    extras.require(config)
    settings = config.settings
    policy = [*_policy(config), *_console(settings)]
    if not is_user_config(args.config):
        policy += (
            f"warning: servers.{name} has no command, url or builtin, so only protect() can use it."
            for name, server in settings.servers.items()
            if server.is_for_entry
        )
    if args.json:
        say_json(_listing(config, policy))
        return 0
    lines = [f"{args.config} is valid.", f"state: {config.state_shown}", *policy]
    for kind, record in settings.records.items():
        attributes = ", ".join(f"{name} ({held})" for name, held in record.attributes.items())
        lines.append(f"record {kind}: {attributes or 'no attributes'}")
    for name, server in settings.servers.items():
        lines += ["", f"server {name}", *(f"  {line}" for line in _server(server, settings))]
    say_lines(*lines)
    return 0


def _listing(config: Config, policy: list[str]) -> Json:
    """Each key is chosen: the settings hold expanded secrets."""
    settings = config.settings
    servers = [
        {
            "name": name,
            "kind": _kind(server),
            "mode": server.mode or settings.mode,
            "profile": server.profile,
            "roots": server.roots,
            "sandbox": sandbox.tiers_of(server) if server.builtin == "code" else server.sandbox,
            "guards": {tool: entry.args for tool, entry in server.tools.items() if entry.args},
            "filters": {
                tool: entry.filter.type for tool, entry in server.tools.items() if entry.filter
            },
            "resources": {uri: entry.args for uri, entry in server.resources.items() if entry.args},
            "warnings": _warnings(_server(server, settings)),
        }
        for name, server in settings.servers.items()
    ]
    return {
        "v": 1,
        "file": config.file,
        "state": config.state_shown,
        "policy": settings.policy,
        "policy_tests": settings.policy_tests,
        "records": {kind: record.attributes for kind, record in settings.records.items()},
        "servers": servers,
        "warnings": _warnings(policy),
    }


def _warnings(lines: Iterable[str]) -> list[str]:
    return [line.removeprefix("warning: ") for line in lines if line.startswith("warning: ")]


def _policy(config: Config) -> Iterator[str]:
    settings = config.settings
    if settings.policy is None:
        yield "policy: none, so the local caller may do what the guards allow"
        return
    from mantlet.controls.policy.authorizer import Policy

    policy = Policy.load(settings.policy, settings.records, config.declared)
    yield f"policy: {settings.policy} (rules: {policy.rule_count}, version: {policy.version})"
    for rule, team in policy.approvers:
        yield f'rule {rule}: needs an approver from the team "{team}", other than the caller'
    if settings.policy_tests:
        yield _tests(settings.policy_tests, config, policy)
    if not policy.rule_count:
        yield "warning: the policy has no rules, so it denies every tool call."
    offers = {
        (name, "Tool"): BUILT_IN[server.builtin]
        for name, server in settings.servers.items()
        if server.builtin
    }
    yield from (f"warning: {warning}" for warning in policy.warnings(config, offers))


def _console(settings: Settings) -> Iterator[str]:
    if (console := settings.console) is None:
        return
    approvers, admins = (
        ", ".join(teams) or "none" for teams in (console.approvers, console.admins)
    )
    yield f"console: {console.url} (approvers: {approvers}; admins: {admins})"
    if settings.auth is None or settings.auth.browser is None:
        yield "warning: nobody can sign in to the console. Add [auth.browser]."


def _tests(file: str, config: Config, policy: "Policy") -> str:
    import asyncio

    from mantlet.admin.policy_tests import run as policy_tests

    count, failures = asyncio.run(policy_tests.run(file, config, policy))
    if failures:
        lines = [f"{len(failures)} of {count} policy tests failed.", *failures]
        raise SetupError("\n".join(map(printable, lines)))
    return f"policy tests: {count} passed ({file})"


def _kind(server: ServerSettings) -> str:
    # Neither the command nor the URL is shown: either may hold an expanded secret.
    if server.is_for_entry:
        return "entry"
    return f"builtin {server.builtin}" if server.builtin else "url" if server.url else "command"


def _server(server: ServerSettings, settings: Settings) -> Iterator[str]:
    yield f"kind: {_kind(server)}"
    yield f"mode: {server.mode or settings.mode}"
    inherited = "as the client's entry says" if server.is_for_entry else ""
    yield f"profile: {server.profile or inherited or 'none recognised before the server starts'}"
    yield f"roots: {', '.join(server.roots) or inherited or 'none'}"
    yield from _sandbox(server)
    guarded = {tool: entry.args for tool, entry in server.tools.items() if entry.args}
    yield "guarded tools:" if guarded else "guarded tools: none"
    for tool, arguments in guarded.items():
        for name, guard in arguments.items():
            yield f"  {'any other tool' if tool == ANY_TOOL else tool}({name}): {_guard(guard)}"
    for tool, entry in server.tools.items():
        if entry.filter:
            yield f"filtered results: {tool}, by {entry.filter.type} records"
    for template, resource in server.resources.items():
        for name, guard in resource.args.items():
            yield f"guarded resource: {template} ({name}): {_guard(guard)}"
    if server.uses_records and not (server.resources or server.builtin):
        yield "guarded resources: none, so no record rule covers a resource that it may offer"
    if server.is_for_entry:  # which may bring the roots, or the guards for them
        return
    guards = [guard for arguments in guarded.values() for guard in arguments.values()]
    if not server.roots and any(
        isinstance(guard, PathArgument) and not guard.anywhere for guard in guards
    ):
        yield 'warning: with no roots, every path is refused. Add roots = ["FOLDER"].'
    held = server.sandbox or any(
        isinstance(guard, PathArgument | ShellArgument) for guard in guards
    )
    if server.roots and not held:
        yield 'warning: no argument is held to the roots. Add a path guard, or profile = "paths".'


def _sandbox(server: ServerSettings) -> Iterator[str]:
    """Whether this host has the tier is found out only when the server starts."""
    if server.builtin == "code":
        tiers = sandbox.tiers_of(server)
        yield f"sandbox: {', '.join(f'{tier} for {tool}' for tool, tier in tiers.items())}"
        packages = f"the packages {', '.join(server.packages)}" if server.packages else None
        offered = " and ".join(filter(None, (server.python, packages)))
        yield f"python: {offered or 'the standard library only'}"
        if tiers["run_shell"] == "wasm":
            yield "warning: wasm runs only Python, so run_shell is refused."
    elif server.command or server.sandbox:
        yield f"sandbox: {server.sandbox or 'none'}"
    if server.builtin == "code" or server.sandbox:
        yield f"inputs: {', '.join(server.inputs) or 'none'}"
        limits = [f"{word}={value}" for word, value in sandbox.given_limits(server).items()]
        yield f"limits beside the defaults: {', '.join(limits) or 'none'}"


def _guard(argument: GuardSettings | PlainArgument) -> str:
    words = [f"{argument.__struct_config__.tag or 'no'} guard"]
    for name, value in asdict(argument).items():
        if value == () and name in ("allow", "allow_hosts", "allow_tables"):
            words.append(f"{name}=nothing")  # an empty list refuses all; an absent one does not
        elif value:
            shown = " ".join(map(str, value)) if isinstance(value, tuple) else value
            words.append(name if value is True else f"{name}={shown}")
    return ", ".join(words)
