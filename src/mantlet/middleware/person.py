"""Reaches the person at the client, to ask about a held call."""

from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from mantlet.mcp_calls import Person
from mantlet.mcp_calls.elicitation import APPROVAL_STATE
from mantlet.model import Json
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import RpcError

_ESCAPE = "mantlet-escaped."


def person_at(ctx: ServerRequestContext[Any, Any]) -> Person | None:
    """`None` unless the client can show a form, and this transport can carry the question."""

    async def elicit(params: Json) -> Json:
        try:
            answer: types.ElicitResult = await ctx.session.elicit_form(
                params["message"], params["requestedSchema"], ctx.request_id
            )
        except (MCPError, ValidationError):
            raise RpcError.of(jsonrpc.INTERNAL_ERROR, "The client gave no answer.") from None
        return answer.model_dump(mode="json", exclude_unset=True)

    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities is not None else None
    if modes is None or (modes.form is None and modes.url is not None):
        return None
    if ctx.protocol_version >= revisions.STATELESS:
        return Person(None)
    return Person(elicit) if ctx.session.can_send_request else None


def escape_state(result: Json) -> Json:
    """A handler's own `requestState` must not come back looking like the answer to our form."""
    state = result.get("requestState")
    if type(state) is str and state.startswith((APPROVAL_STATE, _ESCAPE)):
        return {**result, "requestState": _ESCAPE + state}
    return result


def unescape_state(params: Json) -> Json:
    state = params.get("requestState")
    return {**params, "requestState": state.removeprefix(_ESCAPE)} if type(state) is str else params
