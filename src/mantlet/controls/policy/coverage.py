"""Warns of rules that match nothing, and of resources that no record rule covers."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from mantlet.config import Config
from mantlet.system.text import printable

if TYPE_CHECKING:
    from mantlet.controls.policy.authorizer import Policy

log = logging.getLogger("mantlet")

_LISTED_NAMES = 10_000


class Coverage:
    """Each warning is given once."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._names: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._offers: dict[tuple[str, str], frozenset[str]] = {}
        self._said: set[str] = set()
        servers = config.settings.servers
        # If none names a record, their handlers may: the middleware's `authorize` does.
        using = {name for name, server in servers.items() if server.uses_records} or set(servers)
        self._with_records = using if config.settings.records else set()

    def check_policy(self, policy: "Policy", *, is_new: bool = False) -> None:
        if is_new:
            self._said.clear()
        for warning in policy.warnings(self._config, self._offers):
            if warning not in self._said:
                self._said.add(warning)
                log.warning("%s", printable(warning))

    def note_listed(
        self, policy: "Policy", server: str, kind: str, names: Iterable[str], *, is_last: bool
    ) -> None:
        key = server, kind.title()
        if len(seen := self._names[key]) < _LISTED_NAMES:
            seen.update(names)
            if is_last and self._offers.get(key) != frozenset(seen):
                self._offers[key] = frozenset(seen)
                self.check_policy(policy)

    def note_uncovered(self, server: str, uris: Iterable[str]) -> None:
        """Only the scheme is shown, since a URI may hold a private value."""
        if server in self._with_records and (uri := next(iter(uris), None)) is not None:
            self._with_records.remove(server)
            log.warning(
                "%s offers %s: resources that no record rule covers. Guard each template, as in "
                'resources."doc://{id}".args.id = { guard = "record", type = "KIND" }, or declare '
                "it with an empty table if it holds no record.",
                server,
                printable(uri.partition(":")[0][:32]),
            )
