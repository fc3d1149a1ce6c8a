"""Tells a process that its signing key is not the one that the others on its state use."""

import logging

from mantlet.audit.signing import Signer
from mantlet.audit.stored import line_of, parsed
from mantlet.store import Store, notes
from mantlet.store.contract import READ_SECRET

RECENT_CHECKPOINTS = 100
"""After a change of key, the warning ends once this many checkpoints have the new one."""

_LAST = "audit.signer"  # the public key of the last process to start, which may not have signed yet
_IN_STATE = "state"  # stands for the state's own key, which takes a slow import to spell out
_RECENT = f"""SELECT a.record FROM (
    SELECT chain, seq FROM audit_checkpoints ORDER BY time DESC LIMIT {RECENT_CHECKPOINTS}
) c JOIN audit a ON a.chain = c.chain AND a.seq = c.seq"""  # noqa: S608 - a constant


async def compare_keys(key_file: str | None, store: Store) -> None:
    """Warn, and go on: a deliberate change of key looks the same as a mistake."""
    signer = await Signer.open(key_file, store)
    own = _IN_STATE if key_file is None else signer.public()
    last = {value for (value,) in await store.look_up(READ_SECRET, (_LAST,))}
    records = (parsed(line_of(record)) for (record,) in await store.look_up(_RECENT))
    keys = {str(record["key"]) for record in records if "key" in record}
    if last != {own}:
        await store.write(lambda tx: tx.execute(notes.WRITE, (_LAST, own)))
    others = last - {own}
    if keys:
        others |= keys - {signer.public()}
    if others:
        logging.getLogger("mantlet").warning(
            "this process signs the audit log with %s, but others on this state have used another "
            "key. Give every process the same audit.key_file. If you changed the key on purpose, "
            "give `mantlet audit verify` each public key with --key, or it reports tampering.",
            "the state's own key" if key_file is None else f"the key in {key_file}",
        )
