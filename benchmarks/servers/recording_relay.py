"""`recording_relay.py STATE COMMAND...` is the bare relay, with the two commits that a call needs.

Before it passes on a call or its answer, it commits an audit record and the caller's row to
Mantlet's own store. Both are of the usual size. It checks nothing, so no gateway that keeps this
log can be faster.
"""

import asyncio
import sys

import uvloop
from bare_relay import relay, send

from mantlet.audit import AuditLog
from mantlet.store import open_store

RECORD = {"filler": "x" * 260}
CALLER = "INSERT INTO callers VALUES ('one', '', '', 0, ?) "
CALLER += "ON CONFLICT (id) DO UPDATE SET standing = excluded.standing"


async def main(state, *command):
    store = open_store(state)
    audit = await AuditLog.open(store)
    under_way = set()

    async def record_and_send(message, sink):
        event = "decision" if "method" in message else "result"

        def change(tx):
            audit.append_portable(tx, event, RECORD)
            tx.execute(CALLER, (f"{event} {message.get('id')}".ljust(600),))

        await store.record(change, in_a_crowd=False)
        send(message, sink)

    def forward(message, sink):
        under_way.add(task := asyncio.create_task(record_and_send(message, sink)))
        task.add_done_callback(under_way.discard)

    await relay(command, forward)
    store.close()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
