"""From text to simple commands. Whatever is not described here is refused.

The accepted language has no nesting, so it is read in one pass. `grammar` then has to agree.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mantlet.guards.shell import grammar
from mantlet.guards.shell.rules import MAX_COMMANDS, MAX_WORDS, refusal
from mantlet.guards.shell.words import Word, read_word
from mantlet.model import Refused

PIPES = ("|", "|&")
_CONTINUING = (*PIPES, "&&", "||")

# A continued line must touch a blank, or it could join two tokens into one.
_SKIPPED = re.compile(r"(?>(?:[ \t]++(?:\\\n|)*+|\\\n(?=[ \t]))+)")
_COMMENT = re.compile(r"#[^\n]*+")
_JOINER = re.compile(r"&&|\|[|&]?|;(?![;&])|\n")
_REDIRECTION = re.compile(r"[0-9]*+[<>](?!\()[<>&|]*+|&>>?")
_WORD_END = re.compile(r"[ \t\n|&;<>]|\\\n[ \t]|\Z")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+(?:\[.*\])?\+?=")
_RESERVED = re.compile(
    r"[!{}]|\]\]|if|then|elif|else|fi|for|select|while|until|do|done|case|in|esac"
    r"|function|time|coproc"
)

_READS = frozenset({"<", "0<"})
_WRITES = frozenset({">", ">>", ">|", "1>", "1>>", "1>|", "2>", "2>>", "2>|", "&>", "&>>"})
_COPIES = frozenset({">&", "1>&", "2>&"})
_OPENED_BY_BASH = re.compile(r"/dev/(?:tcp|udp|fd|std)")

_OBSTACLES = (
    (r"\$\(\(|\$\[", "shell.expansion", "arithmetic"),
    (r"\$\(|`", "shell.substitution", "a command substitution"),
    (r"[<>]\(", "shell.substitution", "a process substitution"),
    (r"\$['\"]", "shell.expansion", "a $'...' or $\"...\" string"),
    (r"\$", "shell.expansion", "a variable ($)"),
    (r"\([ \t]*\)", "shell.construct", "a function"),
    (r"[()]", "shell.construct", "a subshell or other unquoted parenthesis"),
    (r"&", "shell.background", ""),
    (r"\\\n", "shell.ambiguous", "a line continuation inside a word"),
    (r"\s", "shell.ambiguous", "an unquoted Unicode space"),
    (r"['\"]|\\?\Z", "shell.syntax", "an unfinished quote or escape"),
)
"""What may stand where reading stops. These only choose the message."""
_LITERAL_IN_DOUBLE = re.compile(r'"(?:[^"\\`$]|\\[^\n]|\$(?=["|/) ])|)*+')


class Redirection(NamedTuple):
    """A file that the shell opens for a command."""

    path: str
    writes: bool


@dataclass
class Command:
    """One program with its words and redirections."""

    words: list[Word] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    joiner: str = ";"
    """What follows it."""
    detached_by_sh: bool = False
    """It has `&>`, which a POSIX shell reads as `&` and then `>`."""
    piped: bool = False
    """Its input is the output of the command before it."""


def parse(text: str) -> list[Command]:
    if found := _CONTROL.search(text):
        raise refusal("shell.invalid", "control characters such as a carriage return", found[0])
    commands: list[Command] = []
    command = Command()
    tokens = _tokens(text)
    for token in tokens:
        if isinstance(token, Word):
            _add_word(command, token)
        elif not _JOINER.fullmatch(token):
            _add_redirection(command, token, next(tokens, ""))
        elif command.words:
            command.joiner = token
            commands.append(command)
            command = Command(piped=token in PIPES)
        elif token != "\n" or command.redirections:  # noqa: S105
            raise refusal("shell.syntax", "an operator or redirection without a program")
    if command.words:
        commands.append(command)
    elif command.redirections or not commands or commands[-1].joiner in _CONTINUING:
        raise refusal("shell.syntax", "no program where one is needed")
    if len(commands) > MAX_COMMANDS:
        raise refusal("shell.too_large", f"{MAX_COMMANDS} programs")
    grammar.confirm(text)
    return commands


def _tokens(text: str) -> Iterator[Word | str]:
    at = count = 0
    while at < len(text):
        if match := _SKIPPED.match(text, at) or _COMMENT.match(text, at):
            at = match.end()
            continue
        if (count := count + 1) > MAX_WORDS:
            raise refusal("shell.too_large", f"{MAX_WORDS} words")
        if match := _JOINER.match(text, at) or _REDIRECTION.match(text, at):
            at = match.end()
            yield match[0]
            continue
        word, at = read_word(text, at) or (None, at)
        if word is None or not _WORD_END.match(text, at):
            raise _obstacle(text, at)
        if word.shape.endswith("}") and text.startswith(("<", ">"), at):
            raise refusal("shell.redirection", "a named descriptor ({name}>)")
        yield word


def _obstacle(text: str, at: int) -> Refused:
    if literal := _LITERAL_IN_DOUBLE.match(text, at):
        at = literal.end()
    rest = text[at:]
    for pattern, rule, what in _OBSTACLES:
        if re.match(pattern, rest):
            return refusal(rule, what, rest)
    return refusal("shell.syntax", "a misplaced operator", rest)


def _add_word(command: Command, word: Word) -> None:
    if command.detached_by_sh:
        raise refusal("shell.redirection", "a word after &> FILE", word.text)
    if not command.words:
        if _ASSIGNMENT.match(word.shape):
            raise refusal("shell.assignment", detail=word.text)
        if _RESERVED.fullmatch(word.shape):
            raise refusal("shell.construct", f"the shell keyword `{word.shape}`")
    command.words.append(word)


def _add_redirection(command: Command, operator: str, target: Word | str) -> None:
    if "<<" in operator:
        raise refusal("shell.redirection", "a here-document or here-string")
    if not isinstance(target, Word):
        raise refusal("shell.syntax", "a redirection without a file")
    if operator in _COPIES and target.shape in ("1", "2"):
        return
    if operator not in _READS and operator not in _WRITES:
        raise refusal("shell.redirection", f"this use of {operator[-4:]}", target.text)
    if target.pattern:
        raise refusal("shell.glob", "is the target of a redirection", target.text)
    if _OPENED_BY_BASH.match(target.text):
        raise refusal("shell.redirection", "a connection or descriptor under /dev", target.text)
    command.detached_by_sh |= operator.startswith("&")
    command.piped &= operator not in _READS
    command.redirections.append(Redirection(target.text, operator in _WRITES))
