"""Where a call connects, and which labels that gives it. Nothing here opens a socket."""

import re

from mantlet.guards.shell.reader import UNKNOWN, Command, Effect, Reading
from mantlet.guards.url.addresses import destinations, reach_of_address, reach_of_name
from mantlet.guards.url.guard import Target, parse
from mantlet.guards.url.hosts import Host, host_of
from mantlet.guards.url.rules import refusal
from mantlet.model import Refused, Resource

_WEB_CLIENTS = frozenset({"", "curl", "wget", "http", "https", "xh", "nc", "ncat", "netcat", "gh"})
"""These send only what they are given, and show what they get. Any other program that sends, such
as `git push` or `npm publish`, sends the project."""
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class Hosts:
    """Looks at one call. A private address is no objection: development servers have them."""

    def __init__(self, reading: Reading) -> None:
        self.resources: list[Resource] = []
        self.objections: list[Refused] = []
        self.labels: set[str] = set()
        self.has_untold = False
        """It may connect to a host that is not among the resources."""
        self._is_local = True
        connections = [
            (command, effect)
            for command in reading.commands
            for effect in command.effects
            if effect.action == "connect" and not _is_routine(command, effect)
        ]
        for command, effect in connections:
            self._add(command, effect)
        if connections and self._is_local:
            self.labels.add("local")
        self.plain_get = ""
        """The URL, if all that it sends is one request for that."""
        if len(connections) == 1 and not (self.has_untold or connections[0][1].sends):
            self.plain_get = connections[0][1].target or ""

    def _add(self, command: Command, effect: Effect) -> None:
        host = _host(effect.target)
        if host is None or command.is_opaque:
            self.has_untold = True
        if host is not None:
            self.resources += Target("", "", host, 0).resources
            if _is_metadata(host):
                self.objections.append(refusal("url.metadata", str(host)))
        is_local = host is not None and _is_loopback(host)
        self._is_local &= is_local
        self.labels.add("outward")
        publishes = effect.sends and command.program not in _WEB_CLIENTS
        if publishes or any(UNKNOWN in word for word in command.words):  # such as a variable
            self.labels.add("private")
        if not (publishes or is_local):  # what a development server says is the project's own
            self.labels.add("untrusted")


def _is_routine(command: Command, effect: Effect) -> bool:
    """`pip install x` and `git pull` download from where the user has set them up to."""
    return (
        effect.target is None
        and not effect.sends
        and command.program not in _WEB_CLIENTS
        and not any(UNKNOWN in word for word in command.words)
    )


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


def _is_loopback(host: Host) -> bool:
    if isinstance(host, str):
        return f".{host}".endswith(".localhost")
    return host.is_loopback or host.is_unspecified
