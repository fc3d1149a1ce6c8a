"""Reads from a refusal the one thing that it is about. All of it is text that a model chose.

A reader gives nothing unless the value means just that one thing in the key that it is for.
"""

import ast
import glob
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mantlet.admin.allow.recorded import HIDDEN, RecordedCall
from mantlet.admin.allow.replay import Replay
from mantlet.admin.clients.masking import masked
from mantlet.admin.quoting import toml
from mantlet.config import profiles
from mantlet.controls.flow.destinations import TrustedDestinations
from mantlet.dlp.tokens import MARK
from mantlet.guards.command.places import names_credential, shelters_credential
from mantlet.guards.contract import listed
from mantlet.guards.path.resolve import contains
from mantlet.model import Finding

_PATH_IN_MESSAGE = (
    r"(?s)(?:\(|(?:change|overwrite|names|credentials below) )(/.*)(?:\)\.|, which |\. A narrower)"
)
"""It runs to the last such ending. A file's name may hold one, and would then give its folder."""
_SQL_NAME = r'([\w$]+(?:\.[\w$]+)*|(?:[\w$]+\.|"[\w $-]+"\.?)+)'
_SHORTENED = re.compile(r"\[\d+ characters\]")


class Refusal(NamedTuple):
    """One objection to a call, with all that a way may need to know."""

    finding: Finding
    call: RecordedCall
    replay: Replay
    argument: str = ""
    """The guarded argument that is taken to have caused it."""

    @property
    def detail(self) -> str:
        """Guards quote it as Python does."""
        with suppress(ValueError, SyntaxError):
            if self.finding.detail[:1] in ("'", '"'):
                return str(ast.literal_eval(self.finding.detail))
        return self.finding.detail

    def said(self, pattern: str) -> list[str]:
        """The pattern's group, if the message has it."""
        return re.findall(pattern, self.finding.message)[:1]


def _path(refusal: Refusal) -> list[str]:
    paths = [refusal.detail] if os.path.isabs(refusal.detail) else refusal.said(_PATH_IN_MESSAGE)
    home = os.path.realpath(os.path.expanduser("~"))
    # A star may stand for a part that the shell reader could not tell.
    return [
        path
        for path in paths
        if path.isprintable()
        and not contains(path, home)
        and ("*" not in path or os.path.lexists(path))
    ]


def _folder(refusal: Refusal) -> list[str]:
    """No root is made of a folder of credentials, or of one that holds Mantlet's files."""
    folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in _path(refusal)]
    closed = [os.path.expanduser("~"), *refusal.replay.config.protected]
    return [
        folder
        for folder in folders
        if os.path.isdir(folder)
        and not (names_credential(folder, is_folder=True) or shelters_credential(folder))
        and not any(contains(folder, os.path.realpath(place)) for place in closed)
    ]


def _host(refusal: Refusal) -> list[str]:
    found = re.fullmatch(r"([a-z0-9_.:-]+)(?: at \S+)? port (\d+)", refusal.detail)
    if found is None:
        return []
    return [f"[{found[1]}]:{found[2]}" if ":" in found[1] else f"{found[1]}:{found[2]}"]


def _destinations(refusal: Refusal) -> list[str]:
    trusted = TrustedDestinations(refusal.replay.config.settings.flow.trusted_destinations)
    places = [place for place in refusal.replay.decision.destinations if place not in trusted]
    is_plain = all(place.isprintable() and not re.search(r"\*|\$\{", place) for place in places)
    return places if is_plain else []


def _with_shorter(names: list[str]) -> list[str]:
    """A config may leave out the schema."""
    return [name.split(".", steps)[-1] for name in names for steps in range(name.count(".") + 1)]


def _argument_values(refusal: Refusal, arguments: Any) -> list[Any]:
    if refusal.argument in arguments:
        return listed(arguments[refusal.argument])
    values = [arguments]
    for key in refusal.argument.split("."):
        values = [one for at in values if type(at) is dict for one in listed(at.get(key))]
    return values


def _whole_text(values: list[Any]) -> list[str]:
    is_whole = len(values) == 1 and type(values[0]) is str and not _SHORTENED.fullmatch(values[0])
    return values if is_whole else []


def _kind_of_token(refusal: Refusal) -> list[str]:
    text = str(_argument_values(refusal, refusal.call.logged_arguments))
    kinds = refusal.said(r"a token \((\w+)\)")
    return [kind for kind in kinds if f"{MARK}{kind.upper()}_" in text]


def _other_destructive_values(refusal: Refusal) -> list[Any]:
    table = profiles.destructive_of(refusal.replay.server, refusal.call.name)
    if not isinstance(table, dict):
        return []
    message = refusal.finding.message
    rest = {
        name: [value for value in values if f"{name!r} is {value!r}," not in message]
        for name, values in table.items()
    }
    # An argument that is left out would keep the values that `[servers."*"]` gives it.
    return [rest if any(rest.values()) else False]


_TABLE = rf"the table {_SQL_NAME} is not"

READERS: dict[str, Callable[[Refusal], list[Any]]] = {
    "rule": lambda refusal: [refusal.finding.rule],
    "path": _path,
    "path pattern": lambda refusal: list(map(glob.escape, _path(refusal))),
    "folder": _folder,
    "host": _host,
    "host or name": lambda refusal: [
        form for host in _host(refusal) for form in (host, host.rpartition(":")[0])
    ],
    "destinations": _destinations,
    "program": lambda refusal: re.findall(r"\A[\w./+-]+\Z", refusal.detail, re.ASCII),
    "table": lambda refusal: refusal.said(_TABLE),
    "table or name": lambda refusal: _with_shorter(refusal.said(_TABLE)),
    "column or name": lambda refusal: _with_shorter(refusal.said(rf"the column {_SQL_NAME} is")),
    "function": lambda refusal: refusal.said(rf"the function {_SQL_NAME} is not"),
    "argument": lambda refusal: _whole_text(_argument_values(refusal, refusal.call.arguments)),
    "command": lambda refusal: _whole_text(refusal.replay.commands),
    "kind of token": _kind_of_token,
    "other destructive values": _other_destructive_values,
    "twice the limit": lambda refusal: [2 * int(n) for n in refusal.said(r"(?:of |\()(\d+) ")],
}


def read(reader: str, refusal: Refusal) -> list[Any]:
    """Nothing if a part of what would be written is a secret, or was masked by the log."""
    values = READERS[reader](refusal)
    # The diff would hide such a part, and nobody should agree to what they cannot see.
    has_secret = any(masked(text) != text for text in (toml(values), *map(str, values)))
    return [] if has_secret or re.search(f"{HIDDEN}|{MARK}", str(values)) else values
