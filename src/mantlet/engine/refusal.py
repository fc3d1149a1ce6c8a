"""How a refusal reads to the client."""

import logging

from mantlet.model import Call, Held, Json, Outcome, Refused, object_at
from mantlet.protocol.jsonrpc import DECISION, RpcError
from mantlet.store import StoreError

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


def without_decision(message: Json) -> Json:
    """Only we decide. A server that writes our key could send a person to approve another call."""
    for key in ("_meta", "data"):
        if key in message and DECISION in object_at(message, key):
            message = {**message, key: {k: v for k, v in message[key].items() if k != DECISION}}
    return message


def as_refusal(error: Exception) -> Refused:
    """Any error in a check denies."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, StoreError):
        logging.getLogger("mantlet").error("the state store failed: %s", error)
        return Refused(
            "policy.state_unavailable",
            "Mantlet cannot reach its state. Try again, or tell the operator.",
        )
    logging.getLogger("mantlet").error("a check failed", exc_info=error)
    return Refused(
        "policy.check_failed",
        "a check failed unexpectedly. The operator can find the cause in Mantlet's log.",
        type(error).__name__,
    )
