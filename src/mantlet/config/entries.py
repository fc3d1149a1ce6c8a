"""The server tables of the user's own config, which tune a client's entries and start nothing.

An entry is a `mantlet run --user-config` in a client's config. It says what the server is. Over its
settings go those of `[servers."*"]`, and over these go those of `[servers.NAME]`.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from mantlet.config import servers
from mantlet.config.decoding import decode
from mantlet.config.errors import ConfigError, Key
from mantlet.config.servers import EVERY_ENTRY, ServerSettings

Table = Mapping[str, Any]


def table_for(name: str, kind: str, written: Mapping[str, Table]) -> dict[str, Any]:
    """What the user's server tables add up to for a server that is a "command", a "url" or so."""
    own = written.get(name, {})
    general = written.get(EVERY_ENTRY, {})
    fitting = {word: value for word, value in general.items() if servers.applies(word, kind)}
    return _laid_over(fitting, own)


def settings_of(name: str, table: Table) -> ServerSettings:
    try:
        return decode(dict(table), ServerSettings)
    except ConfigError as error:
        raise ConfigError(("servers", name, *error.key), error.problem) from None


@contextlib.contextmanager
def located(written: Mapping[str, Table]) -> Iterator[None]:
    """Reports a mistake that a server has inherited from `"*"` where it is written."""
    try:
        yield
    except ConfigError as error:
        match error.key:
            case ("servers", str(name), *inside):
                own, general = (_depth(written.get(n), tuple(inside)) for n in (name, EVERY_ENTRY))
                if general > own:
                    raise ConfigError(("servers", EVERY_ENTRY, *inside), error.problem) from None
        raise


def _laid_over(under: Table, over: Table) -> dict[str, Any]:
    """Tables are merged key by key. A guard, an array or a plain value is replaced whole."""
    merged = dict(under)
    for word, value in over.items():
        is_merged = isinstance(value, dict) and isinstance(under.get(word), dict)
        is_guard = is_merged and isinstance(value.get("guard"), str)
        merged[word] = _laid_over(under[word], value) if is_merged and not is_guard else value
    return merged


def _depth(table: object, key: Key) -> int:
    """How many steps of `key` are written in `table`."""
    if key and isinstance(table, dict) and key[0] in table:
        return 1 + _depth(table[key[0]], key[1:])
    return 0
