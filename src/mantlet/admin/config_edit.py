"""Changes one of Mantlet's own files, and keeps its comments and layout."""

import codecs
import difflib
import functools
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import tomlkit
from msgspec import Struct
from msgspec.structs import asdict, fields
from tomlkit.exceptions import TOMLKitError

from mantlet.admin.clients import reading
from mantlet.admin.clients.masking import masked
from mantlet.admin.clients.writing import write_atomically
from mantlet.admin.quoting import toml, toml_key
from mantlet.config.settings import PlainArgument
from mantlet.config.text import read_text
from mantlet.guards.contract import GuardSettings
from mantlet.model import Json, SetupError
from mantlet.system.text import printable

Key = tuple[str, ...]


class FileEdit(Struct, frozen=True):
    """A file's text as it is, and as it is to be. A missing file is empty."""

    file: str
    before: str
    after: str

    @classmethod
    def of(cls, file: str) -> Self:
        """One that changes nothing yet."""
        text = read_text(file) if os.path.lexists(file) else ""
        return cls(file, text, text)

    @property
    def diff(self) -> list[str]:
        """Lines that start with a space, `-`, `+` or `@@`, with secrets of a known form hidden."""
        old, new = (text.splitlines() for text in (self.before, self.after))
        # A line nearby may hold a password that has no known form.
        lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
        return [printable(masked(line.expandtabs(4))) for line in lines]

    def write(self) -> None:
        """In one step, and only if nobody has changed the file meanwhile."""

        def last_check() -> None:
            if self.of(self.file).before != self.before:
                raise SetupError(printable(f"{self.file} has changed meanwhile. Run this again."))

        try:
            old = Path(self.file).read_bytes() if self.before else b""
            text = self.after.replace("\n", "\r\n") if b"\r\n" in old else self.after
            encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
            os.makedirs(os.path.dirname(self.file), mode=0o700, exist_ok=True)
            write_atomically(self.file, text.encode(encoding), last_check)
        except OSError as error:
            problem = f"{self.file} cannot be written: {error.strerror}. Make the change by hand."
            raise SetupError(printable(problem)) from None


def value_at(text: str, key: Key) -> Any:
    """What the TOML `text` has at `key`, or None."""
    return reading.value_at(tomllib.loads(text), key)


def as_written(argument: GuardSettings | PlainArgument) -> Json:
    """The entry of a tool's `args` that gives this guard."""
    values = asdict(argument)
    changed = (field.name for field in fields(argument) if values[field.name] != field.default)
    guard = {"guard": tag} if (tag := argument.__struct_config__.tag) else {}
    return guard | {name: values[name] for name in changed}


def with_value(text: str, key: Key, value: Any) -> str | None:
    """Like `edited`, but an array keeps the comments in it, and a new table gets a header."""
    plain = tomllib.loads(f"v = {toml(value)}")["v"]
    expected = tomllib.loads(text)
    parent = functools.reduce(lambda table, word: table.setdefault(word, {}), key[:-1], expected)
    parent[key[-1]] = plain
    ways: tuple[Callable[[str, Key, Any], str | None], ...] = (_in_array, _in_new_table, edited)
    for way in ways:
        try:
            if (result := way(text, key, plain)) is not None and tomllib.loads(result) == expected:
                return result
        except (ValueError, TOMLKitError):
            continue
    return None


def _in_array(text: str, key: Key, value: Any) -> str | None:
    if not (isinstance(old := value_at(text, key), list) and isinstance(value, list)):
        return None
    document = tomlkit.parse(text)
    array: Any = functools.reduce(lambda table, word: table[word], key, document)
    for at in reversed([at for at, item in enumerate(old) if item not in value]):
        del array[at]
    array.extend(tomlkit.value(toml(item)) for item in value if item not in old)
    return tomlkit.dumps(document)


def _in_new_table(text: str, key: Key, value: Any) -> str | None:
    if value_at(text, key[:-1]) is not None:
        return None
    gap = "\n" * (2 - len(text) + len(text.rstrip("\n"))) if text else ""
    header = ".".join(map(toml_key, key[:-1]))
    return f"{text}{gap}[{header}]\n{toml_key(key[-1])} = {toml(value)}\n"


def edited(text: str, key: Key, value: Any) -> str | None:
    """`text` with that one value set, or removed for None. None if the layout does not allow it."""
    expected, document = tomllib.loads(text), tomlkit.parse(text)
    plain: Any = expected
    table: Any = document
    first, *rest = key
    while rest and first in plain:
        plain, table = plain[first], table[first]
        first, *rest = rest
    try:
        if value is None:
            del plain[first], table[first]
        else:
            written = toml(functools.reduce(lambda inner, k: {k: inner}, reversed(rest), value))
            plain[first], table[first] = (
                tomllib.loads(f"v = {written}")["v"],
                tomlkit.value(written),
            )
        result = tomlkit.dumps(document)
        return result if tomllib.loads(result) == expected else None
    except (ValueError, TOMLKitError):
        return None
