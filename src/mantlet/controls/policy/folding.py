"""The spellings of a path that a file system may take for one, and whether this one does."""

import os
import tempfile
import unicodedata
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import msgspec

from mantlet.controls.policy.conditions import compares_name, nodes
from mantlet.controls.policy.entities import above
from mantlet.model import Json

_SAMPLED_NAMES = 100

Respell = Callable[[str], str]


class Folding(NamedTuple):
    """One way in which a file system may take several spellings for one."""

    fold: Respell
    """Gives one text for all the spellings."""
    twin: Respell
    """Gives another spelling, if the name has one."""

    def applies_to(self, path: str) -> bool:
        """Whether some folder on the way to `path` takes these spellings for one."""
        steps = (os.path.split(step) for step in (path, *above(path)))
        return any(
            ignores(folder, name, self.twin)
            for folder, name in steps
            if name and os.path.isdir(folder)
        )

    def of_rules(self, trees: Json) -> Json:
        """The rules with their paths folded, and whatever they compare a name with."""
        trees = dict(msgspec.json.decode(msgspec.json.encode(trees)))
        for node in nodes(trees):
            _balance(node)
            if node.get("type") in ("File", "Folder"):
                node["id"] = self.fold(node["id"])
            elif "like" in node and compares_name(node):
                parts: list[Json | str] = []
                for piece in compares_name(node)[0]:
                    parts += ["Wildcard", *({"Literal": letter} for letter in self.fold(piece))]
                node["like"]["pattern"] = parts[1:]
            elif compares_name(node):
                for literal in nodes(node):
                    if "Value" in literal:
                        literal["Value"] = self.fold(literal["Value"])
        return trees


def ignores(folder: str, name: str, twin: Respell) -> bool:
    """Whether `folder` finds `name` by its twin. If that cannot be learnt, it is taken to."""

    def is_found(entry: str) -> bool:
        # Inode numbers would not do: some file systems give each spelling its own.
        found = os.path.lexists(os.path.join(folder, twin(entry)))
        return found and not {entry, twin(entry)} <= set(os.listdir(folder))

    try:
        if os.path.lexists(os.path.join(folder, name)):
            return twin(name) != name and is_found(name)
        with os.scandir(folder) as entries:
            for entry in islice(entries, _SAMPLED_NAMES):
                if twin(entry.name) != entry.name:
                    return is_found(entry.name)
        with tempfile.NamedTemporaryFile(prefix=".mantlet-\xe4-", dir=folder) as sample:
            return is_found(os.path.basename(sample.name))
    except OSError:
        return True


def _balance(node: Json) -> None:
    """Regroups a long chain of `||` or `&&` in place: Cedar's JSON reader takes little nesting."""
    for operator in node.keys() & {"||", "&&"}:
        links = [node]
        while operator in (left := links[-1][operator]["left"]):
            links.append(left)
        if len(links) > 2:
            middle = links[len(links) // 2][operator]
            whole = dict(node)
            first, middle_right = middle["left"], middle["right"]
            links[len(links) // 2 - 1][operator]["left"] = middle_right
            node[operator] = {"left": first, "right": whole}


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _other_form(name: str) -> str:
    return _composed(name) if _composed(name) != name else unicodedata.normalize("NFD", name)


def _caseless(text: str) -> str:
    if text.isascii():
        return text.lower()
    # HFS+ skips invisible characters. Through upper case, the dotless i meets its neighbour.
    visible = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    return _composed(unicodedata.normalize("NFD", visible).upper().casefold())


def _other_case(name: str) -> str:
    # File systems differ on the letters outside ASCII, so those are the last resort.
    swapped = "".join(letter.swapcase() if letter.isascii() else letter for letter in name)
    return swapped if swapped != name else name.swapcase()


CASE = Folding(_caseless, _other_case)
FORM = Folding(_composed, _other_form)
"""For a file system that tells case apart, but not an accented letter's two Unicode forms."""
