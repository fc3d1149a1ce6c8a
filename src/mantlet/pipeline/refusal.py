"""How a refusal reads to the client."""

from mantlet.model import Call, Held, Json, Outcome, Refused
from mantlet.wire.jsonrpc import DECISION, RpcError

REFUSED = 403
"""Our error code. MCP asks for application codes to lie outside JSON-RPC's reserved range."""


def outcome_of(refused: Refused) -> Outcome:
    return "hold" if isinstance(refused, Held) else "deny"


def refusal(call: Call, refused: Refused) -> Json:
    """A result that the model can act on. Only tools have such results, so the rest raise."""
    decision = {DECISION: {"outcome": outcome_of(refused), "rule": refused.rule, "id": call.id}}
    verb = "is holding" if isinstance(refused, Held) else "refused"
    text = f"Mantlet {verb} this call: {refused}"
    if call.method != "tools/call":
        raise RpcError.of(REFUSED, text, decision)
    return {"isError": True, "content": [{"type": "text", "text": text}], "_meta": decision}
