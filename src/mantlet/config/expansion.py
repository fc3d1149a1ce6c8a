"""Variables and relative paths. What a variable holds is never put in a message."""

import os
import re
from urllib.parse import urlsplit

from mantlet.config.errors import ConfigError, Key

_REFERENCE = re.compile(
    r"""
      (?P<escape> \$\$\{ )
    | \$\{ (?P<name> [A-Za-z_][A-Za-z0-9_]* ) (?: :- (?P<default> (?: (?!\$\{) [^}] )* ) )? \}
    | \$\{
    """,
    re.VERBOSE,
)


def expand(text: str, key: Key) -> str:
    """Replaces `${VAR}` and `${VAR:-default}`, in one pass: a value is not expanded again."""

    def replace(reference: re.Match[str]) -> str:
        if reference["escape"]:
            return "${"
        name, default = reference["name"], reference["default"]
        if name is None:
            raise ConfigError(
                key,
                "malformed variable. Write ${NAME} or ${NAME:-default}, or $${ for a plain ${.",
            )
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ConfigError(
                key, f"the variable {name} is not set. Set it, or write ${{{name}:-default}}."
            )
        return os.environ[name]

    return _REFERENCE.sub(replace, text)


def absolute(path: str, folder: str) -> str:
    """`path` as seen from `folder`. Links stay, so that a root keeps both of its spellings."""
    joined = os.path.join(folder, os.path.expanduser(path))
    # Except before a `..`, which the system takes from where a link leads.
    if climb := re.match(r".*[/\\]\.\.(?=[/\\]|$)", joined, re.DOTALL):
        joined = os.path.realpath(climb[0]) + joined[climb.end() :]
    return os.path.abspath(joined)


def existing(noun: str, path: str, folder: str, key: Key) -> str:
    """The absolute path of a "file" or "folder" that must be there."""
    if not path:
        raise ConfigError(key, f"empty. Name a {noun}.")
    found = absolute(path, folder)
    if (os.path.isdir if noun == "folder" else os.path.isfile)(found):
        return found
    remedy = "Create it, or correct the path."
    if "${" in path:
        remedy = "Variables do not expand here: write the path out."
    elif not path.isprintable():
        remedy = "Put a Windows path in single quotes, or double its backslashes."
    raise ConfigError(key, f"{found} is not a {noun}. {remedy}")


def removable(path: str, folder: str, key: Key) -> str:
    """The absolute path of a folder that may be away for now, unless it is plainly a mistake."""
    is_well_formed = path and path.isprintable() and "${" not in path
    if is_well_formed and not os.path.exists(found := absolute(path, folder)):
        return found
    return existing("folder", path, folder, key)


def http_url(written: str, key: Key, form: str = "https://HOST/PATH") -> str:
    url = expand(written, key)
    if not http_host(url) or not url.isprintable() or " " in url:
        raise ConfigError(key, f"not an http or https URL. Write it as {form}.")
    return url


def http_host(url: str) -> str:
    """The host of an http or https URL whose port is usable. Otherwise it is empty."""
    try:
        parts = urlsplit(url)
        return parts.hostname or "" if parts.scheme in ("http", "https") and parts.port != 0 else ""
    except ValueError:
        return ""
