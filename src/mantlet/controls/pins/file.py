"""The pins that a team commits. It holds no launch command, since those differ by machine."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from mantlet.config.text import read_text
from mantlet.model import Json, Refused, SetupError
from mantlet.protocol import strict
from mantlet.system.text import printable

VERSION = 1

Pin = tuple[str, str, Json]
"""A kind, a name and a definition."""


class _Pin(Struct, forbid_unknown_fields=True):
    kind: Literal["instructions", "tool", "prompt"]
    name: str
    definition: dict[str, Any]


class _File(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    servers: dict[str, list[_Pin]]


def read(path: str) -> dict[str, list[Pin]]:
    """Each server's pins, or a `SetupError`."""
    try:
        value = strict.loads(read_text(path).encode())
        version = value.get("version") if type(value) is dict else None
        if type(version) is int and version > VERSION:
            raise SetupError(
                f"{printable(path)}: has version {version}, and this Mantlet reads version "
                f"{VERSION}. Upgrade Mantlet."
            )
        servers = msgspec.convert(value, _File).servers
    except Refused as refused:
        raise _setup_error(path, refused.message.partition(". Send")[0]) from None
    except msgspec.ValidationError as error:
        raise _setup_error(path, str(error)) from None
    for server, pins in servers.items():
        seen = set()
        for pin in pins:
            if (pin.kind, pin.name) in seen:
                raise _setup_error(path, f"the {pin.kind} {server}/{pin.name} appears twice")
            seen.add((pin.kind, pin.name))
    return {
        server: [(pin.kind, pin.name, pin.definition) for pin in pins]
        for server, pins in servers.items()
    }


def dumps(servers: Mapping[str, Sequence[Pin]]) -> bytes:
    """The file's bytes. Equal pins give equal bytes, whatever their order."""
    listed = {
        server: [
            {"kind": kind, "name": name, "definition": msgspec.Raw(strict.canonical(definition))}
            for kind, name, definition in sorted(pins, key=lambda pin: pin[:2])
            if kind != "command"
        ]
        for server, pins in sorted(servers.items())
    }
    text = msgspec.json.format(strict.dumps({"version": VERSION, "servers": listed})).decode()
    # Invisible characters are spelt out, so that whoever reviews the commit sees them.
    return "".join(f"{printable(line)}\n" for line in text.split("\n")).encode()


def _setup_error(path: str, problem: str) -> SetupError:
    return SetupError(
        printable(
            f"{path}: not a file of pins: {problem}. Mend it, or write it again with "
            "`mantlet pins export`."
        )
    )
