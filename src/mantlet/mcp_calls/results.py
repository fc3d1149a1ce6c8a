"""From a server's message to a result that the engine releases, and from a refusal to a message."""

from typing import Literal

from msgspec.structs import replace

from mantlet.engine import Engine
from mantlet.engine.refusal import as_refusal
from mantlet.model import Admission, Held, Json, Listing, Refused, Request, Result, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import DECISION, RpcError

REFUSED = 403
"""Our error code. MCP asks for application codes to lie outside JSON-RPC's reserved range."""

_KINDS: dict[str, Literal["tool", "prompt", "resource", "template", "task"]] = {
    "tools": "tool",
    "prompts": "prompt",
    "resources": "resource",
    "resourceTemplates": "template",
    "tasks": "task",
}
LISTINGS = {
    **{
        method: Listing(_KINDS[member], member, key)
        for method, (_, member, key) in revisions.LISTS.items()
    },
    "initialize": Listing("instructions", "instructions"),
    "server/discover": Listing("instructions", "instructions"),
}


def result_of(
    request: Request, message: Json, part: Literal["result", "error", "interim"]
) -> Result:
    """Say what the engine must know of a message's shape."""
    message = _without_decision(message)
    if part == "error":
        return Result(message, "error", None)
    in_task = request.origin is not None or message.get("resultType") == "task"
    output = "result" if in_task and object_at(message, "result") else None
    if part == "interim":
        is_update = request.method == "notifications/resources/updated"
        return Result(
            message, "interim", output, None, str(message.get("uri")) if is_update else None
        )

    result_type = message.get("resultType", "complete")
    if request.method in ("tools/call", "tasks/result"):
        is_finished = result_type == "complete" and "task" not in message
        if is_finished or "content" in message or "structuredContent" in message:
            output = ""
    listing = LISTINGS.get(request.method)
    if listing is not None:
        is_first, is_last = request.params.get("cursor") is None, message.get("nextCursor") is None
        listing = replace(listing, is_first=is_first, is_last=is_last)
    if message.get("isError") is True:
        return Result(message, "error", output, listing)
    return Result(
        message, "input_required" if result_type == "input_required" else "ok", output, listing
    )


async def release_interim(engine: Engine, admission: Admission, params: Json) -> Json:
    """What the client may see of a server's progress, log or question, or raise `Refused`."""
    try:
        result = result_of(admission.request, params, "interim")
    except Exception as error:
        raise as_refusal(error) from None
    return await engine.release(admission, result)


def refusal(request: Request, refused: Refused) -> Json:
    """A result that the model can act on. Only tools have such results, so the rest raise."""
    decision = {DECISION: {"outcome": refused.outcome, "rule": refused.rule, "id": request.id}}
    verb = "is holding" if isinstance(refused, Held) else "refused"
    text = f"Mantlet {verb} this call: {refused}"
    if request.kind != "tool":
        raise RpcError.of(REFUSED, text, decision)
    return {"isError": True, "content": [{"type": "text", "text": text}], "_meta": decision}


def _without_decision(message: Json) -> Json:
    """Only we decide. A server that writes our key could send a person to approve another call."""
    for key in ("_meta", "data"):
        if key in message and DECISION in object_at(message, key):
            message = {**message, key: {k: v for k, v in message[key].items() if k != DECISION}}
    return message
