"""Answers an instance's requests for granted files. There is no request that writes."""

import base64
import errno
import os
import sys
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec

from mantlet.guards.path.guard import PathJail
from mantlet.model import Refused
from mantlet.sandbox.contract import SCRATCH, Spec, Unavailable

_CHUNK_BYTES = 256 * 1024

# Whatever else the jail refuses is not there, just as in a tier that mounts its folders.
_ERROR_OF_RULE = {"path.invalid": "EINVAL", "path.special_file": "EACCES"}


class _Request(msgspec.Struct):
    action: Literal["stat", "list", "read"]
    path: str
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class GrantedFiles:
    """The host's folders that an instance may read."""

    def __init__(self, spec: Spec) -> None:
        self.folders = {_inside(folder): os.path.abspath(folder) for folder in spec.inputs}
        """The host's path for each of the instance's. They differ on Windows."""
        if SCRATCH in self.folders:
            raise Unavailable(
                f"{SCRATCH} is the sandbox's own scratch folder. Grant a folder inside it instead."
            )
        self._jail = None
        if self.folders:
            try:
                # As in every tier, a grant takes in all of a folder but our own files.
                self._jail = PathJail(
                    self.folders.values(),
                    protected=spec.protected,
                    lift=("path.credential", "path.ambiguous"),
                    max_bytes=sys.maxsize,
                )
            except ValueError as error:
                raise Unavailable(f"an input cannot be granted: {error}") from None

    def answer(self, request: bytes) -> bytes:
        """One line of JSON, with a `value` or the name of an `error`. It blocks on the disk."""
        reply: dict[str, Any]
        try:
            reply = {"value": self._value(msgspec.json.decode(request, type=_Request))}
        except (msgspec.DecodeError, ValueError, RecursionError):
            reply = {"error": "EINVAL"}
        except Refused as refused:
            reply = {"error": _ERROR_OF_RULE.get(refused.rule, "ENOENT")}
        except OSError as error:
            reply = {"error": errno.errorcode.get(error.errno or 0, "EIO")}
        return msgspec.json.encode(reply) + b"\n"

    def _value(self, request: _Request) -> Any:
        asked = PurePosixPath(request.path)
        folder = next((granted for granted in self.folders if asked.is_relative_to(granted)), None)
        if self._jail is None or folder is None:
            raise FileNotFoundError(errno.ENOENT, "not granted")
        # The jail knows a granted folder by its real name, and decides on all that follows it.
        root = self._jail.roots[list(self.folders).index(folder)]
        path = os.path.join(root, asked.relative_to(folder))
        if request.action == "list":
            listing = self._jail.listdir(path, limit=sys.maxsize)
            if listing.truncated:
                raise OSError(errno.EOVERFLOW, "too many names")
            return [entry.name for entry in listing.entries]
        if request.action == "read":
            with self._jail.open(path) as file:
                file.seek(request.offset)
                return base64.b64encode(file.read(_CHUNK_BYTES)).decode()
        real = self._jail.check(path)[0].name
        info = os.lstat(real)
        return [os.path.isdir(real), info.st_size, info.st_mtime, info.st_ino]


def _inside(folder: str) -> str:
    return "/" + Path(os.path.abspath(folder)).as_posix().strip("/")
