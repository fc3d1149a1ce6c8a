"""Edits one entry in the text of a config, and leaves every other character as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mantlet.config.errors import Key
from mantlet.config.spans import GAP, Syntax, TextNode, comments, scan

_DEPTH = 2
"""How far into an entry an edit reaches, as in env.NAME."""
_FILE_DEPTH = 6
"""And into a whole file, as in hooks.EVENT.0.hooks.0.command."""


class Base(NamedTuple):
    """A fragment is the value at `path`, or TOML's `lines`, of which the first is in that table."""

    path: Key
    lines: bool


class Fragment:
    """The text of one entry. Paths start at the entry, and values are given as they are written."""

    def __init__(self, text: str, syntax: Syntax, entry: Key, base: Base, newline: str):
        self.text = text
        self.syntax = syntax
        self._entry = entry
        self._base = base
        self._newline = newline

    def copy(self) -> "Fragment":
        return Fragment(self.text, self.syntax, self._entry, self._base, self._newline)

    def nodes(self) -> Iterator[tuple[Key, TextNode]]:
        """With an empty path, those of other tables that stand between the entry's own."""
        base, depth = self._base, len(self._entry)
        for node in scan(self.text, self.syntax, base.path, depth + _DEPTH, lines=base.lines):
            yield (node.path[depth:] if node.path[:depth] == self._entry else ()), node

    def string(self, text: str) -> str:
        # JSON's escapes are TOML's too. A lone surrogate cannot be encoded, so it stays an escape.
        written = json.dumps(text, ensure_ascii=False)
        return re.sub("[\x7f\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", written)

    def array(self, items: Iterable[str]) -> str:
        return f"[{', '.join(items)}]"

    def table(self, members: Mapping[str, str]) -> str:
        return f"{{ {', '.join(self._member(*member) for member in members.items())} }}"

    def get(self, path: Key) -> str:
        node = self._node(path)
        return self.text[node.value : node.end]

    def set(self, path: Key, value: str) -> None:
        node = self._node(path)
        self._splice(node.value, node.end, value)

    def rename(self, path: Key, key: str) -> None:
        for inner, node in reversed(self._under(path)):
            if (back := len(inner) - len(path)) < len(node.keys):
                start, end = node.keys[-1 - back]
                self._splice(start, end, self._key(key))

    def add(self, path: Key, value: str, after: str | None = None) -> None:
        """A new member, after the one named or else after the last."""
        parent, member = path[:-1], self._member(str(path[-1]), value)
        siblings = [node for inner, node in self._children(parent) if after in (None, inner[-1])]
        near = siblings[-1] if siblings else self._node(parent)
        if not siblings and near.kind != "header":
            self._splice(near.value + 1, near.value + 1, member)
            return
        if siblings:  # with the dotted keys that lead to it
            member = self.text[near.start : near.keys[-1][0]] + member
        if near.kind == "inline":
            self._splice(near.end, near.end, f",{self._break_before(near.start)}{member}")
        else:
            end = self._line_end(near.end)
            self._splice(end, end, f"{self._newline}{self._indent(near.start) or ''}{member}")

    def remove(self, path: Key) -> None:
        while found := self._under(path):
            # The last of the outermost: without its header, a line would join another table.
            node = max((member for _, member in found), key=lambda member: member.end)
            start, end = node.start, node.end
            if node.kind == "inline":
                start, end = self._with_comma(node)
            elif not self.text[end : self._line_end(end)].strip():
                start, end = self._whole_line(start, end)
            self._cut(start, end)

    def prepend(self, path: Key, items: Sequence[str]) -> None:
        """To a list that is not empty."""
        start = self._node((*path, 0)).start
        self._splice(start, start, f"{', '.join(items)},{self._break_before(start)}")

    def insert_after(self, item: Key, items: Sequence[str]) -> None:
        end = self._node(item).end
        self._splice(end, end, "".join(f", {added}" for added in items))

    def drop_first(self, path: Key, count: int) -> None:
        """Take away the first items of a list that has more."""
        self._cut(self._node((*path, 0)).start, self._node((*path, count)).start)

    def _with_comma(self, node: TextNode) -> tuple[int, int]:
        """Takes one comma with the member: the one before it, unless a comment is in the way."""
        # Dotted keys put members of other tables between a member and its siblings.
        ends = [other.end for _, other in self.nodes() if other.end <= node.start]
        before = self._past_gap(max(ends, default=0))
        follows = self.text.startswith(",", before) and self._past_gap(before + 1) == node.start
        if follows and self.text[max(ends) : node.start].strip() == ",":
            return max(ends), node.end
        if self.text.startswith(",", comma := self._past_gap(node.end)):
            return self._whole_line(node.start, comma + 1)
        return (before if follows else node.start), node.end

    def _whole_line(self, start: int, end: int) -> tuple[int, int]:
        indent = self._indent(start)
        if indent is None or self.text[end : self._line_end(end)].strip():
            return start, end
        return len(self.text[: start - len(indent)].removesuffix("\n").removesuffix("\r")), end

    def _cut(self, start: int, end: int) -> None:
        """Comments stay, each on a line of its own."""
        cut = self.text[start:end]
        line = self._newline + (self._indent(start) or "")
        remarks = "".join(cut[a:b] + line for a, b in comments(cut, self.syntax))
        is_mid_line = self._indent(start) is None
        self._splice(start, end, f" {remarks}" if remarks and is_mid_line else remarks)

    def _under(self, path: Key) -> list[tuple[Key, TextNode]]:
        return [(inner, node) for inner, node in self.nodes() if inner[: len(path)] == path]

    def _children(self, path: Key) -> list[tuple[Key, TextNode]]:
        members = ((inner, node) for inner, node in self._under(path) if node.kind != "header")
        return [(inner, node) for inner, node in members if len(inner) == len(path) + 1]

    def _node(self, path: Key) -> TextNode:
        return next(node for _, node in self.nodes() if node.path == (*self._entry, *path))

    def _key(self, key: str) -> str:
        is_bare = self.syntax == "toml" and re.fullmatch(r"[A-Za-z0-9_-]+", key)
        return key if is_bare else self.string(key)

    def _member(self, key: str, value: str) -> str:
        return f"{self._key(key)}{': ' if self.syntax == 'json' else ' = '}{value}"

    def _indent(self, at: int) -> str | None:
        """`None` unless `at` is the first thing on its line."""
        before = re.split(r"[\r\n]", self.text[:at])[-1]
        return None if before.strip() else before

    def _break_before(self, at: int) -> str:
        indent = self._indent(at)
        return " " if indent is None else self._newline + indent

    def _line_end(self, at: int) -> int:
        return _line_end(self.text, at)

    def _past_gap(self, at: int) -> int:
        gap = GAP[self.syntax].match(self.text, at)
        return gap.end() if gap else at

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


class JsonFile(Fragment):
    """A whole JSON file, to which members are added in the file's own layout."""

    def __init__(self, text: str) -> None:
        super().__init__(text, "json", (), Base((), lines=False), _newline_of(text))

    def nodes(self) -> Iterator[tuple[Key, TextNode]]:
        return ((node.path, node) for node in scan(self.text, "json", (), _FILE_DEPTH, lines=False))

    def append(self, parent: Key, key: str | None, value: object) -> None:
        """To a table, or with no `key` to a list. `take_out` undoes it."""
        holder, siblings = self._node(parent), self._children(parent)
        step = next((self._indent(node.start) for _, node in self._children(())), "  ")
        outer = self._indent(holder.start) or ""
        if siblings:
            indent = self._indent(siblings[-1][1].start)
        else:
            indent = None if step is None or self._indent(holder.start) is None else outer + step
        member = json.dumps(value, indent=None if indent is None else step or "  ")
        member = member if key is None else self._member(key, member)
        line = "" if indent is None else self._newline + indent
        member = line + member.replace("\n", line)
        if siblings:
            end = siblings[-1][1].end
            self._splice(end, end, f",{member}" if line else f", {member}")
        else:
            is_closed_at_once = line and holder.end - holder.value == 2
            closing = self._newline + outer if is_closed_at_once else ""
            self._splice(holder.value + 1, holder.value + 1, member + closing)

    def take_out(self, path: Key) -> None:
        start, end = self._with_comma(self._node(path))
        self._cut(*self._whole_line(start, end))
        holder = self._node(path[:-1])
        if not self.text[holder.value + 1 : holder.end - 1].strip():
            self._splice(holder.value + 1, holder.end - 1, "")

    def put(self, path: Key, value: object) -> None:
        """In the place of the table's member, or else after its last."""
        if self._under(path):
            self.set(path, json.dumps(value))
        else:
            self.append(path[:-1], str(path[-1]), value)


class Document:
    """Hands out the entries of one file to be edited, one after the other."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self.text = text
        self._syntax = syntax
        self._newline = _newline_of(text)

    def fragments(self, entries: Sequence[Key]) -> Iterator[tuple[Key, Fragment]]:
        """What is done to each fragment is in `text` once the next is asked for."""
        depth = max(map(len, entries), default=0)
        if self._syntax == "toml":
            for entry in entries:  # their tables may be interleaved, so each is looked for anew
                nodes = scan(self.text, "toml", (), depth, lines=True)
                own = [node for node in nodes if node.path[: len(entry)] == entry]
                if own[0].kind == "inline" and own[0].path != entry:  # dotted keys between braces
                    own = [node for node in nodes if node.path == own[0].path[: -len(own[0].keys)]]
                yield from self._lend(entry, own)
        elif entries:
            wanted = set(entries)
            for node in reversed(scan(self.text, "json", (), depth, lines=False)):
                if node.path in wanted:
                    yield from self._lend(node.path, [node])

    def _lend(self, entry: Key, nodes: list[TextNode]) -> Iterator[tuple[Key, Fragment]]:
        first = nodes[0]
        if len(first.path) <= len(entry) and first.kind != "header":
            start, end, base = first.value, first.end, Base(first.path, lines=False)
        else:
            start = self.text.rfind("\n", 0, first.start) + 1
            end = _line_end(self.text, nodes[-1].end)
            base = Base(first.path[: -len(first.keys)], lines=True)
        fragment = Fragment(self.text[start:end], self._syntax, entry, base, self._newline)
        yield entry, fragment
        self.text = self.text[:start] + fragment.text + self.text[end:]


def _newline_of(text: str) -> str:
    return found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"


def _line_end(text: str, at: int) -> int:
    return found.start() if (found := re.compile(r"[\r\n]").search(text, at)) else len(text)
