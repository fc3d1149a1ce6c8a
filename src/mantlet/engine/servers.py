"""What a front door tells the engine about its servers, and asks about them, outside any call."""

from collections.abc import Callable

from mantlet.controls.pins.stage import PinsStage
from mantlet.engine.decide import CallChecks
from mantlet.engine.refusal import as_refusal
from mantlet.engine.server_rules import ServerRules
from mantlet.model import Json
from mantlet.store import StoreError


class Servers:
    """`kind` is that of a `Listing`, such as "tool". A failure is raised as `Refused`."""

    def __init__(self, checks: CallChecks, pins: PinsStage) -> None:
        self._checks = checks
        self._pins = pins
        self.on_change: list[Callable[[], None]] = []
        """Called when callers' lists may have changed, although no server's has."""
        self.on_credential: list[Callable[[str], None]] = []
        """Told of each credential to hide, so that the engines of later configs hide it too."""
        self.on_stale = pins.on_stale
        """Called when a definition that a front door remembers may have changed unannounced."""

    def add(self, server: str, rules: ServerRules) -> None:
        """Judge by these rules the requests to a server that no config names."""
        self._checks.servers[server] = rules

    def announce_change(self) -> None:
        """The policy or the pins have changed."""
        for listener in self.on_change:
            listener()

    def recognise(self, server: str, own_name: str) -> None:
        """The server has said what it is called, which may choose its profile."""
        self._checks.servers[server].recognise(own_name)

    def hide(self, credential: str) -> None:
        """A server might echo this credential. Only the latest are kept, so call it at each use."""
        for hide in self.on_credential:
            hide(credential)

    async def is_withheld(self, server: str) -> bool:
        """Whether the server may not be started or contacted until a person has reviewed it."""
        try:
            return await self._pins.withholds(server)
        except StoreError:
            return True  # every call fails meanwhile, and says why

    async def count_withheld_tools(self) -> dict[str, int]:
        """By server. Unlike the others, it raises `StoreError`."""
        return await self._pins.count_withheld_tools()

    async def needs_whole_list(self, server: str, kind: str) -> bool:
        """Whether this list is yet to be seen whole, and will then be pinned."""
        try:
            return await self._pins.is_first_use(server, kind)
        except StoreError as error:
            raise as_refusal(error) from None

    async def note_whole_list(self, server: str, kind: str, definitions: list[Json]) -> None:
        """The front door has read every page of a list."""
        try:
            await self._pins.review_whole(server, kind, definitions)
        except StoreError as error:
            raise as_refusal(error) from None
