"""What the servers say that they received, beside what the audit log says was forwarded."""

import asyncio
import os
import sqlite3
import subprocess
from contextlib import closing

from mantlet.audit import AuditLog
from mantlet.store import open_store
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.programs import MANTLET

FULL_SIZE = os.environ.get("SOAK_SIZE") == "full"
"""Set by `scripts/soak.py`."""


class Evidence:
    """One config, whose servers all keep one journal. Each call carries a marker of its own."""

    def __init__(self, folder, state):
        self._state = state
        self._journal = folder / "journal.jsonl"
        self.config = write_config(
            folder,
            {"echo": scripted("handshake", "--journal", self._journal)},
            state=str(state),
            limits={"calls_per_minute": 10_000_000},
        )

    def received(self):
        return [call["params"]["arguments"]["marker"] for call in journal(self._journal)]

    def check(self):
        """The log is intact and holds every call that a server received. Returns its records."""
        command = [*MANTLET, "audit", "verify", "-c", self.config]
        verdict = subprocess.run(command, capture_output=True, text=True)
        assert verdict.returncode == 0, verdict.stdout + verdict.stderr
        with closing(sqlite3.connect(self._state / "mantlet.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        with closing(open_store(str(self._state), create=False)) as store:
            log = asyncio.run(AuditLog.open(store))

        records = audit_records(self.config)
        allowed = {record["digest"] for record in records if record.get("outcome") == "allow"}
        received = self.received()
        assert len(set(received)) == len(received) > 0
        missing = [marker for marker in received if log.digest({"marker": marker}) not in allowed]
        assert not missing, f"{len(missing)} calls have no record, such as {missing[0]}"
        return records
