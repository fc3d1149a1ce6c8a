"""Turns an entry into a `mantlet run`, and back. Values are moved as written, and never expanded.

The wrapped entry alone says how to unwrap it, so that needs no record.
"""

import json
import re
from collections.abc import Mapping, Sequence

from mantlet.admin.clients.editing import Fragment
from mantlet.admin.clients.entries import (
    HEADER_KEYS,
    TYPE_KEYS,
    URL_KEYS,
    ClientEntry,
    Wrapped,
    sign_in_keys,
    words_of,
)
from mantlet.config.command import HEADER
from mantlet.config.errors import Key
from mantlet.system.text import words_in

URL_VARIABLES = {key: "MANTLET_" + "_".join(words_in(key)).upper() for key in URL_KEYS}
"""A URL may be a secret, or hold one, so it too stays out of the arguments."""
_OAUTH = "MANTLET_OAUTH"
"""Holds the entry's OAuth keys as JSON, since a client allows them only beside a URL."""
_TYPE = "MANTLET_TYPE"
"""Only for `--undo`: the entry's type was "sse". `mantlet run` finds the transport by itself."""


class CannotUnwrap(Exception):
    """The message says why, and what to do."""


def wrap(text: Fragment, entry: ClientEntry, executable: str, options: Sequence[str]) -> None:
    if entry.command is None:
        _wrap_remote(text, entry, executable, options)
        return
    command = (entry.shape.command,)
    ours = [*map(text.string, ("run", *options, "--"))]
    if entry.shape.is_list:
        text.prepend(command, [text.string(executable), *ours])
        return
    words = words_of(entry.command)
    ours += [text.get(command)] if len(words) == 1 else map(text.string, words)
    text.set(command, text.string(executable))
    if entry.args:
        text.prepend(("args",), ours)
    else:
        text.remove(("args",))
        text.add(("args",), text.array(ours), after=entry.shape.command)


def unwrap(text: Fragment, entry: ClientEntry, wrapped: Wrapped) -> None:
    if wrapped.url is not None:
        _unwrap_remote(text, entry, wrapped)
        return
    command, program = (entry.shape.command,), len(entry.args) - len(wrapped.command)
    if entry.shape.is_list:
        text.drop_first(command, program + 1)
        return
    text.set(command, text.get(("args", program)))
    if len(wrapped.command) > 1:
        text.drop_first(("args",), program + 1)
    elif entry.shape.needs_args:
        text.set(("args",), "[]")
    else:
        text.remove(("args",))


def place_of(entry: ClientEntry, word: int) -> Key:
    """Where that word of an entry's command is written. The program is word 0."""
    if entry.shape.is_list:
        return entry.shape.command, word
    return ("args", word - 1) if word else (entry.shape.command,)


def last_places(text: Fragment, entry: ClientEntry, count: int) -> list[Key]:
    """Where the last words of a wrapped entry are in `text`, which may be newer than `entry`."""
    holder = place_of(entry, 1)[:-1]
    places = [path for path, _ in text.nodes() if path[:-1] == holder]
    return places[len(places) - count :]


def add_options(text: Fragment, entry: ClientEntry, options: Sequence[str]) -> None:
    """To an entry that is as `init` writes it, after its name."""
    text.insert_after(place_of(entry, 3), list(map(text.string, options)))


def is_as_init_writes(entry: ClientEntry) -> bool:
    wrapped = entry.wrapped
    if wrapped is None or entry.args[:2] != ("run", "--name"):
        return False
    return bool(wrapped.command) or (wrapped.url or "")[4:] in URL_VARIABLES.values()


def variable_for(header: str) -> str:
    return "MANTLET_HEADER_" + re.sub(r"[^A-Z0-9]", "_", header.upper())


def headers_from_variables(entry: ClientEntry) -> dict[str, tuple[str, str]]:
    """A header -> what comes before the value, and the variable that has it."""
    if (keys := entry.client.variable_keys) is None:
        return {}
    named = entry.written.get(keys.headers) or {}
    found = {name: ("", str(variable)) for name, variable in named.items()}
    if bearer := entry.written.get(keys.bearer):
        found["Authorization"] = ("Bearer ", bearer)
    return found


def _wrap_remote(
    text: Fragment, entry: ClientEntry, executable: str, options: Sequence[str]
) -> None:
    written, shape, env = entry.written, entry.shape, entry.shape.env
    url_key = next(key for key in URL_KEYS if written.get(key))
    variables = {name: variable_for(name) for name in entry.headers}
    passed = headers_from_variables(entry)
    args = ["run", *options, "--url", f"env:{URL_VARIABLES[url_key]}"]
    for name, (scheme, variable) in ({k: ("", v) for k, v in variables.items()} | passed).items():
        args += ["--header", f"{name}: {scheme}env:{variable}"]
    kept = {_TYPE: "sse"} if entry.type == "sse" else {}
    if signing := sign_in_keys(written):
        args += ["--oauth", f"env:{_OAUTH}"]
        kept[_OAUTH] = json.dumps(signing, ensure_ascii=False, default=str)

    for key in signing:
        text.remove((key,))
    for key in ("command", "args", env, *URL_KEYS, *HEADER_KEYS):
        if key in written and not written[key]:
            text.remove((key,))
    for key in TYPE_KEYS:
        if written.get(key):
            text.set((key,), text.string(shape.local_type))
    url = text.get((url_key,))
    text.rename((url_key,), "command")
    if shape.is_list:
        text.set(("command",), text.array(map(text.string, (executable, *args))))
    else:
        text.set(("command",), text.string(executable))
        text.add(("args",), text.array(map(text.string, args)), after="command")
    if keys := entry.client.variable_keys:
        text.remove((keys.bearer,))
        text.remove((keys.headers,))
        if names := dict.fromkeys(variable for _, variable in passed.values()):
            text.add((keys.passed,), text.array(map(text.string, names)), after="args")

    if variables:
        source = next(key for key in HEADER_KEYS if written.get(key))
        if written.get(env):
            for name, variable in variables.items():
                text.add((env, variable), text.get((source, name)))
            text.remove((source,))
        else:
            _rename_table(text, source, env, variables)
    ours = {URL_VARIABLES[url_key]: url} | {
        name: text.string(value) for name, value in kept.items()
    }
    if variables or written.get(env):
        for name, value in ours.items():
            text.add((env, name), value)
    else:
        last = "command" if shape.is_list else "args"
        text.add((env,), text.table(ours), after=last)


def _unwrap_remote(text: Fragment, entry: ClientEntry, wrapped: Wrapped) -> None:
    client, keys, env = entry.client, entry.client.variable_keys, entry.shape.env
    url_variable = str(wrapped.url)[4:]
    url_key = next(key for key, variable in URL_VARIABLES.items() if variable == url_variable)
    moved, from_env, bearer = {}, {}, None
    for header in map(HEADER.fullmatch, wrapped.headers):
        if header and header["variable"] in entry.env and not header["scheme"]:
            moved[header["variable"]] = header["name"]
        elif header and keys and not header["scheme"]:
            from_env[header["name"]] = text.string(header["variable"])
        elif header and keys and header[0].startswith("Authorization: Bearer "):
            bearer = text.string(header["variable"])
        else:
            raise CannotUnwrap("one of its --header options has no value in env. Edit it by hand.")
    if url_variable not in entry.env:
        raise CannotUnwrap(f"{url_variable} is gone from its env. Put it back.")
    signing = _moved_sign_in_keys(entry, wrapped)
    ours = {url_variable, _OAUTH, _TYPE} & entry.env.keys()
    others = entry.written[env].keys() - {*ours, *moved}
    if not client.allows_env_with_url and (others or entry.cwd):
        raise CannotUnwrap(
            f"{client.short_name} allows no env or cwd beside a url. Take out those you added."
        )

    target = client.headers_key
    text.set(("command",), text.get((env, url_variable)))
    text.rename(("command",), url_key)
    text.remove(("args",))
    if keys:
        text.remove((keys.passed,))
    for path in [(env, name) for name in sorted(ours)] if moved or others else [(env,)]:
        text.remove(path)
    for key, value in reversed(signing.items()):
        text.add((key,), _spelt(text, value), after=url_key)
    if moved and others:
        headers = {name: text.get((env, variable)) for variable, name in moved.items()}
        text.add((target,), text.table(headers), after=url_key)
        for variable in moved:
            text.remove((env, variable))
    elif moved:
        _rename_table(text, env, target, moved)
    if keys and from_env:
        text.add((keys.headers,), text.table(from_env), after=url_key)
    if keys and bearer:
        text.add((keys.bearer,), bearer, after=url_key)
    for key in TYPE_KEYS:
        if entry.written.get(key):
            usual = entry.shape.remote_type if key == "type" else "http"
            text.set((key,), text.string(entry.env.get(_TYPE, usual)))


def _moved_sign_in_keys(entry: ClientEntry, wrapped: Wrapped) -> dict[str, object]:
    if wrapped.oauth is None:
        return {}
    try:
        return sign_in_keys(json.loads(entry.env[_OAUTH]))
    except (KeyError, ValueError, AttributeError):
        raise CannotUnwrap(f"{_OAUTH} in its env is gone, or is no JSON. Put it back.") from None


def _spelt(text: Fragment, value: object) -> str:
    if isinstance(value, dict):
        return text.table({key: _spelt(text, inner) for key, inner in value.items()})
    if isinstance(value, list):
        return text.array(_spelt(text, item) for item in value)
    return text.string(value) if isinstance(value, str) else json.dumps(value)


def _rename_table(text: Fragment, old: str, new: str, keys: Mapping[str, str]) -> None:
    text.rename((old,), new)
    for key, renamed in keys.items():
        text.rename((new, key), renamed)
