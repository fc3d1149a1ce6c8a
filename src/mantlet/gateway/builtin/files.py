"""The `files` server: reads and lists what a `PathJail` allows, and writes nothing."""

import asyncio
import codecs
import json
import logging
import os
from collections.abc import Awaitable, Callable

from mantlet.gateway.builtin.server import BuiltinServer, Tool, failure, success
from mantlet.guards.path.guard import Entry, PathJail
from mantlet.model import Admission, Json

MAX_ENTRIES = 1000

_READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
_PATH = {"type": "string", "description": "Relative to the project folder, or absolute inside it."}
_LISTING = {
    "type": "object",
    "properties": {
        "entries": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"name": {"type": "string"}, "type": {"enum": ["file", "directory"]}},
                "required": ["name", "type"],
            },
        },
        "truncated": {"type": "boolean"},
    },
    "required": ["entries", "truncated"],
}
_FAILURES: dict[type[OSError], str] = {
    FileNotFoundError: "There is no such file or folder. Use list_directory to see what exists.",
    NotADirectoryError: "This is a file, not a folder. Use read_project_file to read it.",
    PermissionError: "The operating system does not let this server read that path.",
}


def files_server(jail: PathJail) -> BuiltinServer:
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        logging.getLogger("mantlet").warning(
            "The files server is running as root, so file permissions do not limit what it "
            "reads. Run Mantlet as an ordinary user."
        )
    read = Tool(
        name="read_project_file",
        description="Read a text file in the project. Files that hold credentials are withheld.",
        input_schema=_arguments(_PATH) | {"required": ["path"]},
        annotations=_READ_ONLY,
        handler=_in_thread(_read, jail),
    )
    listing = Tool(
        name="list_directory",
        description=(
            f"List up to {MAX_ENTRIES} entries of a folder in the project, by name. "
            "A folder's name ends in a slash."
        ),
        input_schema=_arguments(_PATH | {"default": "."}),
        output_schema=_LISTING,
        annotations=_READ_ONLY,
        handler=_in_thread(_list, jail),
    )
    return BuiltinServer("mantlet-files", [read, listing])


def _arguments(path: Json) -> Json:
    return {"type": "object", "properties": {"path": path}, "additionalProperties": False}


def _in_thread(
    work: Callable[[PathJail, Json], Json], jail: PathJail
) -> Callable[[Admission], Awaitable[Json]]:
    async def handler(call: Admission) -> Json:
        try:
            return await asyncio.to_thread(work, jail, call.request.arguments)
        except OSError as error:
            return failure(_FAILURES.get(type(error), f"Reading failed: {error.strerror}."))

    return handler


def _read(jail: PathJail, arguments: Json) -> Json:
    with jail.open(arguments.get("path", "")) as file:
        data = file.read()
    text = decode_text(data)
    if text is None:
        return failure(
            f"This file ({len(data)} bytes) is binary, or text in an encoding other than UTF-8 "
            "or UTF-16. Only text in those can be read."
        )
    return success(text)


def decode_text(data: bytes) -> str | None:
    """`None` unless the content is text in UTF-8, or in UTF-16 with a byte order mark."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _list(jail: PathJail, arguments: Json) -> Json:
    entries, truncated = jail.listdir(arguments.get("path", "."), limit=MAX_ENTRIES)
    lines = [_line(entry) for entry in entries] or ["(no entries)"]
    if truncated:
        lines.append(f"(only {len(entries)} entries are shown; the others can be read by name)")
    items = [{"name": name, "type": "directory" if folder else "file"} for name, folder in entries]
    return success("\n".join(lines), {"entries": items, "truncated": truncated})


def _line(entry: Entry) -> str:
    """Quote a name that could pass for several lines, or hide characters."""
    name = entry.name + "/" * entry.is_folder
    return name if name.replace("\u202f", " ").isprintable() else json.dumps(name)
