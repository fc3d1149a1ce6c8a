"""Finds a name that passes for another server's. An equal name is legal."""

from collections.abc import Collection
from functools import cached_property

from mantlet.model import Finding
from mantlet.scan import skeleton

RULE = "pin.shadowing"


class Neighbours:
    """The other configured servers, and the names that they have pinned."""

    def __init__(self, servers: Collection[str], pinned: Collection[tuple[str, str]]) -> None:
        self._prefixes = {skeleton(f"{server}__"): server for server in servers}
        self._pinned = [(server, name) for server, name in pinned if server in servers]
        self.names = {*servers, *(name for _, name in self._pinned)}

    def shadowed_by(self, name: str, *, is_pinned: bool) -> Finding | None:
        if not self._prefixes:
            return None
        looks = skeleton(name)
        for prefix, server in self._prefixes.items():
            if looks.startswith(prefix):
                return Finding(RULE, f"its name passes for one of the server {server}.")
        for server, other in self._by_looks.get(looks, ()):
            if _imitates(name, other, is_pinned=is_pinned):
                return Finding(RULE, f"its name looks like one of the server {server}.", other)
        return None

    @cached_property
    def _by_looks(self) -> dict[str, list[tuple[str, str]]]:
        found: dict[str, list[tuple[str, str]]] = {}
        for server, name in self._pinned:
            found.setdefault(skeleton(name), []).append((server, name))
        return found


def _imitates(name: str, other: str, *, is_pinned: bool) -> bool:
    """Of two look-alikes, the one outside ASCII is the imitation, or else the later one."""
    if name.isascii() != other.isascii():
        return other.isascii()
    return not is_pinned and _plain(name) != _plain(other)


def _plain(name: str) -> str:
    """Honest servers differ in these ways: `get-user` and `Get_User` are one name."""
    return name.lower().replace("-", "_")
