"""What a server is started with, and whose pins it has, both without their secrets."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from mantlet.config import Config
from mantlet.config.document import document
from mantlet.config.profiles.packages import package_in
from mantlet.config.settings import ServerSettings
from mantlet.model import Json

_HIDDEN = "***"
_SECRET = r"[\w.-]{0,64}(?:auth|cookie|credential|key|pass|pwd|secret|token|\bpat\b)[\w.-]{0,64}"  # noqa: S105
_SECRET_OPTION = re.compile(rf"(?i)-{_SECRET}")
_VARIABLE = re.compile(r"\$\{\w+\}")
_SECRETS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?P<before>://)(?P<value>[^/\s]+)(?=@)",  # a URL's user and password
        r"(?P<before>[?&][^=&\s]+=)(?P<value>[^&\s]+)",  # a value in a query
        rf"(?is)(?P<before>(?<![\w./-]){_SECRET}[\"']?(?:=|:(?!//|-)) *)(?P<value>.+)",
        rf"(?is)(?P<before>(?:(?<!\S)-{_SECRET}|\bbearer) +)(?P<value>.+)",  # in a line of shell
        r"(?P<before>\$\{\w+:-)(?P<value>[^}]+)",  # a variable's default
        # A word that looks random.
        r"(?P<before>)(?<![\w-])(?P<value>[\w-]*?(?=[A-Za-z]{0,19}\d)[A-Za-z\d]{20}[\w-]*)",
    )
)


def scope_of(config: Config) -> str:
    """The config file's real path, or the wrapped command or URL. See `scopes` for links."""
    if config.file is not None:
        return os.path.realpath(config.file)
    server = next(iter(config.settings.servers.values()))
    if server.url is not None:
        return _address(server.url)
    words = rendered([_anchored(word, server.cwd or "") for word in server.command])
    if reviews_upgrades(config, server) and (package := package_in(server.command)):
        # `auth-mcp==1.2` looks like a secret, and is none.
        words[package.position] = server.command[package.position]
    return shlex.join(words)


def short_name(scope: str) -> str:
    """By this, a record names a scope without showing its command."""
    return hashlib.sha256(scope.encode(errors="surrogatepass")).hexdigest()[:16]


def reviews_upgrades(config: Config, server: ServerSettings) -> bool:
    """Whether a new version and a missing tool are reviewed, and the model told of what waits."""
    return bool(server.infer) or (config.file is None and config.user_file is not None)


def pinned_servers(config: Config) -> list[str]:
    servers = config.settings.servers
    return [name for name, server in servers.items() if server.pin and not server.builtin]


def launches(config: Config, digest: Callable[[object], str]) -> dict[str, Json]:
    """Of every configured server, even those that this process does not run.

    A command is taken as it is written, so a variable's value is no part of it. `digest` is keyed,
    and covers what the rendering hides. What is wrapped is its own scope, and cannot change.
    """
    if config.file is None:
        scope = scope_of(config)
        return {
            name: {"url": scope} if server.url else {"command": shlex.split(scope)}
            for name, server in config.settings.servers.items()
        }
    with document(config.file) as tables:
        written = tables.get("servers", {})
    found: dict[str, Json] = {name: {} for name in (*written, *config.settings.servers)}
    for name, server in written.items():
        if command := server.get("command"):
            found[name] = {"command": rendered(command), "digest": digest(command)}
        elif url := server.get("url"):
            found[name] = {"url": rendered([url])[0], "digest": digest(url)}
    return found


def rendered(words: Sequence[str]) -> list[str]:
    """Hides what its place or its looks mark as a secret."""
    shown = []
    for previous, word in zip(("", *words), words, strict=False):
        if os.path.isabs(word) and os.path.exists(word):
            shown.append(word)
        elif _SECRET_OPTION.fullmatch(previous) and not word.startswith("--"):
            shown.append(_hidden(word))
        else:
            text = word
            for pattern in _SECRETS:
                text = pattern.sub(lambda hit: hit["before"] + _hidden(hit["value"]), text)
            shown.append(text)
    return [word.encode(errors="backslashreplace").decode() for word in shown]


def _hidden(value: str) -> str:
    return value if _VARIABLE.fullmatch(value) else _HIDDEN


def _address(url: str) -> str:
    """A path may be a secret, so only its hash shows. A new password or query keeps the pins."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    mark = hashlib.sha256(f"{origin}{parts.path}".encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{rendered([origin])[0]}/#{mark}"


def _anchored(word: str, folder: str) -> str:
    """Each project's `python server.py` is a command of its own."""
    path = os.path.join(folder, word)
    is_path = ("." in word or os.sep in word) and os.path.exists(path)
    return os.path.abspath(path) if is_path else word
