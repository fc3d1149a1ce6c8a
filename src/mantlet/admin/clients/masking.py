"""The diff of one entry, fit to show. A value is hidden unless it is known to be no secret."""

import difflib
import re
from collections.abc import Iterator

from mantlet import dlp
from mantlet.admin.clients.editing import Fragment
from mantlet.admin.clients.entries import ENV_KEYS, URL_KEYS
from mantlet.admin.clients.secrets import places
from mantlet.admin.clients.wrapping import URL_VARIABLES
from mantlet.config.command import HEADER
from mantlet.config.errors import Key
from mantlet.config.spans import comments, decoded
from mantlet.controls.pins.launch import rendered
from mantlet.known_clients import CLIENTS

_HIDDEN = "***"
_REMARKS = {"//": "// ...", "/*": "/* ... */"}
_PLAIN_KEYS = {"type", "transport", "cwd", *ENV_KEYS}
_PLAIN_KEYS |= {key for row in CLIENTS if row.variable_keys for key in row.variable_keys}
_VARIABLE = re.compile(r"(?:Bearer |Basic )?(?:\$\{(?:\w+:)?\w[\w.-]*\}|\$[A-Z_]+)")
_ASSIGNMENT = re.compile(r"(?<=[A-Z\d]=)(?!\$\{[\w:]+\}$).+", re.DOTALL)  # docker -e NAME=value
_HEADER_OPTIONS = ("-H", "--header", "--headers")
_HEADER_VALUE = re.compile(r"(?<=[:=]).+", re.DOTALL)
_HEADER_IN_LINE = re.compile(r"((?<!\S)(?:-H|--headers?)[ =]['\"]?[\w-]+[:=]).+", re.DOTALL)
_URL = re.compile(r"(\w+://)(\S*@)?([^/?#\s]*(?:/(?:mcp|sse|api|v\d)\b(?![^/?#\s]))*/?)(\S*)")


def diff(before: Fragment, after: Fragment) -> tuple[str, ...]:
    """Lines that start with a space, `-` or `+`, or are `...`. They may hold terminal escapes."""
    old, new = (re.split(r"\r\n?|\n", _fit_to_show(fragment)) for fragment in (before, after))
    lines = list(difflib.unified_diff(old, new, n=1, lineterm=""))[3:]
    return tuple("..." if line.startswith("@@") else line.expandtabs(4) for line in lines)


def masked(text: str) -> str:
    """For text that a server or a file chose. Only secrets of a known form are hidden."""
    for span in reversed(dlp.find(text, "secret")):
        text = text[: span.start] + _HIDDEN + text[span.end :]
    return text


def shown_word(previous: str, word: str) -> str:
    """A word of a command. Whatever the doctor takes for a secret is hidden, and more."""
    if HEADER.fullmatch(word) or _VARIABLE.fullmatch(word):
        return word
    if previous in _HEADER_OPTIONS:
        word = _HEADER_VALUE.sub(_HIDDEN, word)
    word = _HEADER_IN_LINE.sub(rf"\1{_HIDDEN}", word)
    word = _ASSIGNMENT.sub(_HIDDEN, _without_url_secrets(word))
    word = rendered([previous, masked(word)])[1]
    return _HIDDEN if (1,) in places([previous, word]) else word


def _fit_to_show(fragment: Fragment) -> str:
    text = fragment.text
    remarks = (
        (start, end, _REMARKS.get(text[start : start + 2], "# ..."))
        for start, end in comments(text, fragment.syntax)
    )
    shown, at = [], 0
    for start, end, mask in sorted((*_masks(fragment), *remarks)):
        if start >= at:
            shown += [text[at:start], mask]
            at = end
    return "".join(shown) + text[at:]


def _masks(fragment: Fragment) -> Iterator[tuple[int, int, str]]:
    nodes = list(fragment.nodes())
    parents = {node.path[:n] for _, node in nodes for n in range(len(node.path))}
    previous = ""
    for path, node in nodes:
        raw = fragment.text[node.value : node.end]
        if node.path in parents or raw in ("", "[]", "{}"):
            continue
        value = None if raw[0] in "[{" else decoded(raw, fragment.syntax)
        is_setting = len(path) == 1 and not isinstance(value, str | None)
        shown = _shown(path, str(value), previous) if path and value is not None else _HIDDEN
        if shown != str(value) and not is_setting:
            yield node.value, node.end, fragment.string(shown)
        previous = str(value) if path[:1] in (("command",), ("args",)) else previous


def _shown(path: Key, value: str, previous: str) -> str:
    if path[0] in _PLAIN_KEYS or _VARIABLE.fullmatch(value):
        return value
    is_url = path[0] in URL_KEYS or path[-1] in URL_VARIABLES.values()
    if path[0] not in ("command", "args"):
        return _without_url_secrets(value) if is_url and _URL.fullmatch(value) else _HIDDEN
    return shown_word(previous, value)


def _without_url_secrets(text: str) -> str:
    return _URL.sub(
        lambda url: f"{url[1]}{'***@' if url[2] else ''}{url[3]}{url[4] and _HIDDEN}", text
    )
