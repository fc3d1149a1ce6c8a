"""The diff of one entry, fit to show. A value is hidden unless it is known to be no secret."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence

from mantlet import dlp
from mantlet.admin.clients.editing import Fragment
from mantlet.admin.clients.entries import ENV_KEYS, TYPE_KEYS, URL_KEYS, words_of
from mantlet.config.errors import Key
from mantlet.config.profiles import launch_of
from mantlet.config.spans import comments, decoded
from mantlet.controls.pins.launch import rendered
from mantlet.known_clients import CLIENTS

_HIDDEN = "***"
_REMARKS = {"//": "// ...", "/*": "/* ... */"}
_SHAPES = [shape for row in CLIENTS for shape in (row.shape, row.nested_shape) if shape]
_COMMAND_KEYS = {shape.command for shape in _SHAPES}
_PLAIN_KEYS = {"cwd", "timeout", *TYPE_KEYS, *ENV_KEYS}
_PLAIN_KEYS |= {key for row in CLIENTS for key in (*(row.variable_keys or ()), *row.start_keys)}

_VARIABLE = r"(?:\$\{(?:\w+:)?\w[\w.-]*\}|\{env:\w+\})"
_PLAIN_WORD = re.compile(
    rf"--(?:[a-z][a-zA-Z-]*)?|-[A-Za-z]|/[cC]|run|exec|serve|start|stdio|mcp|\.|~|{_VARIABLE}"
)
_NAMED_VALUE = re.compile(r"(--[a-z][a-zA-Z-]*=)(.*)", re.DOTALL)
_PACKAGE = re.compile(r"(?:@[\w.-]+/)?[\w.\[\]/\\-]+(?:(?:@|==)(?:latest|[\^~v]?\d[\w.+-]*))?")
_PATH = re.compile(rf"(?P<top>{_VARIABLE}|~|\.\.?|[A-Za-z]:|/[^/]+)(?:[/\\][\w./\\@-]*)?")
_URL = re.compile(
    r"(?P<scheme>[a-z][\w+:]*://)(?P<user>[^/?#;]*@)?"
    r"(?P<plain>(?:[\w.-]+|\[[\da-f:]+\])(?::\d+)?(?:/(?:mcp|sse|api|v\d)(?![^/?#]))*/?)"
    r"(?P<rest>(?:(?<=/)|(?=[?#;]))[^@]*)?"
)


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


def shown_argument(previous: str, word: str) -> str:
    """An argument. Any text can be a password, so only options, paths and hosts are shown."""
    if rendered([previous, "a"])[1] != "a" and not re.fullmatch(_VARIABLE, word):
        return _HIDDEN  # it follows an option such as --password
    if named := _NAMED_VALUE.fullmatch(word):
        return named[1] + shown_argument(named[1][:-1], named[2])
    return masked(word) if _PLAIN_WORD.fullmatch(word) or _is_path(word) else _shown_url(word)


def shown_command(words: Sequence[str]) -> list[str]:
    """As `shown_argument`, but the program, its package and our own options are shown too."""
    launch = launch_of(words)
    shown = list(map(shown_argument, ("", *words), words))
    start = len(words) - len(launch.arguments)
    for n, word in enumerate(words[:start]):
        is_named = n in (0, start - 1) or words[n - 1] in ("--from", "--package")
        if is_named and _PACKAGE.fullmatch(word):
            shown[n] = masked(rendered(words[: n + 1])[n])
    if launch.label.lower() == "mantlet":
        end = words.index("--", start) if "--" in words[start:] else len(words)
        for n in range(start + 1, end):
            if words[n - 1] in ("--name", "--profile", "--sandbox-tier", "--env", "--egress"):
                shown[n] = masked(words[n])
            elif re.fullmatch(r"(?:[\w.-]+: (?:Bearer )?)?env:\w+", words[n]):
                shown[n] = words[n]
        shown[end + 1 :] = shown_command(words[end + 1 :])
    return shown


def _is_path(word: str) -> bool:
    """A key in Base64 may start with a slash too, but not with a folder of this machine."""
    if os.path.exists(word):
        return True
    path = _PATH.fullmatch(word)
    return path is not None and (path["top"][0] != "/" or os.path.isdir(path["top"]))


def _shown_url(text: str) -> str:
    if (url := _URL.fullmatch(text)) is None:
        return _HIDDEN
    user, rest = f"{_HIDDEN}@" if url["user"] else "", _HIDDEN if url["rest"] else ""
    return url["scheme"] + user + rendered([masked(url["plain"])])[0] + rest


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
    leaves = [
        (path, node, None if raw[0] in "[{" else str(decoded(raw, fragment.syntax)))
        for path, node in nodes
        if node.path not in parents
        and (raw := fragment.text[node.value : node.end]) not in ("", "[]", "{}")
    ]
    command = _shown_parts({path: value for path, _, value in leaves if path and value})
    for path, node, value in leaves:
        shown = command.get(path) or (_shown(path, value) if path and value else _HIDDEN)
        if shown != value:
            yield node.value, node.end, fragment.string(shown)


def _shown_parts(values: dict[Key, str]) -> dict[Key, str]:
    """The values that make up the command, of which the first may be a whole line."""
    parts = {
        path: words_of(value) if len(path) == 1 else (value,)
        for keys in (_COMMAND_KEYS, {"args"})
        for path, value in values.items()
        if path[0] in keys
    }
    shown = iter(shown_command([word for words in parts.values() for word in words]))
    return {path: " ".join(next(shown) for _ in words) for path, words in parts.items()}


def _shown(path: Key, value: str) -> str:
    if path[0] in _PLAIN_KEYS or (len(path) == 1 and value in ("True", "False", "None")):
        return masked(value)
    return _shown_url(value) if path[0] in URL_KEYS else _HIDDEN
