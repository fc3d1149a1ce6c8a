"""What a caller has read once a result is released to it."""

import asyncio

from mantlet.config.flow import READ_LABELS
from mantlet.model import Admission, Finding, Json, Result
from mantlet.scan import planted

_INLINE_BYTES = 32 * 1024
_READ = frozenset(READ_LABELS)


def scan(
    result: Result, message: Json, data: bytes
) -> Finding | asyncio.Future[Finding | None] | None:
    """Look for planted instructions. A large message is read in a thread, beside other checks."""
    if result.listing and result.listing.kind in ("tool", "prompt"):
        return None  # definitions are scanned when they are pinned
    if len(data) > _INLINE_BYTES:
        return asyncio.get_running_loop().run_in_executor(None, planted, message, data)
    return planted(message, data)


def labels_of(admission: Admission, result: Result, message: Json) -> frozenset[str]:
    """Its tool's labels, and those that the call has gained since it was admitted."""
    request, listing = admission.request, result.listing
    labels = (request.origin or admission).decision.tool_labels & _READ
    # Of what a server lists, only resources and tasks are its content.
    if request.kind == "listing" and not (
        listing and listing.kind in ("resource", "task") and message.get(listing.member)
    ):
        labels = frozenset()
    gained = admission.progress.labels
    return labels | gained if gained else labels
