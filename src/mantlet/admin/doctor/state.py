"""Whether the states that the examined servers use are sound."""

import contextlib
from collections.abc import Iterable

from mantlet.admin.doctor.findings import Finding
from mantlet.admin.doctor.guarded import Guarded
from mantlet.config import state_location
from mantlet.model import SetupError
from mantlet.store import StoreError, is_unmade, open_store
from mantlet.store.contract import NoState


async def check_states(servers: Iterable[Guarded]) -> list[Finding]:
    """A URL in a config that was only found is not opened."""
    default = state_location(None)
    used = {
        server.config.state: server.is_asked_for or "://" not in server.config.state
        for server in sorted(servers, key=lambda server: server.is_asked_for)
    }
    findings = []
    for state, may_open in (used or {default: True}).items():
        try:
            if (may_open or state == default) and not is_unmade(state):
                with contextlib.closing(open_store(state, create=False)) as store:
                    await store.examine()
        except (SetupError, StoreError, OSError) as error:
            if not (isinstance(error, NoState) and "://" in state):
                findings.append(
                    Finding("fix", "state.damaged", "The state cannot be used.", str(error))
                )
    return findings
