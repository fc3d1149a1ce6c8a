"""The files that a call puts into its working folder: text, bytes, and copies from the project."""

import base64
import os
from collections.abc import Iterator

from mantlet.gateway.builtin.files import decode_text
from mantlet.guards.path.guard import PathJail
from mantlet.guards.path.rules import refusal
from mantlet.model import Admission, Json, Refused, Resource
from mantlet.protocol import strict
from mantlet.sandbox.contract import Limits
from mantlet.sandbox.files import check_files, unplaced
from mantlet.scan import planted

ARGUMENTS = ("files", "files_base64", "project_files")
MOST_PROJECT_FILES = 100
"""In one call. Its audit record names each."""
NO_ROOTS = (
    "no project folder has been opened to this server. The operator can open one with "
    'roots = ["FOLDER"] in its table of the config.'
)


class Unreadable(Exception):
    """An ordinary failure, such as a project file that is missing."""


def files_of(call: Admission, jail: PathJail | None, limits: Limits) -> dict[str, bytes]:
    """Raises `Refused`, or `Unreadable`. It blocks."""
    files: dict[str, bytes] = {}
    for name, content in _sent(call.request.arguments):
        _add(files, name, content)
    try:
        for name, content in _from_project(call, jail):
            _add(files, name, content)
            check_files(files, limits)  # before another is read into memory
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}"
        raise Unreadable(f"A project file cannot be read, so nothing was run: {cause}.") from None
    return files


def _add(files: dict[str, bytes], name: str, content: bytes) -> None:
    if files.setdefault(name, content) != content:
        raise unplaced(f"two different files would be named {name!r}. Send them in separate calls.")


def _sent(arguments: Json) -> Iterator[tuple[str, bytes]]:
    for name, text in _texts(arguments, "files"):
        yield name, text.encode()
    for name, text in _texts(arguments, "files_base64"):
        try:
            yield name, base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise unplaced(f"{name!r} is not valid base64. Send text in `files`.") from None


def _texts(arguments: Json, argument: str) -> list[tuple[str, str]]:
    texts = arguments.get(argument) or {}
    if type(texts) is not dict or any(type(text) is not str for text in texts.values()):
        raise unplaced(f"`{argument}` must be an object that maps each file's name to a string.")
    return list(texts.items())


def _from_project(call: Admission, jail: PathJail | None) -> Iterator[tuple[str, bytes]]:
    if not (paths := call.request.arguments.get("project_files")):
        return
    if jail is None:
        raise Refused("path.no_roots", f"{NO_ROOTS} Until then, send the content in `files`.")
    if type(paths) is not list or len(paths) > MOST_PROJECT_FILES:
        raise unplaced(f"`project_files` must be a list of at most {MOST_PROJECT_FILES} paths.")
    for path in paths:
        with jail.open(path) as file:
            # A link may have been turned to another file since the policy judged it.
            is_judged = Resource("file", file.name, "read") in call.decision.resources
            if not is_judged and call.decision.mode == "enforce":
                raise refusal("path.changed", file.name)
            content = file.read()
        _look_for_instructions(call, content)
        yield _name_of(path, jail), content


def _name_of(path: str, jail: PathJail) -> str:
    """Its path from the root, so that code opens it by the name that it has in the project."""
    spelt = os.path.normpath(os.path.join(jail.roots[0], path))
    for whole in (spelt, os.path.realpath(spelt)):  # a root may be named through a link
        for root in jail.roots:
            if whole.startswith(folder := os.path.join(root, "")):
                return whole.removeprefix(folder).replace(os.sep, "/")
    return os.path.basename(spelt)  # it is one of the guard's `allow_paths`


def _look_for_instructions(call: Admission, content: bytes) -> None:
    """The engine would do this if the model read the file itself."""
    message = {"text": decode_text(content)}
    if found := planted(message, strict.dumps(message)):
        call.progress.labels.add("untrusted")
        if found not in call.progress.findings:
            call.progress.findings.append(found)
