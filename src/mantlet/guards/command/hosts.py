"""Where a call connects, and which labels that gives it. Nothing here opens a socket."""

import re
from contextlib import suppress
from pathlib import Path

from mantlet.guards.shell.reader import UNKNOWN, Command, Reading
from mantlet.guards.url.addresses import destinations, reach_of_address, reach_of_name
from mantlet.guards.url.guard import Target, parse
from mantlet.guards.url.hosts import Host, host_of, is_loopback
from mantlet.guards.url.rules import refusal
from mantlet.model import Refused, Resource

_WEB_CLIENTS = re.compile(r"|curl|wget|https?|xh|nc|ncat|netcat|gh|python[\d.]*|node")
"""These send only what they are given, and show what they get. Any other program that sends, such
as `git push` or `npm publish`, sends the project."""
_SENDS_NOTHING = re.compile(
    r"git (?:-C [\w./-]+ )?(?:pull|fetch|ls-remote|submodule update|remote (?:update|show))"
    r"(?: [\w./=:+-]+)*"
    r"|(?:gh|aws|gcloud|az|kubectl) (?:[a-z][a-z0-9-]* )*(?:--help|--version)"
    r"|(?:npm|pnpm|cargo) publish --dry-run"
)
"""These get the project's own things from its own remote, or connect nowhere."""
_READS_THE_FORGE = re.compile(
    r"gh (?:issue|pr|run|release|repo|workflow) (?:view|list|diff|checks|status|watch|checkout)"
    r"(?: (?!-[a-z]*R|--repo)(?:https://github\.com/[\w./#-]+|[\w-]+/[\w.-]+|[^\s/\0]+))*"
    r"|gh api /?repos/[\w./{}-]+(?: --paginate| (?:--jq|-q) [^\s\0]+)*"
)
"""These are not outward either. Anybody can write an issue, though."""
_SHOWS_NO_ANSWER = re.compile(
    r"gh (?:issue|pr|release|gist) (?:create|comment|edit|merge|close|reopen|review|ready|upload)\b"
    r"|git remote (?:add|set-url) "
)
"""How commands start that are outward, but show nothing that a stranger wrote. A new remote's URL
is sent by the next fetch."""
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")

_REMOTE = re.compile(r'^\s*\[remote "([^"]+)"\]((?s:.*?))(?=^\s*\[|\Z)', re.MULTILINE)
_REMOTE_URL = re.compile(r"^\s*(?:push)?url\s*=\s*(\S+)", re.MULTILINE | re.IGNORECASE)
_REDIRECTS = re.compile(r"insteadof|\[include|proxy", re.IGNORECASE)
_MOVES_REMOTE = re.compile(r"remote|config|-c|--(?:config-env|git-dir|repo).*")
"""Words after which the remote may no longer be what the repository's settings say."""


class Hosts:
    """Looks at one call. A private address is no objection: development servers have them."""

    def __init__(self, reading: Reading) -> None:
        self.resources: list[Resource] = []
        self.objections: list[Refused] = []
        self.labels: set[str] = set()
        self.untold: list[str] = []
        """The programs that may connect to a host which is not among the resources."""
        self._is_local = True
        connections = [
            (command, effect)
            for command in reading.commands
            for effect in command.effects
            if effect.action == "connect"
        ]
        for command, effect in connections:
            # A variable or a redirection can add a connection to any other host.
            if effect.target is None or _host(effect.target) == "github.com":
                if _SENDS_NOTHING.fullmatch(command.line):
                    continue
                if _READS_THE_FORGE.fullmatch(command.line):
                    self.labels.add("untrusted")
                    continue
            targets = [effect.target]
            if command.program == "git" and effect.target is None:
                targets = _remote_urls(command, effect.partial, reading)
            for target in targets:
                self._add(command, target, sends=effect.sends)
        if "outward" in self.labels and self._is_local:
            self.labels.add("local")
        self.plain_get = ""
        """The URL, if all that it sends is one request for that."""
        if len(connections) == 1 and not (self.untold or connections[0][1].sends):
            self.plain_get = connections[0][1].target or ""

    def _add(self, command: Command, target: str | None, *, sends: bool) -> None:
        host = _host(target)
        if host is None or (command.is_opaque and command.program != "git"):
            self.untold.append(command.program)
        if host is not None:
            self.resources += Target("", "", host, 0).resources
            if _is_metadata(host):
                self.objections.append(refusal("url.metadata", str(host)))
        is_local = host is not None and is_loopback(host)
        self._is_local &= is_local
        self.labels.add("outward")
        publishes = sends and not _WEB_CLIENTS.fullmatch(command.program)
        if publishes or any(UNKNOWN in word for word in command.words):  # such as a variable
            self.labels.add("private")
        # What a development server says is the project's own.
        if not (publishes or is_local or _SHOWS_NO_ANSWER.match(command.line)):
            self.labels.add("untrusted")


def _remote_urls(push: Command, name: str, reading: Reading) -> list[str | None]:
    """Where a Git remote leads, or with no name where any does. `None` is for what is in doubt."""
    folder = Path(push.cwd or "/")
    settings = ""
    with suppress(OSError, StopIteration):
        files = (parent / ".git/config" for parent in (folder, *folder.parents))
        settings = next(file for file in files if file.parent.exists()).read_text(errors="replace")
    urls: list[str | None] = [
        url if "://" in url else url.partition(":")[0] if ":" in url else None
        for remote, keys in _REMOTE.findall(settings)
        if name in ("", remote)
        for url in _REMOTE_URL.findall(keys)
    ]
    words = (word for run in reading.commands if run.program == "git" for word in run.words)
    if not urls or _REDIRECTS.search(settings) or any(map(_MOVES_REMOTE.fullmatch, words)):
        urls.append(None)
    return urls


def _host(target: str | None) -> Host | None:
    """Whatever its scheme, a host is read as in a web address, so that it has one spelling."""
    # Browsers take a backslash for a slash, and curl does not.
    if target is None or "\\" in target:
        return None
    rest = target[scheme.end() :] if (scheme := _SCHEME.match(target)) else target
    try:
        return host_of(parse(f"http://{rest}").hostname)
    except Refused:
        return None


def _is_metadata(host: Host) -> bool:
    if isinstance(host, str):
        return reach_of_name(host) == "metadata"
    return "metadata" in map(reach_of_address, destinations(host))
