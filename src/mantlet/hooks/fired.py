"""When each client's hook last fired. A client can have a hook installed, and skip it."""

import time

from mantlet.store import Store, notes

NOTE_SECONDS = 60
"""The time is stored at most this often."""


async def note_fired(store: Store, client: str) -> None:
    """`client` is the word that `mantlet hook` takes."""
    await store.write(lambda tx: notes.write(tx, _name(client), time.time()))


async def last_fired(store: Store, client: str) -> float | None:
    """In Unix seconds, or `None` if it never has."""
    return await store.read(lambda tx: notes.read(tx, _name(client), float))


def _name(client: str) -> str:
    return f"hooks.fired.{client}.1"
