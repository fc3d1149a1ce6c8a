"""Guesses from one definition what its tool does. The words are in `words.toml`."""

from typing import Literal

from mantlet.config.flow import Label
from mantlet.config.inference.arguments import TextArgument, takes_text, text_arguments
from mantlet.config.inference.words import (
    TEXT_LENGTH,
    description_of,
    has_any,
    verbs_in,
    vocabulary,
)
from mantlet.config.tools import Destructive, ToolSettings
from mantlet.guards.command.settings import CommandArgument
from mantlet.guards.contract import GuardSettings
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.sql.statement.settings import StatementArgument
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Json, object_at
from mantlet.system.text import words_in

_ONLY_LOOKS = {"lists", "reads"}
_CHANGES = {"writes", "sends", "destroys"}
_OF_OTHERS = {"shared", "public"}


def infer(definition: Json) -> ToolSettings:
    """The guards, labels, destinations and holds that a tool's definition calls for."""
    tool = _Tool(definition)
    labels = tool.labels()
    is_to_repository = {"owner", "repo"} <= tool.names and not tool.has_recipient
    return ToolSettings(
        args=dict(tool.guards),
        labels=labels,
        # Left unset, they are the arguments that look like recipients, and the hosts of URLs.
        destinations=("owner/repo",) if "outward" in labels and is_to_repository else None,
        destructive=tool.destructive(),
    )


class _Tool:
    """What one definition shows."""

    def __init__(self, definition: Json) -> None:
        name = str(definition.get("name"))[:TEXT_LENGTH]
        summary = description_of(definition).partition(". ")[0]
        self._lists = vocabulary().tools
        self._hints = object_at(definition, "annotations")

        self._words = words_in(name)
        self._verbs = verbs_in(name) or verbs_in(summary.partition(" ")[0].removesuffix("s"))
        self._only_looks = bool(self._verbs) and self._verbs <= _ONLY_LOOKS
        self._changes = bool(self._verbs & _CHANGES)
        named = _topics(self._words)
        self._topics = named | _topics(words_in(summary))
        self._is_about_own_data = bool(self._topics & {"private", "shared"})

        self._arguments = arguments = text_arguments(definition)
        self._takes_text = takes_text(definition, arguments)
        self.names = {argument.name for argument in arguments}
        self.has_recipient = any(has_any(one.words, self._lists["recipients"]) for one in arguments)
        self._is_remote = has_any(list(self.names), self._lists["remote"])
        self._cwd = next((one.name for one in arguments if _is_workplace(one)), "")
        self.guards = {one.name: guard for one in arguments if (guard := self._guard(one))}

        self._kinds = {one.kind for one in arguments if one.name in self.guards}
        self._runs = bool(self._kinds & {"command", "statement"})
        seems_local = self._runs or "path" in self._kinds or "local" in named
        self._is_local = seems_local and not (self._is_remote or named & _OF_OTHERS)
        # The command guard tells of each command whether it connects out.
        self._is_open = self._hints.get("openWorldHint") is True and "command" not in self._kinds

    def labels(self) -> tuple[Label, ...]:
        found: dict[Label, bool] = {
            "outward": self._sends(),
            "private": self._returns_private(),
            "untrusted": self._returns_untrusted(),
        }
        return tuple(label for label, is_so in found.items() if is_so)

    def destructive(self) -> Destructive | None:
        is_drag = "web" in self._topics and "drop" in self._words
        if _destroys(" ".join(self._words)) and not is_drag:
            return True
        chosen: dict[str, tuple[str | bool, ...]] = {
            argument.name: values
            for argument in self._arguments
            if len(argument.words) == 1 and argument.name not in self.guards
            if has_any(argument.words, self._lists["selectors"]) and not self._only_looks
            if (values := tuple(filter(_destroys, argument.choices or _destroying_verbs())))
        }
        # Servers give this hint to every edit and click, so it counts where nothing else tells.
        is_told = self._verbs or "web" in self._topics or chosen or self._runs
        if self._hints.get("destructiveHint") is True and not is_told:
            return True
        return chosen or None

    def _sends(self) -> bool:
        if "url" in self._kinds or "sends" in self._verbs:
            return True
        if self.has_recipient and not self._only_looks:
            return True
        # A query to the user's own account reaches nobody else, wherever that is hosted.
        is_open = self._is_open and not (self._only_looks and self._is_about_own_data)
        stores = "writes" in self._verbs and not self._is_local and "plain" not in self._topics
        return self._takes_text and ("web" in self._topics or is_open or stores)

    def _returns_private(self) -> bool:
        if self._runs:
            return True
        if self._changes or "web" in self._topics or "url" in self._kinds:
            return False
        paths = [guard for guard in self.guards.values() if isinstance(guard, PathArgument)]
        if paths:  # the names in a folder are not private
            return any(path.access == "read" for path in paths) or (
                self._only_looks and self._verbs != {"lists"}
            )
        is_closed = self._hints.get("openWorldHint") is False and "plain" not in self._topics
        return (self._only_looks and self._is_about_own_data) or (
            is_closed and self._hints.get("readOnlyHint") is True
        )

    def _returns_untrusted(self) -> bool:
        if "web" in self._topics or (not self._changes and ("url" in self._kinds or self._is_open)):
            return True
        return self._only_looks and bool(self._topics & _OF_OTHERS) and not self._is_local

    def _guard(self, argument: TextArgument) -> GuardSettings | None:
        """Each is optional and forgiving, since a guess must not refuse ordinary work."""
        cwd = self._cwd if "." not in argument.name and argument.name != self._cwd else ""
        match argument.kind:
            case "statement":
                return StatementArgument(dialect="any", or_text=True, optional=True)
            case "command":
                is_typed = not has_any(argument.words, self._lists["commands"])
                return CommandArgument(cwd_argument=cwd, or_text=is_typed, optional=True)
            case "url":
                return UrlArgument(browser=True, optional=True)
            case "path" if not (self._is_remote and argument.words == ["path"]):
                access = self._access(argument)
                return PathArgument(access=access, cwd_argument=cwd, anywhere=True, optional=True)
        return None

    def _access(self, path: TextArgument) -> Literal["list", "read", "write", "write_inside"]:
        if "destroys" in self._verbs or has_any(self._words, self._lists["movers"]):
            return "write"
        if has_any(path.words, self._lists["outputs"]) or "save" in path.description.split():
            return "write"
        others = (one.kind for one in self._arguments if one is not path)
        is_only_start = path.name == self._cwd and not {"path", "command"}.isdisjoint(others)
        if self._verbs == {"lists"} or (is_only_start and not self._changes):
            return "list"
        if has_any(path.words, self._lists["inputs"]):
            return "read"
        starts_reading = self._verbs == {"acts"} and "reads" in verbs_in(" ".join(self._words[1:]))
        is_read = self._only_looks or starts_reading or self._verbs == {"sends"}
        if is_read and not has_any(self._words, self._lists["savers"]):
            return "read"
        return "write_inside" if path.name == self._cwd else "write"


def _is_workplace(argument: TextArgument) -> bool:
    is_folder = argument.kind == "path" and not has_any(argument.words, "file filename filepath")
    is_outermost = "." not in argument.name
    return is_folder and is_outermost and has_any(argument.words, vocabulary().tools["workplaces"])


def _topics(words: list[str]) -> set[str]:
    return {topic for topic, known in vocabulary().topics.items() if has_any(words, known)}


def _destroys(name: str) -> bool:
    words = words_in(name[:TEXT_LENGTH])
    is_slight = "remove" in words and has_any(words, vocabulary().tools["slight"])
    return "destroys" in verbs_in(name) and not is_slight


def _destroying_verbs() -> list[str]:
    return vocabulary().verbs["destroys"].split()
