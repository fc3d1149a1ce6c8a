"""Starts a config for servers that ran as `mantlet run -- COMMAND`, from the clients' configs.

No value of a variable or header and no URL is copied, nor a word of a command that may be a secret.
"""

import contextlib
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator

from mantlet.admin import clients
from mantlet.admin.clients.entries import located
from mantlet.admin.clients.secrets import places
from mantlet.admin.learn import setting
from mantlet.admin.learn.calls import Past
from mantlet.admin.learn.draft import Start
from mantlet.admin.quoting import toml
from mantlet.config import for_command, for_url, profiles, servers
from mantlet.config.settings import ServerSettings
from mantlet.model import Json, SetupError

_SECRET_OPTION = re.compile(r"(?i)key|token|secret|pass|pwd|auth|bearer|cred|header|^-[Hpu]$")
# A URL, an assignment, a phrase, JSON, a client's own variable, or a long run of random characters.
_NOT_PLAIN = re.compile(r"""://|[\s{"]|(?<!=)=(?!=)|:.*@|(?=[A-Za-z]*[0-9])[A-Za-z0-9]{16}""")
_OPTION = re.compile(r"(--?[A-Za-z][\w-]*=)?(.*)", re.DOTALL)


class LoggedServers:
    """Collects the servers that the log names, and starts a config for them."""

    def __init__(self) -> None:
        self.servers: dict[str, set[str]] = defaultdict(set)
        """By server, the tools whose calls showed resources."""

    def take(self, past: Past) -> None:
        call = past.shape
        if servers.is_legal_name(call.server):
            self.servers[call.server].update([call.tool] if call.resources else ())

    def start(self, file: str) -> Start:
        notes: list[str] = []
        entries: dict[str, list[clients.ClientEntry]] = defaultdict(list)
        for entry in _entries(notes):
            if entry.wrapped and entry.wrapped.config:
                notes.append(f"{entry.name} has a config. Learn it with -c {entry.wrapped.config}")
            elif entry.wrapped:
                entries[_name(entry, entry.wrapped)].append(entry)
        text = ""
        for name, guarded in sorted(self.servers.items()):
            table = _table(name, entries[name], notes)
            if "command" in table and (profile := _profile(table, guarded)):
                table["profile"] = profile
            lines = (f"{key} = {toml(value)}\n" for key, value in table.items() if value != {})
            text += f"\n[servers.{name}]\n{''.join(lines)}"
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, "mantlet.toml"), "w", encoding="utf-8") as stream:
                stream.write(text)
            try:
                config = setting.read(stream.name)
            except SetupError as error:
                problem = str(error).removeprefix(stream.name).partition(" ")[2]
                raise SetupError(f"a client's `mantlet run` entry is wrong: {problem}") from None
        return Start(config, text, file, tuple(dict.fromkeys(notes)))


def _entries(notes: list[str]) -> Iterator[clients.ClientEntry]:
    for file, client in clients.find().items():
        try:
            yield from clients.read(file, client).entries
        except SetupError as error:
            notes.append(f"Not read: {error}")


def _name(entry: clients.ClientEntry, run: clients.Wrapped) -> str:
    with contextlib.suppress(SetupError):
        url = entry.server_url
        config = for_url(url, name=run.name) if url else for_command(run.command, name=run.name)
        return next(iter(config.settings.servers))
    return run.name or entry.name


def _table(name: str, entries: list[clients.ClientEntry], notes: list[str]) -> Json:
    if not entries or (run := entries[0].wrapped) is None:
        notes.append(f"FILL IN the command and roots of {name}: no client's config here has them.")
        return {"command": ["FILL-IN"]}
    entry, blanks = entries[0], list[str]()
    if any(other.server_command != entry.server_command for other in entries):
        notes.append(f"Several clients' entries are named {name}. That of {entry.file} is used.")

    def variable(label: str, default: str = "") -> str:
        blanks.append(re.sub("[^A-Za-z0-9_]|^(?=[0-9])|^$", "_", label))
        return f"${{{blanks[-1]}:-{default}}}"

    table: Json
    if run.url is not None:
        names = (re.split("[:=]", header)[0].strip() for header in run.headers)
        table = {
            "url": variable(f"{name}_url".upper(), "https://fill-in.invalid"),
            "headers": {header: variable(f"{name}_{header}".upper()) for header in names},
        }
    else:
        command = [
            start + (variable(f"{name}_arg{n}".upper(), "FILL-IN") if word is None else word)
            for n, (start, word) in enumerate(_words(run.command))
        ]
        table = {"command": command, "env": {key: variable(key) for key in entry.env}}
    folder = located(entry, ".")
    if run.url is None and os.path.isdir(folder):
        table["cwd"] = folder
    roots = [located(entry, root) for root in run.roots]
    if found := list(filter(os.path.isdir, roots)):
        table["roots"] = found
    if found != roots:
        notes.append(f"FILL IN the roots of {name}: a --root in {entry.file} is no folder here.")
    if run.sandbox:
        table["sandbox"] = run.sandbox_tier or "namespace"
    if run.egress:
        table["egress"] = run.egress
    if blanks:
        notes.append(
            f"{name} needs these variables, whose values may be secrets and are not copied from "
            f"{entry.file}: {', '.join(blanks)}."
        )
    return table


def _words(command: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
    """Each word as its `--option=` and its value, which is None if it may be a secret."""
    before = ""
    for word in command:
        [(start, value)] = _OPTION.findall(word)[:1]
        option = start[:-1] or (before if before.startswith("-") and "=" not in before else "")
        is_secret = not os.path.exists(os.path.expanduser(value)) and (
            _SECRET_OPTION.search(option)
            or _NOT_PLAIN.search(value)
            or (1,) in places([before, word])
        )
        yield start, None if is_secret else value.replace("${", "$${")
        before = word


def _profile(table: Json, guarded: set[str]) -> str | None:
    """`run --root` falls back to "paths" for an unknown server. A config does not."""
    server = ServerSettings(command=tuple(table["command"]))
    if "roots" not in table or profiles.apply(server).profile:
        return None
    known = (profiles.apply(ServerSettings(profile=name)) for name in profiles.RECOGNISED_UNASKED)
    fitting = (
        settings.profile for settings in known if guarded and guarded <= settings.tools.keys()
    )
    return next(fitting, "paths")
