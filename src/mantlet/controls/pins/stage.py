"""Withholds what a server has changed, until a person has accepted it. Report mode does too."""

import asyncio
import logging
import os
import shlex
from collections.abc import Callable
from functools import partial
from typing import Self, cast

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.controls.pins import (
    Kind,
    PinEntry,
    PinLedger,
    notice,
    place_of,
    rows,
    scopes,
    upgrades,
)
from mantlet.controls.pins.entry import NAMED
from mantlet.controls.pins.launch import launches, pinned_servers, reviews_upgrades
from mantlet.controls.pins.review import SHADOWING, OnWithheld, PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.model import Json, Listing, Refused, Request, objects_at
from mantlet.protocol.strict import canonical
from mantlet.store import Store, StoreError, Transaction
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

_KINDS: dict[str, Kind] = {"tool": "tool", "prompt": "prompt", "prompt_completion": "prompt"}
"""What is pinned, by the kind of a request or of a listing."""
# A refusal reaches the model, so it repeats nothing that the server wrote.
_REASONS = {
    "pin.changed": "has changed since it was pinned",
    "pin.new": "has appeared since its server was first used",
    "pin.flagged": "was flagged by the scanner",
    SHADOWING: "has a name that passes for another server's",
}
_EVERY_SECONDS = 0.5


class PinsStage:
    """Compares what servers offer with their pins, and follows what people accept."""

    def __init__(self, config: Config, store: Store, audit: AuditLog, tell: OnWithheld) -> None:
        self._servers = pinned_servers(config)
        self._store = store
        self._scope = ""
        self._launches = launches(config, audit.digest) if self._servers else {}
        self._reviewer = PinReviewer(store, audit, self._launches, tell)
        option = f" -c {shlex.quote(config.file)}" if config.file else ""
        commands = f"`mantlet pins diff{option}` and `mantlet pins accept{option}`"
        self._remedy = f"A person can review it with {commands}"
        self._command = f"mantlet pins{option}"
        self._noticed = {
            name
            for name in self._servers
            if reviews_upgrades(config, config.settings.servers[name])
        }
        """The servers whose list of tools tells the model what is withheld or gone."""
        self._upgraded: set[str] = set()
        """The wrapped servers whose version has changed. They run, but only to be listed."""
        self._relaunched: set[str] = set()
        """The servers whose launch command has changed. They are not started."""
        self._passed: dict[tuple[str, Kind, str], Json] = {}
        """The very objects that were found to match their pins."""
        self._baselines: set[PinGroup] = set()
        self._revision = 0
        self.on_stale: list[Callable[[], None]] = []
        """Called when a definition that the gateway remembers may have changed unannounced."""
        self._background = Background()

    @classmethod
    async def open(cls, config: Config, store: Store, audit: AuditLog, tell: OnWithheld) -> Self:
        self = cls(config, store, audit, tell)
        if self._servers:
            place = place_of(config)
            self._scope = await store.write(lambda tx: scopes.claim(tx, place, self._launches))
        path = config.settings.pins
        if path is not None and not os.path.exists(path):  # noqa: ASYNC240 - once, at the start
            log.warning("%s does not exist, so servers are trusted on first use.", path)
        elif self._servers and path is not None:
            from mantlet.controls.pins.file import read

            for server, items in read(path).items():
                if server in self._servers:
                    given = cast("list[tuple[Kind, str, Json]]", items)
                    await PinLedger(store, audit).seed(self._scope, server, given)
        self._revision = await self._revision_of(self._scope)
        for server in self._servers:
            # What is wrapped is its own scope, so it differs only by the folder that it is in.
            command = PinGroup(self._scope, server, "command")
            if not config.file and server in self._noticed:
                carry = partial(upgrades.carry_over, command=command, launch=self._launches[server])
                if await store.write(carry):
                    self._upgraded.add(server)
                    await self._awaits_upgrade(server)
            if not config.file and await self._has_baseline(command):
                continue
            if await self._review(server, "command", {"": self._launches[server]}, whole=True):
                self._relaunched.add(server)
        return self

    async def review(self, request: Request) -> Refused | None:
        """Why a request's tool or server is withheld, if it is. A change is put up for review."""
        server, name, definition = request.server, request.name, request.definition
        # The gateway answers handshakes and lists with nothing, so that a client stays connected.
        is_relaunched = server in self._relaunched and request.kind != "listing"
        if is_relaunched and await self.withholds(server):
            return self._refusal("pin.changed", f"the launch command or URL of {server}")
        is_upgraded = server in self._upgraded and request.kind != "listing"
        if is_upgraded and await self._awaits_upgrade(server):
            return Refused("pin.changed", await self._notice(server))
        if name == notice.TOOL and definition is None and server in self._noticed:
            return Refused("pin.changed", await self._notice(server) or notice.OVER)
        kind = _KINDS.get(request.kind)
        if kind is None or definition is None or server not in self._servers:
            return None
        passed = self._passed.get(key := (server, kind, name))
        if passed is definition:
            return None
        if passed is not None and canonical(passed) == canonical(definition):
            self._passed[key] = definition
        elif withheld := await self._review(server, kind, {name: definition}, whole=False):
            return self._refusal(_rule(withheld[name]), f"this {kind}")
        return None

    async def listed(self, server: str, message: Json, listing: Listing, advice: str = "") -> Json:
        """A list without what is withheld. With `advice`, a notice names no command."""
        member = listing.member
        if server not in self._servers:
            return message
        if listing.kind == "instructions":
            offered = {"": {"description": message[member]}} if message.get(member) else {}
            if await self._review(server, "instructions", offered, whole=True):
                return {key: value for key, value in message.items() if key != member}
        if (kind := _KINDS.get(listing.kind)) is None:
            return message
        offered = {}
        for item in objects_at(message, member):
            if type(item.get("name")) is str:
                offered.setdefault(item["name"], item)
        whole = listing.is_first and listing.is_last
        if not whole and await self.is_first_use(server, kind):
            return {**message, member: []}  # the gateway reads all pages, and then asks again
        withheld = await self._review(server, kind, offered, whole=whole)
        shown = [offered[name] for name in offered if name not in withheld]
        if await self._awaits_upgrade(server):
            shown = []
        is_noticed = kind == "tool" and listing.is_last and server in self._noticed
        if is_noticed and (text := await self._notice(server)):
            log.warning("%s", text)
            shown.append(notice.tool(text, advice))
        return {**message, member: shown}

    async def review_whole(self, server: str, listed: str, definitions: list[Json]) -> None:
        """The gateway has read every page of a list."""
        if server in self._servers and (kind := _KINDS.get(listed)):
            await self._review(server, kind, {one["name"]: one for one in definitions}, whole=True)

    async def is_first_use(self, server: str, listed: str) -> bool:
        """Whether this list is yet to be seen whole, and will then be trusted."""
        kind = _KINDS.get(listed)
        if kind is None or server not in self._servers or server in self._relaunched:
            return False
        return not await self._has_baseline(PinGroup(self._scope, server, kind))

    async def count_withheld_tools(self) -> dict[str, int]:
        """By server. One whose launch has changed has all of its known tools withheld."""

        def count(tx: Transaction, server: str) -> int:
            group = PinGroup(self._scope, server, "tool")
            tools = rows.read(tx, group).values()
            if any(row.offered for row in rows.read(tx, group._replace(kind="command")).values()):
                return len(tools)
            return sum(row.offered not in (None, rows.GONE) for row in tools)

        return await self._store.read(lambda tx: {name: count(tx, name) for name in self._servers})

    def watch(self, changed: Callable[[], None]) -> None:
        if self._servers:
            self._background.spawn(self._watch(changed))

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()

    async def _review(
        self, server: str, kind: Kind, offered: dict[str, Json], *, whole: bool
    ) -> dict[str, PinEntry]:
        group, revision = PinGroup(self._scope, server, kind), self._revision
        if server in self._relaunched:
            return {}  # the gateway has answered in its place, which says nothing about it
        notes_removals = kind in NAMED and server in self._noticed
        withheld = await self._reviewer.withheld(ServerOffer(group, offered, whole, notes_removals))
        for name, definition in offered.items():
            if name in withheld or revision != self._revision:
                self._passed.pop((server, kind, name), None)
            else:
                self._passed[server, kind, name] = definition
        if whole and withheld:
            log.warning("%s: %d withheld (%s). %s", server, len(withheld), kind, self._remedy)
        return withheld

    async def _awaits_upgrade(self, server: str) -> bool:
        if server in self._upgraded and not await self._launch_differs(server):
            self._upgraded.discard(server)
        return server in self._upgraded

    async def _launch_differs(self, server: str) -> bool:
        group, launch = PinGroup(self._scope, server, "command"), {"": self._launches[server]}
        return bool(await self._reviewer.withheld(ServerOffer(group, launch, whole=True)))

    async def _notice(self, server: str) -> str:
        tools = PinGroup(self._scope, server, "tool")
        return await self._store.read(partial(notice.text, tools=tools, command=self._command))

    async def _has_baseline(self, group: PinGroup) -> bool:
        read = partial(rows.has_baseline, group=group)
        if group not in self._baselines and await self._store.read(read):
            self._baselines.add(group)
        return group in self._baselines

    async def withholds(self, server: str) -> bool:
        """Whether the server's launch command or URL still waits for a person."""
        if server in self._relaunched and not await self._launch_differs(server):
            self._relaunched.discard(server)
        return server in self._relaunched

    async def _watch(self, changed: Callable[[], None]) -> None:
        seen = 0
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            try:
                withheld = await self._revision_of(self._scope + rows.WITHHELD)
                revision = await self._revision_of(self._scope)
            except StoreError:
                continue  # every call fails meanwhile, and says why
            if withheld != seen:  # perhaps by another gateway, on a server that we share
                seen = withheld
                self._passed.clear()
                for forget in self.on_stale:
                    forget()
            if revision != self._revision:
                self._revision = revision
                self._passed.clear()
                changed()

    async def _revision_of(self, scope: str) -> int:
        return await self._store.read(partial(rows.revision, scope=scope))

    def _refusal(self, rule: str, subject: str) -> Refused:
        return Refused(rule, f"{subject} {_REASONS[rule]}. {self._remedy}")


def _rule(entry: PinEntry) -> str:
    if any(finding.rule == SHADOWING for finding in entry.findings):
        return SHADOWING
    return f"pin.{entry.status}"
