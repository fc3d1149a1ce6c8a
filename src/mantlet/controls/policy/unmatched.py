"""Finds the names in a policy that match nothing. They are valid Cedar, and forbid nothing."""

import ipaddress
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import get_args

from mantlet.config import Config, profiles
from mantlet.config.anomalies import AnomalySettings
from mantlet.config.document import document
from mantlet.config.flow import LABELS, READ_LABELS
from mantlet.controls.policy import conditions, entities
from mantlet.controls.policy.folding import CASE
from mantlet.controls.policy.rules import APPROVERS, Mention, Rules
from mantlet.guards.sql.settings import SqlArgument
from mantlet.model import Json, SetupError

Offers = Mapping[tuple[str, str], Collection[str]]
"""By server, and "Tool" or "Prompt": the names in each whole list that has been seen."""

_NOTHING = "matches nothing"
_NO_WILDCARDS = "An id has no wildcards. Compare resource.name with `like`."
_SEVERAL_ADDRESSES = (
    '`like "*@..."` also matches a text with other addresses before the last one. '
    'Use expose = "domains".'
)
_FORMS = {"Table": "SCHEMA.TABLE", "Column": "SCHEMA.TABLE.COLUMN"}
_CONTEXT = {
    "labels": list(READ_LABELS),
    "tool_labels": list(LABELS),
    "signals": [
        name for name, kind in AnomalySettings.__annotations__.items() if "hold" in get_args(kind)
    ],
}


def warnings(rules: Rules, file: str, config: Config, offers: Offers) -> list[str]:
    """A sentence for each, with its line and the likely spelling."""
    check = _NameCheck(rules, os.path.dirname(file), config, offers)
    found = [
        (rules.lines[mention.rule], f"{mention.kind}::{_quoted(mention.written)} {problem}")
        for mention in rules.mentions
        if (problem := check.problem_with(mention))
    ]
    for rule, tree in rules.trees.items():
        found += [(rules.lines[rule], problem) for problem in check.problems_in(tree)]
    return [f"{os.path.basename(file)}:{line}: {text}" for line, text in sorted(set(found))]


class _NameCheck:
    def __init__(self, rules: Rules, folder: str, config: Config, offers: Offers) -> None:
        self._rules, self._folder, self._offers = rules, folder, offers
        self._servers = config.settings.servers
        self._console = config.settings.console
        self._server_names = set(self._servers)
        if config.file:  # a gateway for one server has dropped the others from its settings
            with suppress(SetupError), document(config.file) as tables:
                self._server_names.update(tables.get("servers", ()))

    def problem_with(self, mention: Mention) -> str | None:
        kind, name = mention.kind, mention.id
        if kind in ("File", "Folder"):
            return self._path(mention)
        if kind != "Resource" and name != name.strip():
            return _instead(name.strip())
        if "*" in name:
            whole = kind in ("Tool", "Prompt", "Resource") and name.endswith("/*")
            hint = ' For all that a server offers, write `in Server::"SERVER"`.' * whole
            return f"{_NOTHING} but that very text. {_NO_WILDCARDS}{hint}"
        match kind:
            case "Server" if name not in self._server_names:
                return _instead(
                    _closest(name, self._server_names), "The config has no such server."
                )
            case "Tool" | "Prompt" | "Resource":
                return self._offer(kind, name)
            case "Table" | "Column":
                return self._table(kind, name)
            case "Host" if (host := _host(name)) != name:
                return _instead(host, "Write the host's name or one address.")
            case "Program" if allowed := self._programs():
                if name not in allowed and (likely := _closest(name, allowed, 0.8)):
                    return _instead(likely)
        return None

    def problems_in(self, tree: Json) -> Iterator[str]:
        yield from self._approvers(tree.get("annotations", {}))
        scope = tree["resource"]
        parent = scope.get("in", scope).get("entity", {})
        kind = scope.get("entity_type") or {"Folder": "File"}.get(parent.get("type"))
        if tree["action"].get("entity", {}).get("id") == "call":
            kind = "Tool"
        for node in conditions.nodes(tree["conditions"]):
            for pattern in conditions.compares_name(node):
                if problem := self._pattern(pattern, kind, parent.get("id")):
                    yield f"the name {_quoted('*'.join(pattern))} {problem}"
            if conditions.matches_an_address(node):
                yield _SEVERAL_ADDRESSES
            operator, operands = next(iter(node.items()), ("", None))
            match operator, operands:
                case "==" | "!=", {"right": {"Value": {"__entity": {"type": "Folder" | "Server"}}}}:
                    yield f"`{operator}` {_NOTHING} in a Folder or Server. Write `resource in`."
                case _, {"left": {".": {"left": {"Var": "context"}, "attr": key}}, "right": right}:
                    known = _CONTEXT.get(key, ())
                    for value in (literal.get("Value") for literal in conditions.nodes(right)):
                        if known and isinstance(value, str) and value not in known:
                            problem = _instead(_closest(value, known), f"Use {', '.join(known)}.")
                            yield f"{_quoted(value)} in context.{key} {problem}"

    def _approvers(self, annotations: Json) -> Iterator[str]:
        for word in annotations.keys() - {APPROVERS}:
            if _closest(word, [APPROVERS], 0.65):
                yield f"@{word} means nothing, so anyone can approve. Did you mean @{APPROVERS}?"
        if (team := annotations.get(APPROVERS)) is None:
            return
        nobody = f"nobody can approve for the team {_quoted(team)}"
        if self._console is None:
            yield f"{nobody}, since only a team's console proves a team. Add [console]."
        elif team not in (known := (*self._console.approvers, *self._console.admins)):
            likely = _closest(team, known, 0.7)
            remedy = f"Did you mean {_quoted(likely)}?" if likely else "Add it there."
            yield f"{nobody} unless they are in a team of console.approvers too. {remedy}"

    def _pattern(
        self, pattern: conditions.Pattern, kind: str | None, server: str | None
    ) -> str | None:
        if kind == "File" and pattern[0] and not os.path.isabs(pattern[0]):
            return _instead("*/" + "*".join(pattern), "A file's name is its absolute path.")
        if kind in ("Tool", "Prompt"):
            start, slash, _ = pattern[0].partition("/")
            offered = self._offers.get((str(server), kind))
            if offered is not None and any(conditions.matches(pattern, name) for name in offered):
                return None
            if slash and start in self._server_names:
                return _instead("*".join(pattern).partition("/")[2], "A name has no SERVER/.")
            if offered is not None:
                return _instead(_closest("".join(pattern), offered), f"{server} lists none such.")
        return None

    def _offer(self, kind: str, name: str) -> str | None:
        server, slash, own = name.partition("/")
        if not (slash and own) or server not in self._server_names:
            server, *rest = re.split(r"/|__|[.:](?!/)", name, maxsplit=1)
            likely = _closest(server, self._server_names)
            form = f'Write {kind}::"SERVER/{"URI" if kind == "Resource" else "NAME"}".'
            return _instead(f"{likely}/{rest[0]}" if likely and any(rest) else None, form)
        if kind == "Resource" and (re.search(r"\{.*\}", own) or ":" not in own):
            return (
                f"{_NOTHING} that can be read. Write a whole URI, or use `like` on resource.name."
            )
        offered = self._offers.get((server, kind))
        if offered is None and kind == "Tool":
            return self._beside_profile(server, own)
        if offered is None or own in offered or own in self._servers[server].methods:
            return None
        likely = _closest(own, offered)
        return _instead(likely and f"{server}/{likely}", f"{server} does not list it now.")

    def _beside_profile(self, name: str, tool: str) -> str | None:
        """Until a server has listed its tools. It may have more, so only a near miss counts."""
        server = self._servers.get(name)
        if server is None or tool in server.tools or tool in server.methods:
            return None
        likely = _closest(tool, server.tools.keys() - profiles.own_tools(server), 0.85)
        guess = f"Did you mean {_quoted(f'{name}/{likely}')}?"
        return f"is not in the {server.profile} profile. {guess}" if likely else None

    def _table(self, kind: str, name: str) -> str | None:
        if not entities.table_of(name if kind == "Column" else f"{name}.column"):
            schemas = {"postgres": "public", "sqlite": "main", "mysql": "default"}
            guards = (guard for guard in self._guards() if isinstance(guard, SqlArgument))
            schema = next((sql.default_schema or schemas[sql.dialect] for sql in guards), "public")
            short = name.count(".") == _FORMS[kind].count(".") - 1
            return _instead(f"{schema}.{name}" if short else None, f"Write {_FORMS[kind]}.")
        if re.search("[A-Z]", name):
            but = " but a PostgreSQL name that was created in quotes"
            return _instead(name.lower(), but=but)
        return None

    def _path(self, mention: Mention) -> str | None:
        written = mention.written
        if "\0" in written:
            return _instead(None, "No path holds a NUL character.")
        if os.path.lexists(mention.id):
            return None
        plain = "/".join(step.strip() for step in re.split(r"[/\\]", written))
        plain = re.sub(r"(/\*+)+/?$", "", plain)
        if re.search(r"[*?]", plain):
            return f"{_NOTHING} but that very text. {_NO_WILDCARDS}"
        roots = [root for server in self._servers.values() for root in server.roots]
        likely = _on_disk(self._folder, plain, 0.8) or next(
            (os.path.join(root, found) for root in roots if (found := _on_disk(root, plain, 1))),
            plain if plain != written.replace(os.sep, "/") else None,
        )
        # A rule may well be about something that has yet to be created, in a folder that exists.
        is_forbid = self._rules.trees[mention.rule]["effect"] == "forbid"
        if likely or (is_forbid and not os.path.isdir(os.path.dirname(mention.id))):
            return _instead(likely, f"There is no {_quoted(mention.id)}.", but=" that exists")
        return None

    def _guards(self) -> Iterator[object]:
        for server in self._servers.values():
            for tool in server.tools.values():
                yield from tool.args.values()

    def _programs(self) -> set[str]:
        return {name for guard in self._guards() for name in getattr(guard, "allow", ())}


def _on_disk(start: str, path: str, likeness: float) -> str | None:
    """`path` with each step spelt as the most similar name in its folder, if all have one."""
    steps: list[str] = []
    for step in path.split("/"):
        here = os.path.join(start, os.path.expanduser("".join(f"{done}/" for done in steps)))
        if step and not os.path.lexists(os.path.join(here, os.path.expanduser(step))):
            try:
                step = _closest(step, os.listdir(here), likeness) or ""
            except (OSError, ValueError):
                return None
            if not step:
                return None
        steps.append(step)
    return "/".join(steps)


def _host(name: str) -> str | None:
    """As the URL guard would spell it. `None` for what is no single host."""
    bare = re.sub(r"^\w+://|(?<=\D)/.*|/$", "", name) if "://" in name or "/" in name else name
    with suppress(ValueError):
        address = ipaddress.ip_address(bare.strip("[]"))
        return f"[{address}]" if address.version == 6 else str(address)
    with suppress(UnicodeError):
        bare = re.sub(r":\d+$", "", bare).lstrip(".").encode("idna").decode()
    return bare if re.fullmatch(r"[a-z0-9_.-]+|\[[0-9a-f:.]+\]", bare) else None


def _closest(word: str, known: Iterable[str], likeness: float = 0.5) -> str | None:
    by_folded = {CASE.fold(name): name for name in sorted(known)}
    if (last := os.path.basename(word)) in by_folded.values():
        return last
    close = get_close_matches(CASE.fold(word), by_folded, n=1, cutoff=likeness)
    return by_folded[close[0]] if close else None


def _instead(likely: str | None, advice: str = "", but: str = "") -> str:
    guess = f"Did you mean {_quoted(likely)}?" if likely else ""
    return " ".join(filter(None, (f"{_NOTHING}{but}.", advice, guess)))


def _quoted(text: str) -> str:
    """As a Cedar string, in which no character hides."""
    text = re.sub(r'["\\]', r"\\\g<0>", text)
    letters = (
        letter
        if letter.isprintable() and not unicodedata.combining(letter)
        else f"\\u{{{ord(letter):x}}}"
        for letter in text
    )
    return f'"{"".join(letters)}"'
