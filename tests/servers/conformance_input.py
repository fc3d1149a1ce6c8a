"""Tools and a prompt that need something from the client: a form, a model's reply or its roots.

Each works in every revision, as a gateway may speak another one than its client does. With a
handshake the server sends requests; in 2026-07-28 it returns `input_required`.
"""

import json

from mcp.server.mcpserver import Context
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import (
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    CreateMessageRequest,
    CreateMessageResult,
    ElicitRequest,
    ElicitResult,
    InputRequiredResult,
    ListRootsRequest,
    ListRootsResult,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

# The capability that each request needs, and the type of its answer.
KINDS = {
    ElicitRequest: ("elicitation", ElicitResult),
    CreateMessageRequest: ("sampling", CreateMessageResult),
    ListRootsRequest: ("roots", ListRootsResult),
}
TEXT = {"type": "string"}


def form(message, /, **fields):
    required = [name for name, field in fields.items() if "default" not in field]
    schema = {"type": "object", "properties": fields, "required": required}
    return ElicitRequest(params={"message": message, "requestedSchema": schema})


def sample(prompt):
    message = {"role": "user", "content": {"type": "text", "text": prompt}}
    return CreateMessageRequest(params={"messages": [message], "maxTokens": 100})


def titled(*titles):
    return [{"const": f"value{n}", "title": title} for n, title in enumerate(titles, 1)]


NAME = form("What is your name?", name=TEXT)
CONFIRM = form("Please confirm", ok={"type": "boolean"})
ONE_OF_EACH = {
    "user_name": NAME,
    "greeting": sample("Generate a greeting"),
    "client_roots": ListRootsRequest(params={}),
}
DEFAULTS = form(
    "Check these details",
    name={**TEXT, "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={**TEXT, "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
OPTIONS = {**TEXT, "enum": ["option1", "option2", "option3"]}
ENUMS = form(
    "Make your choices",
    untitledSingle=OPTIONS,
    titledSingle={**TEXT, "oneOf": titled("First", "Second", "Third")},
    legacyEnum={**TEXT, "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("First", "Second", "Third")}},
)

# Tools without arguments: what each asks, round by round. The first table's keep no state.
ASKED_ONCE = {
    "test_elicitation_sep1034_defaults": {"details": DEFAULTS},
    "test_elicitation_sep1330_enums": {"choices": ENUMS},
    "test_input_required_result_elicitation": {"user_name": NAME},
    "test_input_required_result_sampling": {"capital_question": sample("Name France's capital")},
    "test_input_required_result_list_roots": {"client_roots": ListRootsRequest(params={})},
    "test_streaming_elicitation": {"confirm": CONFIRM},
    "test_missing_capability": {"greeting": sample("Generate a greeting")},
}
ASKED_WITH_STATE = {
    "test_input_required_result_request_state": [{"confirm": CONFIRM}],
    "test_input_required_result_tampered_state": [{"confirm": CONFIRM}],
    "test_input_required_result_multiple_inputs": [ONE_OF_EACH],
    "test_input_required_result_multi_round": [
        {"step1": NAME},
        {"step2": form("What is your favorite color?", color=TEXT)},
    ],
}


def supports(ctx, request):
    capability, _ = KINDS[type(request)]
    return getattr(ctx.client_capabilities, capability, None) is not None


async def answers_to(ctx, requests):
    """The client's answer to each request as JSON, or None if it has yet to be asked."""
    if missing := {KINDS[type(r)][0]: {} for r in requests.values() if not supports(ctx, r)}:
        message = f"The client lacks {', '.join(missing)}"
        raise MCPError(
            MISSING_REQUIRED_CLIENT_CAPABILITY, message, {"requiredCapabilities": missing}
        )
    answers = {}
    for key, request in requests.items():
        _, answer_type = KINDS[type(request)]
        if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            answer = (ctx.input_responses or {}).get(key)
        else:
            on_this_call = ServerMessageMetadata(related_request_id=ctx.request_context.request_id)
            answer = await ctx.session.send_request(request, answer_type, metadata=on_this_call)
        if not isinstance(answer, answer_type):
            return None
        answers[key] = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
    return answers


async def ask(ctx, requests):
    answers = await answers_to(ctx, requests)
    if answers is None:
        return InputRequiredResult(input_requests=requests)
    return f"Answers: {json.dumps(answers)}"


async def ask_in_rounds(ctx, rounds):
    """Carry earlier answers in `requestState`, which the SDK seals and verifies."""
    answers = json.loads(ctx.request_state or "{}")
    for requests in rounds:
        if requests.keys() <= answers.keys():
            continue
        latest = await answers_to(ctx, requests)
        if latest is None:
            return InputRequiredResult(input_requests=requests, request_state=json.dumps(answers))
        answers |= latest
    return f"Answers{' (state-ok)' if ctx.request_state else ''}: {json.dumps(answers)}"


def register(server):
    def asking(how, what):
        async def tool(ctx: Context):
            """Asks the client, and returns its answers."""
            return await how(ctx, what)

        return tool

    for how, table in ((ask, ASKED_ONCE), (ask_in_rounds, ASKED_WITH_STATE)):
        for name, what in table.items():
            server.add_tool(asking(how, what), name=name)

    @server.tool()
    async def test_sampling(prompt: str, ctx: Context):
        """Returns what the client's model says to the prompt."""
        return await ask(ctx, {"reply": sample(prompt)})

    @server.tool()
    async def test_elicitation(message: str, ctx: Context):
        """Shows the message, and returns the user name and address that were entered."""
        return await ask(ctx, {"user": form(message, username=TEXT, email=TEXT)})

    @server.tool()
    async def test_input_required_result_capabilities(ctx: Context):
        """Asks for one thing of each kind that the client supports."""
        return await ask(ctx, {key: r for key, r in ONE_OF_EACH.items() if supports(ctx, r)})

    @server.prompt()
    async def test_input_required_result_prompt(ctx: Context):
        """A message built from context that the user gives."""
        return await ask(ctx, {"user_context": form("What context should be used?", context=TEXT)})
