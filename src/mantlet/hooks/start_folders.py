"""Where the user started each conversation, which says what its project is.

A tool's own working folder cannot say that, because the model chooses it.
"""

import hashlib

from mantlet.hooks.event import Event
from mantlet.store import Store, Transaction, notes

_NOTE = "hooks.start_folders.1"
_CONVERSATIONS = 256
"""The folder of an older one is noted again when it is resumed, or at its next prompt."""


async def note_start(store: Store, event: Event) -> None:
    """A prompt's folder counts only if no other is known: it can follow the model's `cd`."""
    key = _key(event)

    def write(tx: Transaction) -> None:
        folders = _read(tx)
        folders.pop(key, None)
        notes.write(tx, _NOTE, dict([*folders.items(), (key, event.cwd)][-_CONVERSATIONS:]))

    if event.is_opened or key not in await store.read(_read):
        await store.write(write)


async def start_folder(store: Store, event: Event) -> str:
    """That of the event's conversation, or else the event's own folder."""
    return (await store.read(_read)).get(_key(event), event.cwd)


def _read(tx: Transaction) -> dict[str, str]:
    return notes.read(tx, _NOTE, dict[str, str]) or {}


def _key(event: Event) -> str:
    return hashlib.sha256(event.conversation.encode()).hexdigest()[:16]
