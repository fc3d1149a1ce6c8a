"""Keeps the files that runs have made, in memory, for their own callers to read."""

import asyncio
import base64
import codecs
import os
import secrets
import string
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from mantlet.gateway.builtin.code.provenance import Provenance
from mantlet.gateway.builtin.files import decode_text
from mantlet.model import Admission, Json, links_of
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import RpcError

MOST_LINKS = 4096
_ID_LETTERS = 28
"""Over 128 bits. With digits in it, an id could be taken for a private value."""
_OFFICE = "application/vnd.openxmlformats-officedocument."
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".json": "application/json",
    ".md": "text/markdown",
    ".html": "text/html",
    ".xml": "application/xml",
    ".svg": "image/svg+xml",
    ".xlsx": _OFFICE + "spreadsheetml.sheet",
    ".docx": _OFFICE + "wordprocessingml.document",
    ".pptx": _OFFICE + "presentationml.presentation",
    ".pdf": "application/pdf",
    ".zip": "application/zip",
    ".gz": "application/gzip",
    ".parquet": "application/vnd.apache.parquet",
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")},
    ".jpg": "image/jpeg",
}


class _File(Struct, frozen=True):
    caller_id: str
    content: bytes
    media_type: str
    source: Provenance
    expiry: asyncio.TimerHandle


class Links:
    """The files behind one server's links. A URI holds nothing that the code chose."""

    def __init__(self, server: str, *, megabytes: int, seconds: float) -> None:
        self._stem = links_of(server)
        self._bytes, self.seconds = megabytes << 20, seconds
        self._files: dict[str, _File] = {}
        """By URI, the oldest first."""

    @property
    def template(self) -> Json:
        """By this, a gateway with several servers knows whose link it is."""
        about = "A file that your own run of code has made. That run's result has the link."
        return {"uriTemplate": self._stem + "/{id}", "name": "sandbox_file", "description": about}

    def add(
        self, caller_id: str, files: Mapping[str, bytes], source: Provenance
    ) -> tuple[list[Json], list[str]]:
        """A link to each of one run's files, and the names of those that can never fit."""
        links: list[Json] = []
        left_out, room = [], self._bytes - source.size
        for name, content in files.items():
            if len(content) > room:
                left_out.append(name)
                continue
            room -= len(content)
            letters = (secrets.choice(string.ascii_lowercase) for _ in range(_ID_LETTERS))
            uri, media_type = f"{self._stem}/{''.join(letters)}", _media_type(name, content)
            expiry = asyncio.get_running_loop().call_later(self.seconds, self._drop, uri)
            self._files[uri] = _File(caller_id, content, media_type, source, expiry)
            about = {"name": name, "mimeType": media_type, "size": len(content)}
            links.append({"type": "resource_link", "uri": uri, **about})
        if links:
            self._make_room({link["uri"] for link in links})
        return links, left_out

    async def read(self, call: Admission) -> Json:
        """The result of `resources/read`. Another's link gets the answer that an old one does."""
        uri = call.request.name
        file = self._files.get(uri)
        if file is None or file.caller_id != call.request.caller.id:
            raise RpcError.of(
                jsonrpc.RESOURCE_NOT_FOUND,
                f"You have no file at this link. A link expires after {self.seconds:g} s, or "
                "sooner if room is needed or the server restarts, and only the replica that made "
                "it can serve it. Run the code again to write the file anew.",
                {"uri": uri},
            )
        file.source.pass_to(call)
        body = await asyncio.to_thread(_body, file.content)
        return {"contents": [{"uri": uri, "mimeType": file.media_type, **body}]}

    def close(self) -> None:
        """Forget every file."""
        for uri in list(self._files):
            self._drop(uri)

    def _make_room(self, new: set[str]) -> None:
        """Whoever holds the most gives up their oldest, so one caller cannot flush out all.

        The private values that a file is checked for take room too, until its source's last goes.
        """
        counts, sizes, sources = Counter[str](), Counter[str](), Counter[Provenance]()
        older: dict[str, list[str]] = {}
        for uri, file in reversed(self._files.items()):
            counts[file.caller_id] += 1
            sources[file.source] += 1
            sizes[file.caller_id] += len(file.content) + file.source.size * (
                sources[file.source] == 1
            )
            if uri not in new:
                older.setdefault(file.caller_id, []).append(uri)
        for held, limit in ((sizes, self._bytes), (counts, MOST_LINKS)):
            while held.total() > limit:
                owner = max((owner for owner in older if older[owner]), key=held.__getitem__)
                file = self._drop(older[owner].pop())
                counts[owner] -= 1
                sources[file.source] -= 1
                sizes[owner] -= len(file.content) + file.source.size * (not sources[file.source])

    def _drop(self, uri: str) -> _File:
        file = self._files.pop(uri)
        file.expiry.cancel()
        return file


def _media_type(name: str, content: bytes) -> str:
    """A hint for the client. No check goes by it, or by the name."""
    extension = os.path.splitext(name)[1].lower()
    unknown = "application/octet-stream" if decode_text(content) is None else "text/plain"
    return _MEDIA_TYPES.get(extension, unknown)


def _body(content: bytes) -> Json:
    """Either form keeps every byte. The engine also reads a blob that is text."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_wide or decode_text(content) is None:
        return {"blob": base64.b64encode(content).decode()}
    return {"text": content.decode()}
