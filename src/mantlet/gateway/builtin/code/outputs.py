"""The pictures and files that a run has made: which are shown, linked, or withheld."""

import asyncio
import base64
import re
from collections.abc import Iterator

from msgspec import Struct

from mantlet.config.sandbox import WithholdBinary
from mantlet.gateway.builtin.code.links import Links
from mantlet.gateway.builtin.code.provenance import Provenance
from mantlet.gateway.builtin.files import decode_text
from mantlet.model import Json
from mantlet.sandbox.contract import Run

PICTURE_BYTES, ALL_PICTURES_BYTES = 3 << 20, 8 << 20
"""Models and clients refuse larger ones, which therefore come as links."""
_UNREADABLE = re.compile(r"[\x00-\x08]|<(?:\w+:)?svg[\s>]|%PDF-|%!PS|data:image/[\w.+-]+;base64,")
"""Binary data that happens to decode, or a picture in text, whose letters may be outlines."""
_WITHHELD = (
    "Withheld: {names}. This sandbox was given {given}, and private values cannot be found and "
    "replaced in a picture or a binary file. Return text, such as CSV in UTF-8, or work in a "
    "sandbox without that data. The operator can change this with `withhold_binary`."
)


class Outputs(Struct):
    """What goes into the result."""

    images: list[Json] = []
    links: list[Json] = []
    """Both are blocks of content."""
    notes: list[str] = []
    withheld: int = 0


async def sort_outputs(
    run: Run, caller_id: str, source: Provenance, rule: WithholdBinary, links: Links
) -> Outputs:
    """Every name here is the code's own choice, so it goes only where the engine checks text."""
    outputs, room = Outputs(), ALL_PICTURES_BYTES
    given = _private_input(source, rule)
    withheld, linked = [], {}
    for name, content, picture_type in _made(run):
        if given and (picture_type or not await asyncio.to_thread(_can_be_checked, content)):
            withheld.append(name)
        elif picture_type and len(content) <= min(PICTURE_BYTES, room):
            room -= len(content)
            data = base64.b64encode(content).decode()
            outputs.images.append({"type": "image", "data": data, "mimeType": picture_type})
        else:
            linked[name] = content
    outputs.links, left_out = links.add(caller_id, linked, source)
    outputs.withheld = len(withheld)
    if withheld:
        outputs.notes.append(_WITHHELD.format(names=", ".join(withheld), given=given))
    if left_out:
        outputs.notes.append(
            f"Left out, for lack of room to keep them: {', '.join(left_out)}. Write less, or have "
            "the operator raise `links_mb`."
        )
    return outputs


def _private_input(source: Provenance, rule: WithholdBinary) -> str:
    """What the sandbox was given that lets only text leave it, or nothing."""
    if source.values and rule != "never":
        return "private values that were restored from tokens"
    return "the user's files" if source.has_host_files and rule == "after_files" else ""


def _made(run: Run) -> Iterator[tuple[str, bytes, str]]:
    """Each with its name, and with its media type if it is a picture."""
    for number, image in enumerate(run.images, 1):
        name = image.name or f"figure {number}.{image.media_type.partition('/')[2]}"
        yield name, image.data, image.media_type
    saved = {image.name for image in run.images}
    yield from ((name, content, "") for name, content in run.files.items() if name not in saved)


def _can_be_checked(content: bytes) -> bool:
    text = decode_text(content)
    return text is not None and not _UNREADABLE.search(text)
