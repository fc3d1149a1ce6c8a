"""A second opinion: a full bash grammar must also find nothing but simple commands.

tree-sitter-bash can veto a command but does not say what it means. It reads `head -2>f` as a
redirection of descriptor -2, and takes the line after `a | b | c` for more arguments of `c`.
Its error recovery takes seconds on some long input, so it only sees what `syntax` has accepted.
"""

import re

import tree_sitter_bash
from tree_sitter import Language, Parser

from mantlet.guards.shell.rules import refusal

_BASH = Language(tree_sitter_bash.language())

_NODES = frozenset(
    {
        *("program", "list", "pipeline", "redirected_statement", "command", "command_name"),
        *("word", "number", "raw_string", "string", "string_content", "concatenation", "comment"),
        *("file_redirect", "file_descriptor", "<", ">", ">>", ">|", ">&", "&>", "&>>"),
        *("|", "|&", "&&", "||", ";", '"', "$", "=="),
    }
)
_BETWEEN_LEAVES = re.compile(rb"(?:[ \t\n]|\\[ \n]|)*+")


def confirm(text: str) -> None:
    source = text.encode()
    root = Parser(_BASH).parse(source).root_node  # a parser cannot be shared between threads
    if root.has_error:  # missing nodes count as errors
        raise refusal("shell.ambiguous", "text that the bash grammar rejects", text)
    pending, covered, gaps = [root], 0, []
    while pending:
        node = pending.pop()
        if node.type not in _NODES:
            raise refusal("shell.ambiguous", "text that looks like more than a word", node.type)
        if node.child_count:
            pending += reversed(node.children)
        else:
            gaps.append(source[covered : node.start_byte])
            covered = node.end_byte
    if not all(map(_BETWEEN_LEAVES.fullmatch, [*gaps, source[covered:]])):
        raise refusal("shell.ambiguous", "text that the bash grammar skips", text)
