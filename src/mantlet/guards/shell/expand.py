"""From a word to the arguments that it becomes: braces, `~`, variables, and splitting. No I/O.

An argument is a string in which a few characters are marks. They are lone surrogates, which no
command may hold, so they survive any joining and slicing, also in the value of a variable.
"""

import glob
import re
from collections.abc import Callable, Iterator

from mantlet.guards.shell.reading import UNKNOWN
from mantlet.guards.shell.tree import HOLE, Part, Variable, Word

STAR, ANY, BRACKET = "\ud800", "\ud801", "\ud802"  # `*`, `?` and `[` that match file names
ODD_BRACKET = "\ud803"  # a `[` that starts something other than such as [abc], [a-z] or [!0-9]
MANY = "\ud804"  # cannot be told, and may be any number of arguments
NUMBER = "\ud805"  # cannot be told, but is digits, as `$?` is
OUTPUT = "\ud806"  # cannot be told, but is what a command in the same line has printed
BELOW = "\ud807"  # after a folder: that folder, or anything under it
BREAK = "\ud808"  # between the arguments in "$@"
HOME = "\ud809"  # the home folder, in an argument that a program's table implies

_WILD = {STAR: "*", ANY: "?", BRACKET: "[", ODD_BRACKET: "["}
_UNTOLD = {MANY: UNKNOWN, NUMBER: UNKNOWN, OUTPUT: UNKNOWN, BELOW: "/" + UNKNOWN, BREAK: " "}
_PLAIN = str.maketrans(_WILD | _UNTOLD)
_MARKED = str.maketrans({"*": STAR, "?": ANY, "[": ODD_BRACKET, UNKNOWN: MANY, OUTPUT: MANY})
_SIMPLE_BRACKETS = re.compile(r"\[(?=!?(?>(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[\w.])+)\])", re.A)
_BLANKS = re.compile(rf"[ \t\n{BREAK}]+")
_SIMPLE_BRACES = re.compile(r"\{(?!\})(?:(?!\.\.)[^{}]|)*+\}")
_SEQUENCE = re.compile(r"(-?[0-9]{1,9})\.\.(-?[0-9]{1,9})|[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]")
_TILDE = re.compile(r"~[^/]*+")
_TILDE_IN_VALUE = re.compile(r"(?<![^:])~[^/:]*+")

is_pattern = re.compile(f"[{STAR}-{ODD_BRACKET}]").search
is_untold = re.compile(f"[{UNKNOWN}{MANY}-{BELOW}]").search


def plain(argument: str) -> str:
    """Without marks, and with UNKNOWN for whatever cannot be told."""
    return argument if argument.isascii() else argument.translate(_PLAIN)


def pattern(argument: str) -> str:
    """For `glob`. It matches no less than the shell would."""
    wider = re.sub(f"{ODD_BRACKET}[^/]*+", STAR, argument)
    return plain(glob.escape(wider))


def braces(word: Word, spend: Callable[[int], None]) -> Iterator[str | None]:
    """The shapes that a word's braces stand for. None stands for any that cannot be told."""
    # Braces go first, so `$a{b,c}` is `$ab $ac`.
    joins_names = re.search(r"\$[{},]", word.shape) or any(
        isinstance(part := word.parts[int(at)], Variable)
        and not (part.is_quoted or part.has_braces)
        for at in re.findall(f"{HOLE}([0-9]+){HOLE}(?=[{{}},])", word.shape)
    )
    pending = [word.shape]
    while pending:
        shape = pending.pop()
        spend(len(shape))
        start = shape.find("{")
        if start < 0 or not _may_expand(shape):
            yield shape
        elif joins_names or not (group := _group(shape, start, spend)):
            yield None
        else:
            choices, end = group
            spend(len(choices) * len(shape))
            pending += [shape[:start] + choice + shape[end:] for choice in reversed(choices)]


def _may_expand(shape: str) -> bool:
    """`@{1}..@{2}` is literal. Bash looks past a first closing brace, so `{a}b,c}` is not."""
    span = shape[shape.find("{") : shape.rfind("}") + 1]
    return "," in span or (".." in span and "}" in _SIMPLE_BRACES.sub("", span))


def _group(shape: str, start: int, spend: Callable[[int], None]) -> tuple[list[str], int] | None:
    """The choices in the braces that open at `start`, and where those end."""
    level, choices, begin = 0, [], start + 1
    for mark in re.compile("[{},]").finditer(shape, start):
        level += (mark[0] == "{") - (mark[0] == "}")
        if level == 0 or (level == 1 and mark[0] == ","):
            choices.append(shape[begin : mark.start()])
            begin = mark.end()
        if level == 0:
            break
    if level or len(choices) > 1:
        return None if level else (choices, begin)
    if not (sequence := _SEQUENCE.fullmatch(choices[0])):
        return None
    ends = choices[0].split("..")
    first, last = map(int if sequence[1] else ord, ends)
    step = 1 if first <= last else -1
    spend(abs(last - first) * len(shape))
    width = max(map(len, ends)) * any(re.match("-?0.", end) is not None for end in ends)
    codes = range(first, last + step, step)
    return [f"{code:0{width}}" if sequence[1] else chr(code) for code in codes], begin


def pieces(
    shape: str, parts: tuple[Part, ...], home: Callable[[str], str], *, is_value: bool = False
) -> Iterator[tuple[Part, bool]]:
    """Each part of a shape, and whether it is bare text. `home` gives the value of a `~name`.

    In the value of an assignment, a `~` also counts after a colon.
    """
    tilde, done = _TILDE_IN_VALUE if is_value else _TILDE, 0
    for found in tilde.finditer(shape) if is_value else filter(None, [tilde.match(shape)]):
        if HOLE not in found[0]:
            yield from _split(shape[done : found.start()], parts)
            yield home(found[0][1:]), False
            done = found.end()
    yield from _split(shape[done:], parts)


def _split(shape: str, parts: tuple[Part, ...]) -> Iterator[tuple[Part, bool]]:
    for at, piece in enumerate(shape.split(HOLE)):
        if piece:
            yield (parts[int(piece)], False) if at % 2 else (piece, True)


class Fields:
    """Collects the arguments that one word becomes."""

    def __init__(self) -> None:
        self._fields: list[list[str]] = [[]]

    def add_quoted(self, text: str) -> None:
        self._extend(text.split(BREAK))

    def add_unquoted(self, text: str) -> None:
        """Bare text, or the value of an unquoted expansion."""
        marked = _SIMPLE_BRACKETS.sub(BRACKET, text).translate(_MARKED)
        if "\\" in text and is_pattern(marked):  # shells disagree on what it escapes
            marked = MANY
        self._extend([field or None for field in _BLANKS.split(marked)])

    def _extend(self, fields: list[str] | list[str | None]) -> None:
        for at, field in enumerate(fields):
            if at:
                self._fields.append([])
            if field is not None:
                self._fields[-1].append(field)

    def finish(self) -> list[str]:
        """A `[` that nothing closes is only itself."""
        fields = ["".join(field).rpartition("]") for field in self._fields if field]
        return [head + end + tail.replace(ODD_BRACKET, "[") for head, end, tail in fields]
