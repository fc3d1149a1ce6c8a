"""Draft a least-privilege config and Cedar policy from audited use, for a person to review.

The drafts go beside the config, or without -c in the current folder. No file is overwritten, and
nothing is switched on. A log that does not verify exits with 1.

examples:
  mantlet learn -c mantlet.toml --since 7d
  mantlet learn                                        servers behind `mantlet run -- COMMAND`
  mantlet learn -c mantlet.toml --replay new.cedar     what would this policy change?
"""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime

from mantlet.admin.learn import draft, setting
from mantlet.admin.learn.calls import Joiner, Past
from mantlet.admin.learn.replay import CHANGES, Replay
from mantlet.admin.learn.unconfigured import LoggedServers
from mantlet.audit.verify import Tampered, Verifier
from mantlet.cli.audit.common import lines_of, read_into, trusted_keys
from mantlet.cli.common.options import read_stretch, time_text
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.state import opened_state
from mantlet.cli.common.styling import say_json, say_lines
from mantlet.config.text import read_text
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import SetupError
from mantlet.store import Store
from mantlet.system.text import counted

_SHOWN_GROUPS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--config", metavar="FILE", help="the config to narrow, and whose log to read")
    add("--since", metavar="TIME", type=time_text, help="an ISO time, or how long ago: 15m, 2h, 7d")
    add("--until", metavar="TIME", type=time_text, help="the same, for the end of the stretch")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--by-team", action="store_true", help="permit each caller's teams, not the caller")
    either("--replay", metavar="POLICY", help="write nothing: show what this policy would change")
    add("--key", metavar="PUBLIC", action="append", help="as for `mantlet audit verify`")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    read_stretch(args)
    with opened_state(args) as store:
        try:
            (_learn if args.replay is None else _replay)(args, _Log(args, store))
        except Tampered as fault:
            message = f"the audit log does not verify, so it is not used: {fault}."
            print(f"mantlet: {message}", file=sys.stderr)
            return 1
    return 0


class _Log:
    def __init__(self, args: argparse.Namespace, store: Store) -> None:
        self._args = args
        self._store = store
        # The log is read more than once, and a running gateway adds to it meanwhile.
        self._until = args.until or datetime.now(UTC)

    def read(self, doing: str, take: Callable[[Past], None], *, verify: bool = True) -> None:
        joiner = Joiner(take, self._args.since, self._until)
        verifier = Verifier(trusted_keys(self._args, self._store))
        with ExitStack() as stack, ProgressLine(doing) as progress:

            def lines() -> Iterator[bytes]:
                return stack.enter_context(closing(lines_of(self._store)))

            def fed() -> Iterator[bytes]:
                for line in progress.counted(lines()):
                    yield line  # to the verifier first
                    joiner.feed(line)

            if verify:
                read_into(verifier, fed(), lines)
            else:
                for _ in fed():
                    pass
        joiner.finish()


def _start(args: argparse.Namespace, log: _Log) -> draft.Start:
    if args.config is not None:
        config = setting.read(args.config)
        return draft.Start(config, read_text(str(config.file)), str(config.file))
    survey = LoggedServers()
    log.read("Finding the servers", survey.take)
    if not survey.servers:
        raise _nothing()
    return survey.start(os.path.abspath("mantlet.toml"))


def _nothing() -> SetupError:
    return SetupError(
        "the audit log has no allowed call in that time. Do some work through Mantlet, widen "
        "--since and --until, or name the gateway's config with -c."
    )


def _learn(args: argparse.Namespace, log: _Log) -> None:
    start = _start(args, log)
    drafter = draft.Drafter(start, by_team=args.by_team)
    log.read("Learning", drafter.tally.take)
    if not drafter.tally.uses:
        raise _nothing()
    made = drafter.draft()
    replay = Replay(made.policy, drafter.setting)
    log.read("Replaying", replay.take, verify=False)
    draft.write(made, like=start.file)
    if args.json:
        files = {"config": made.config_file, "policy": made.policy_file}
        about = {"narrowed": made.narrowed, "notes": made.notes, "replay": replay.json()}
        say_json({"v": 1, **files, **about})
        return
    config, policy = _path(made.config_file), _path(made.policy_file)
    lines = [f"The log verifies. Wrote {config} and {policy}."]
    for title, items in (("Narrowed in the config:", made.narrowed), ("Notes:", made.notes)):
        lines += ["", title, *(f"  {item}" for item in items)] if items else []
    original = "" if args.config is None else f" -c {_path(start.file)}"
    ends = {"since": args.since, "until": args.until}
    stretch = "".join(f" --{end} {time:%Y-%m-%dT%H:%M:%S%z}" for end, time in ends.items() if time)
    lines += [
        "",
        *_changes(replay, "the draft"),
        "",
        "Nothing is switched on. To adopt the draft:",
        f"  1. Read {policy}, and delete what should not have happened.",
        f"  2. mantlet learn{original}{stretch} --replay {policy}",
        f"  3. mantlet check -c {config}",
        f"  4. Start the gateway with -c {shlex.quote(made.config_file)}",
    ]
    if args.config is None:
        lines.append("     In each client's entry: mantlet run -c THAT_FILE --server NAME")
    say_lines(*lines)


def _replay(args: argparse.Namespace, log: _Log) -> None:
    config = _start(args, log).config
    settings = config.settings
    policy = Policy.load(os.path.expanduser(args.replay), settings.records, config.declared)
    replay = Replay(policy, setting.ConfiguredServers(settings.servers))
    log.read("Replaying", replay.take)
    if args.json:
        say_json({"v": 1, **replay.json()})
    else:
        say_lines(*_changes(replay, args.replay))


def _changes(replay: Replay, policy: str) -> Iterator[str]:
    calls = counted(replay.calls, "call")
    yield f"Replayed {calls} against {policy}: {replay.unchanged:,} unchanged."
    for change in filter(replay.counts.get, CHANGES):
        yield f"{change.replace('_', ' ').capitalize()}: {replay.counts[change]:,}"
        groups = replay.groups(change)[:_SHOWN_GROUPS]
        for group in groups:
            what = ": ".join(filter(None, (group.call, group.resource, group.reason)))
            yield f"  {group.count:>6,}  {group.caller}  {what}  ({', '.join(group.examples)})"
        if rest := replay.counts[change] - sum(group.count for group in groups):
            yield f"  {rest:>6,}  others; --json lists more"


def _path(file: str) -> str:
    here = os.getcwd()
    return shlex.quote(os.path.relpath(file) if setting.holds(here, file) else file)
