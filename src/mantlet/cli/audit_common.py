"""What the `audit` commands share."""

import argparse
import asyncio
import sys
from collections.abc import Generator
from contextlib import closing

from mantlet.audit import reader
from mantlet.cli.terminal import printable
from mantlet.config import state_location
from mantlet.config.audit import AuditSettings, read_table
from mantlet.store import Store, open_store


def opened_state(args: argparse.Namespace) -> closing[Store]:
    return closing(open_store(state_location(args.config), create=False))


def audit_settings(args: argparse.Namespace) -> AuditSettings:
    return AuditSettings() if args.config is None else read_table(args.config)


def lines_of(store: Store) -> Generator[bytes, None, None]:
    pages = reader.pages(store)

    async def next_page() -> list[bytes] | None:
        return await anext(pages, None)

    with asyncio.Runner() as runner:
        while (page := runner.run(next_page())) is not None:
            yield from page


def show(text: str) -> None:
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def show_json(line: bytes) -> None:
    # JSON is UTF-8 whatever the locale says.
    sys.stdout.buffer.write(printable(line.decode(errors="surrogateescape")).encode() + b"\n")
