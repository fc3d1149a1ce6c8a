"""Read, export and verify the audit log. Reading does not hold up a running gateway.

examples:
  mantlet audit log                        the latest calls, one to a line
  mantlet audit log -n 200 --json          more of them, as JSON Lines
  mantlet audit log --search budget.xlsx   those with this text in them
  mantlet audit export > audit.jsonl       every record
  mantlet audit export --after 120 -f      those after the 120th, and then each new one
  mantlet audit verify -c mantlet.toml     check the log of that config's state
  mantlet audit verify --file audit.jsonl  check an export's hashes; needs no state
  mantlet audit key > audit.pub            the public key
  mantlet audit checkpoint >> kept.jsonl   sign now; keep the line somewhere else
  mantlet audit verify --file audit.jsonl --key audit.pub --checkpoint kept.jsonl
  mantlet audit prune --before 2026-01-01  remove older records

`verify` exits with 0 if the log is intact, 1 if it was tampered with, and 2 if it cannot tell.
"""

import argparse
import asyncio
from contextlib import closing

from mantlet.audit import checkpoints, retention
from mantlet.audit.signing import Signer, compare_keys
from mantlet.cli.audit import export as audit_export
from mantlet.cli.audit import log as audit_log
from mantlet.cli.audit import verify
from mantlet.cli.audit.common import audit_settings
from mantlet.cli.common import options
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.state import opened_state
from mantlet.cli.common.styling import say, say_json
from mantlet.config import state_location
from mantlet.store import Store, is_unmade, open_store


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    log = actions.add_parser("log", help="show the latest calls")
    audit_log.configure(log)
    export = actions.add_parser("export", help="print every record, as JSON Lines")
    audit_export.configure(export)
    check = actions.add_parser("verify", help="check the hashes and signatures")
    verify.configure(check)
    key = actions.add_parser("key", help="print the public key that checkpoints are signed with")
    key.set_defaults(action=_key)
    sign = actions.add_parser("checkpoint", help="sign the log now, and print the checkpoint")
    sign.set_defaults(action=_checkpoint)
    prune = actions.add_parser("prune", help="remove old records; the rest stays verifiable")
    prune.add_argument(
        "--before",
        metavar="TIME",
        type=options.moment,
        required=True,
        help="an ISO time (UTC unless it says), or this long ago: 90d",
    )
    prune.add_argument(
        "--shrink",
        action="store_true",
        help="then give the free space back to the disk; calls wait meanwhile, and may be refused",
    )
    prune.set_defaults(action=_prune)
    for action in (log, export, check, key, sign, prune):
        options.add_state(action)


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args)
    return status


def _key(args: argparse.Namespace) -> int:
    if (key_file := audit_settings(args).key_file) is not None:
        signer = Signer.from_file(key_file)
    else:  # creates the state, so that the key can be put away before the first call
        state = state_location(args.config)
        with closing(open_store(state, create="://" in state or is_unmade(state))) as store:
            signer = asyncio.run(Signer.open(None, store))
    say(signer.public())
    return 0


def _checkpoint(args: argparse.Namespace) -> int:
    with opened_state(args) as store, asyncio.Runner() as runner:
        signer = runner.run(Signer.open(audit_settings(args).key_file, store))
        runner.run(compare_keys(audit_settings(args).key_file, store))
        signer.public()  # imports before the lock is taken
        say_json(runner.run(store.write(lambda tx: checkpoints.write(tx, store.replica, signer))))
    return 0


def _prune(args: argparse.Namespace) -> int:
    settings = audit_settings(args)
    is_uploading = settings.s3 is not None
    with opened_state(args) as store, asyncio.Runner() as runner, ProgressLine("Pruning"):
        signer = runner.run(Signer.open(settings.key_file, store))
        runner.run(compare_keys(settings.key_file, store))
        count = runner.run(retention.prune(store, signer, args.before, is_uploading=is_uploading))
        sizes = runner.run(_shrink(store)) if args.shrink else None
    in_s3 = " that S3 has" if is_uploading else ""
    say(f"Records pruned: {count}. Each chain stays from its last checkpoint{in_s3} by then.")
    if sizes:
        say(f"The state took {sizes[0] / 1e6:,.1f} MB, and now takes {sizes[1] / 1e6:,.1f} MB.")
    return 0


async def _shrink(store: Store) -> tuple[int, int]:
    before = await store.size()
    await store.shrink()
    return before, await store.size()
