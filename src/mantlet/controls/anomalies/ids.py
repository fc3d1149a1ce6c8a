"""Which arguments name a thing, reduced to a mark that is too short to give a long id back."""

import re
import zlib
from functools import lru_cache
from typing import Literal

from mantlet.model import Decision

MARKS = 1 << 16

_Role = Literal["position", "file", "id", "other"]

# By the words in an argument's name. The first row that matches gives its role.
_ROLES: tuple[tuple[_Role, str], ...] = (
    ("position", r"\b(cursor|offset|after|before|since|until|start|end|next|last|min|max)\b"),
    ("id", r"\b(id|uid|uuid)$"),
    ("position", r"\b(page|line|row|chunk|part|step|thought|index|skip|limit|count|size)s?\b"),
    ("file", r"\b(path|file|filename|filepath|dir|directory|folder)s?\b"),
    ("id", r"\b(number|num|no|key|ref|sku|url|uri)$"),
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_LABELLED = re.compile(r"[A-Za-z]{1,16}[-_#][0-9]+")
"""Such as `doc-17`, which is an id whatever its argument is called."""
_LAST_NUMBER = re.compile(r"[0-9]{1,18}")
_PAGED = re.compile(r"^file:|(?:\bp|page|offset|start|skip|cursor|after|chapter)[=/_-]?$", re.I)
"""What stands before a number that counts pages or files."""
_LONGEST = 256
_ARGUMENTS = 16


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def mark_of(call: Decision, *, any_name: bool) -> int | None:
    """The marks of ids that count up are as far apart as the ids are.

    With `any_name`, a call without an id is marked by its other one-word arguments, such as paths.
    """
    request = call.request
    arguments = (
        {"uri": request.name} if request.kind == "resource" else call.sent.params.get("arguments")
    )
    if type(arguments) is not dict:  # a refused call may have any shape
        return None
    ids, others = [], []
    for name, value in list(arguments.items())[:_ARGUMENTS]:
        if type(value) is int:
            text = str(value % 10**18)
        elif type(value) is str and 0 < len(value) <= _LONGEST and " " not in value:
            text = value
        else:
            continue
        role = _role(name[:64])
        if role == "id" or (role == "other" and _LABELLED.fullmatch(text)):
            ids.append(_counted(text))
        elif any_name and role != "position":
            others.append(checksum(text))
    if not ids and call.resources:
        ids = [
            _counted(resource.name[:_LONGEST])
            for resource in call.resources
            if resource.kind == "record"
        ]
    return sum(ids or others) % MARKS if ids or others else None


@lru_cache(512)
def _role(name: str) -> _Role:
    words = " ".join(_WORD.findall(name)).lower()
    return next((role for role, pattern in _ROLES if re.search(pattern, words)), "other")


def _counted(text: str) -> int:
    found = _LAST_NUMBER.search(text[::-1])
    if found is None:
        return checksum(text)
    start, end = len(text) - found.end(), len(text) - found.start()
    rest = checksum(f"{text[:start]}#{text[end:]}")
    return rest if _PAGED.search(text, 0, start) else rest + int(text[start:end])
