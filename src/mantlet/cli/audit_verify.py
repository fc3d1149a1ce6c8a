"""`mantlet audit verify`: whether the log is as it was written."""

import argparse
from contextlib import closing
from typing import BinaryIO

from mantlet.audit.verify import Tampered, verify
from mantlet.cli.audit_common import lines_of, opened_state, show
from mantlet.cli.terminal import printable
from mantlet.model import SetupError


def configure(check: argparse.ArgumentParser) -> None:
    check.add_argument("--file", metavar="F", help="check this export instead of the state")
    check.set_defaults(action=_verify)


def _verify(args: argparse.Namespace) -> int:
    try:
        if args.file is None:
            with opened_state(args) as store, closing(lines_of(store)) as lines:
                heads = verify(lines)
        else:
            with _open_export(args.file) as file:
                heads = verify(file)
    except Tampered as fault:
        show(f"Tampered: {fault}.")
        return 1
    if not heads:
        show("The log is empty: there is nothing to verify.")
    for chain, head in heads.items():
        show(f"Intact: chain {chain!r}, records 1 to {head.seq}, last hash {head.hash}")
    return 0


def _open_export(name: str) -> BinaryIO:
    try:
        return open(name, "rb")
    except OSError as error:
        raise SetupError(
            f"cannot read {printable(name)}: {error.strerror}. Give --file the output of "
            "`mantlet audit export`."
        ) from None
