"""Which of the log's entries a person asked for."""

from dataclasses import dataclass
from datetime import datetime

from mantlet.model import Json


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An entry must meet every condition that is given."""

    caller: str | None = None
    """A subject, or a client's name."""
    tool: str | None = None
    """SERVER/TOOL, or a bare name."""
    outcome: str | None = None
    """A call's decision, or how it ended."""
    since: datetime | None = None
    until: datetime | None = None

    def __call__(self, entry: Json) -> bool:
        if entry.get("event") == "unreadable":  # it may have been the very one that is sought
            return True
        return (
            (self.caller is None or self.caller in _callers(entry))
            and (self.tool is None or self.tool in _tools(entry))
            and (self.outcome is None or self.outcome in _outcomes(entry))
            and self._is_in_time(entry)
        )

    def _is_in_time(self, entry: Json) -> bool:
        if self.since is None and self.until is None:
            return True
        try:
            time = datetime.fromisoformat(entry["time"])
            return (self.since or time) <= time <= (self.until or time)
        except (KeyError, TypeError, ValueError):  # a damaged time hides nothing
            return True


def _callers(entry: Json) -> tuple[object, ...]:
    caller = entry.get("caller")
    return (caller.get("subject"), caller.get("client")) if type(caller) is dict else ()


def _tools(entry: Json) -> tuple[object, ...]:
    tool = entry.get("name" if entry.get("kind") == "tool" else "tool")  # a pin has a `kind`
    return () if tool is None else (tool, f"{entry.get('server')}/{tool}")


def _outcomes(entry: Json) -> tuple[object, ...]:
    if entry.get("event") != "decision":
        return ()
    # To its client a denied call is "refused" too.
    outcome = entry.get("outcome")
    return (outcome, "refused" if outcome == "deny" else entry.get("status"))
