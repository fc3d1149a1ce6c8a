"""The `audit` commands that use the signing key: `key`, `checkpoint` and `prune`."""

import argparse
import asyncio
from contextlib import closing

from mantlet.audit import checkpoints, retention
from mantlet.audit.signers import compare_keys
from mantlet.audit.signing import Signer
from mantlet.cli.audit.common import audit_settings, opened_state
from mantlet.cli.common.progress import Progress
from mantlet.cli.common.styling import say, say_json
from mantlet.config import state_location
from mantlet.store import is_unmade, open_store


def key(args: argparse.Namespace) -> int:
    if (key_file := audit_settings(args).key_file) is not None:
        signer = Signer.from_file(key_file)
    else:  # creates the state, so that the key can be put away before the first call
        state = state_location(args.config)
        with closing(open_store(state, create="://" in state or is_unmade(state))) as store:
            signer = asyncio.run(Signer.open(None, store))
    say(signer.public())
    return 0


def checkpoint(args: argparse.Namespace) -> int:
    with opened_state(args) as store, asyncio.Runner() as runner:
        signer = runner.run(Signer.open(audit_settings(args).key_file, store))
        runner.run(compare_keys(audit_settings(args).key_file, store))
        signer.public()  # imports before the lock is taken
        say_json(runner.run(store.write(lambda tx: checkpoints.write(tx, store.replica, signer))))
    return 0


def prune(args: argparse.Namespace) -> int:
    settings = audit_settings(args)
    is_uploading = settings.s3 is not None
    with opened_state(args) as store, asyncio.Runner() as runner, Progress("Pruning"):
        signer = runner.run(Signer.open(settings.key_file, store))
        runner.run(compare_keys(settings.key_file, store))
        count = runner.run(retention.prune(store, signer, args.before, is_uploading=is_uploading))
    shipped = " that S3 has" if is_uploading else ""
    say(f"Records pruned: {count}. Each chain stays from its last checkpoint{shipped} by then.")
    return 0
