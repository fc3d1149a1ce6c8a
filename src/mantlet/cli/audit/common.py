"""What the `audit` commands and `learn` share."""

import argparse
import asyncio
from collections.abc import Callable, Generator, Iterable
from typing import BinaryIO

from mantlet.audit import reader
from mantlet.audit.signing import SECRET, Signer, public_key
from mantlet.audit.verify import Verifier
from mantlet.config.audit import AuditSettings, read_table
from mantlet.config.hooks import named_or_own
from mantlet.model import SetupError
from mantlet.store import Store
from mantlet.system.text import printable

_KEY_BYTES = 4096


def audit_settings(args: argparse.Namespace) -> AuditSettings:
    file = named_or_own(args.config)
    return AuditSettings() if file is None else read_table(file)


def lines_of(store: Store) -> Generator[bytes, None, None]:
    pages = reader.pages(store)

    async def next_page() -> list[bytes] | None:
        return await anext(pages, None)

    with asyncio.Runner() as runner:
        while (page := runner.run(next_page())) is not None:
            yield from page


def read_into(
    verifier: Verifier, lines: Iterable[bytes], again: Callable[[], Iterable[bytes]]
) -> None:
    verifier.read(lines)
    if verifier.passed():
        verifier.read_again(again())


def trusted_keys(args: argparse.Namespace, store: Store | None) -> list[str] | None:
    if args.key:
        return [_given_key(text) for text in args.key]
    if store is None:
        return None
    if (key_file := audit_settings(args).key_file) is not None:
        return [Signer.from_file(key_file).public()]
    # Not `Store.secret`, which would make one: verifying changes nothing.
    rows = asyncio.run(store.look_up("SELECT value FROM secrets WHERE name = ?", (SECRET,)))
    try:
        return [Signer(bytes.fromhex(value)).public() for (value,) in rows]
    except (ValueError, TypeError):
        raise SetupError("the state's signing key is damaged. Give --key instead.") from None


def _given_key(text: str) -> str:
    key = public_key(text.encode(errors="replace"))
    if key is None:
        with open_given(text, "--key", "key") as file:
            key = public_key(file.read(_KEY_BYTES))
    if key is None:
        raise SetupError(
            f"{printable(text)} holds no Ed25519 public key. Give --key the output of "
            "`mantlet audit key`."
        )
    return key


def open_given(name: str, option: str, command: str) -> BinaryIO:
    try:
        return open(name, "rb")
    except OSError as error:
        raise SetupError(
            f"cannot read {printable(name)}: {error.strerror}. Give {option} the output of "
            f"`mantlet audit {command}`."
        ) from None
