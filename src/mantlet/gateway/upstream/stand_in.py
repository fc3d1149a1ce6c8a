"""Answers in the place of a server that may not be started, so that its clients stay connected."""

from mantlet.gateway.upstream.connection import OUR_INFO
from mantlet.model import Admission, Json, Refused
from mantlet.protocol import revisions

PROMISED: Json = {name: {"listChanged": True} for name in revisions.LIST_CHANGES.values()}
"""What we promise for a server that is not up yet. A session cannot add capabilities later."""


async def answer(method: str, params: Json, call: Admission | None) -> Json:
    """A greeting or an empty list, in whichever generation is asked for."""
    if method == "initialize":
        revision = params["protocolVersion"]
        return {"protocolVersion": revision, "capabilities": PROMISED, "serverInfo": OUR_INFO}
    if method == "server/discover":
        return {"supportedVersions": [revisions.STATELESS], "capabilities": PROMISED}
    if method in revisions.LISTS:
        return {revisions.LISTS[method][1]: []}
    # The engine refuses all else, unless the acceptance came while the call was on its way.
    raise Refused("pin.changed", "this server was accepted only just now. Try again")
