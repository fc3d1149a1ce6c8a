"""`mantlet audit verify`: whether the log is as it was written."""

import argparse
import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import BinaryIO

from mantlet.audit import checkpoints
from mantlet.audit.columns import check_columns
from mantlet.audit.record import Head
from mantlet.audit.verify import Chain, Tampered, Verifier
from mantlet.cli.audit.common import lines_of, open_given, read_into, trusted_keys
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.state import opened_state
from mantlet.cli.common.styling import say, say_json
from mantlet.config import load
from mantlet.model import SetupError
from mantlet.store import Store, Transaction
from mantlet.system.text import printable

_HASH = "SELECT hash FROM audit WHERE chain = ? AND seq = ?"


def configure(check: argparse.ArgumentParser) -> None:
    check.add_argument("--file", metavar="FILE", help="check this export instead of the state")
    check.add_argument(
        "--key",
        metavar="PUBLIC",
        action="append",
        help="what `mantlet audit key` printed, or a file that holds it; repeat for several",
    )
    check.add_argument(
        "--checkpoint",
        metavar="FILE",
        action="append",
        default=[],
        help="checkpoints that were kept elsewhere, one to a line; may be repeated",
    )
    check.add_argument("--s3", action="store_true", help="check against those in [audit.s3] too")
    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.set_defaults(action=_verify)


def _verify(args: argparse.Namespace) -> int:
    if args.s3 and args.config is None:
        raise SetupError("--s3 needs a config with an [audit.s3] table. Name it with -c.")
    try:
        chains, notes, checked = _examine(args)
    except Tampered as fault:
        if args.json:
            where = {"chain": fault.chain or None, "seq": fault.seq or None}
            say_json({"v": 1, "intact": False, "fault": str(fault), **where})
        else:
            say(f"Tampered: {fault}.")
        return 1
    if args.json:
        listed = [
            {
                "chain": name,
                "first": chain.first,
                "last": chain.seq,
                "hash": chain.hash,
                "signed": chain.signed,
            }
            for name, chain in chains.items()
        ]
        found = {"signatures_checked": checked, "chains": listed, "notes": notes}
        say_json({"v": 1, "intact": True, **found})
        return 0
    if not chains:
        say("The log is empty: there is nothing to verify.")
    for name, chain in chains.items():
        _report(name, chain, checked=checked)
    for note in notes:
        say(f"Note: {note}.")
    return 0


def _examine(args: argparse.Namespace) -> tuple[dict[str, Chain], list[str], bool]:
    """The chains, some notes, and whether signatures were checked. Or raises `Tampered`."""
    with ExitStack() as stack, ProgressLine("Verifying") as progress:
        alone = args.file is not None and args.config is None
        store = None if alone else stack.enter_context(opened_state(args))
        keys = trusted_keys(args, store)
        verifier = Verifier(keys)
        # These come first: a checkpoint written after the log was read would not be in it.
        notes = _expect(verifier, args, store)
        if args.file is not None:
            file = stack.enter_context(open_given(args.file, "--file", "export"))
            read_into(verifier, progress.counted(file), partial(_rewound, file))
            if store is not None:
                notes += _against_state(verifier.chains, store)
        elif store is not None:
            lines = progress.counted(stack.enter_context(closing(lines_of(store))))
            read_into(verifier, lines, lambda: stack.enter_context(closing(lines_of(store))))
            asyncio.run(store.examine())  # what is left of a damaged log can be a sound chain
            asyncio.run(check_columns(store))
    if keys is None:
        notes.append("signatures were not checked, only hashes. Give --key or -c to check them")
    return verifier.chains, notes, keys is not None


def _report(name: str, chain: Chain, *, checked: bool) -> None:
    say(f"Intact: chain {name!r}, records {chain.first} to {chain.seq}, last hash {chain.hash}")
    if chain.first > 1:
        say(f"Note: records 1 to {chain.first - 1} were pruned, as a checkpoint states.")
    if chain.signed < chain.seq:
        which = "come after the last checkpoint" if chain.signed else "have no checkpoint at all"
        first = max(chain.signed + 1, chain.first)
        say(f"Note: records {first} to {chain.seq} {which}, so this tail is not signed.")
    elif checked:
        say(f"Signed: up to record {chain.signed}.")


def _rewound(file: BinaryIO) -> Iterator[bytes]:
    if file.seekable():  # from a pipe, those records are reported as not signed
        file.seek(0)
        yield from file


def _expect(verifier: Verifier, args: argparse.Namespace, store: Store | None) -> list[str]:
    count = 0
    for name in args.checkpoint:
        with open_given(name, "--checkpoint", "checkpoint") as file:
            if not (found := verifier.expect(file)):
                raise SetupError(f"{printable(name)} is empty. Give a file with a checkpoint.")
        count += found
    if args.s3 and store is not None:
        from mantlet.audit.s3.upload import kept_checkpoints

        if (s3 := load(args.config, or_hooks=True).settings.audit.s3) is None:
            raise SetupError("--s3 needs an [audit.s3] table in the config. Add one.")
        if not (found := verifier.expect(kept_checkpoints(s3, store))):
            raise SetupError("S3 holds no checkpoint to compare with. Check bucket and prefix.")
        count += found
    if not count:
        return ["a log that was cut short shows only against --checkpoint or --s3"]
    return [f"no kept checkpoint contradicts the log ({count} read)"]


def _against_state(chains: dict[str, Chain], store: Store) -> list[str]:
    """An export may be older than the state, but must hold what was signed by its own time."""
    time = max((chain.time for chain in chains.values()), default="9999")

    def compare(tx: Transaction) -> list[str]:
        notes = []
        heads = checkpoints.heads(tx)
        for name in sorted({*heads, *chains}):
            chain, head = chains.get(name), heads.get(name, Head(0, ""))
            last = Head(chain.seq, chain.hash) if chain else Head(0, "")
            if last.seq > head.seq:
                raise Tampered("unmatched", 0, name, head.seq + 1, last.seq)
            rows = tx.execute(_HASH, (name, last.seq))
            if chain and not rows:
                notes.append(
                    f"the state no longer has record {last.seq} of chain {name!r}, so the export "
                    "could not be compared with it"
                )
            if any(stored != last.hash for (stored,) in rows):
                first = min(chain.signed + 1, last.seq) if chain else 1
                raise Tampered("rewritten", 0, name, first, last.seq)
            if (signed := checkpoints.last_at(tx, name, time)) > last.seq:
                raise Tampered("cut", 0, name, last.seq + 1, signed)
            if head.seq > last.seq:
                notes.append(
                    f"this export is not the whole log: the state also has records {last.seq + 1} "
                    f"to {head.seq} of chain {name!r}. They are newer than it, or were cut off"
                )
        return notes

    return asyncio.run(store.read(compare))
