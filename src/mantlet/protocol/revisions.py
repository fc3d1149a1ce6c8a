"""The MCP revisions, and the names that the protocol reserves.

There are two generations. A *handshake* revision opens with `initialize` and lets a server send
requests. The *stateless* revision repeats the client's details in every request's `_meta`, and a
server asks for input by answering `input_required`. Revisions are dates, so they sort as text.
"""

HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
STATELESS = "2026-07-28"
ALL = (STATELESS, *HANDSHAKE)

_PREFIX = "io.modelcontextprotocol/"
PROTOCOL_VERSION = _PREFIX + "protocolVersion"
CLIENT_INFO = _PREFIX + "clientInfo"
CLIENT_CAPABILITIES = _PREFIX + "clientCapabilities"
LOG_LEVEL = _PREFIX + "logLevel"
SERVER_INFO = _PREFIX + "serverInfo"
SUBSCRIPTION_ID = _PREFIX + "subscriptionId"
RELATED_TASK = _PREFIX + "related-task"
TASKS_EXTENSION = _PREFIX + "tasks"

ENVELOPE = (PROTOCOL_VERSION, CLIENT_INFO, CLIENT_CAPABILITIES, LOG_LEVEL)
"""The `_meta` keys that take the place of the handshake."""

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

HANDSHAKE_ONLY = frozenset(
    {
        "initialize",
        "ping",
        "logging/setLevel",
        "resources/subscribe",
        "resources/unsubscribe",
        "tasks/list",
        "tasks/result",
    }
)
STATELESS_ONLY = frozenset({"server/discover", "subscriptions/listen", "tasks/update"})

INPUT_CAPABILITY = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
"""What a server may ask of a client, and the capability that the client must have declared."""

MAY_ASK = frozenset({"tools/call", "prompts/get", "resources/read"})
"""The requests that may be answered with `input_required`."""

NAME_PARAMETER = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "resources/subscribe": "uri",
    "resources/unsubscribe": "uri",
    "tasks/get": "taskId",
    "tasks/result": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
"""The parameter that says what a request is about."""

LIST_CHANGES = {
    "notifications/tools/list_changed": "tools",
    "notifications/prompts/list_changed": "prompts",
    "notifications/resources/list_changed": "resources",
}
"""With the capability that announces each. A listen filter's key is that plus `ListChanged`."""

TOPIC_CHANGES = {
    "notifications/resources/updated": ("resourceSubscriptions", "uri"),
    "notifications/tasks": ("taskIds", "taskId"),
    "notifications/tasks/status": ("taskIds", "taskId"),
}
"""With the listen filter that asks for each, and the parameter that names its topic."""

CHANGES = frozenset({*LIST_CHANGES, *TOPIC_CHANGES})
"""The notifications that go to subscribers, whichever request they arrive beside."""

LISTS = {
    "tools/list": ("tools", "tools", "name"),
    "prompts/list": ("prompts", "prompts", "name"),
    "resources/list": ("resources", "resources", "uri"),
    "resources/templates/list": ("resources", "resourceTemplates", "uriTemplate"),
    "tasks/list": ("tasks", "tasks", "taskId"),
}
"""For each list: its capability, the member that holds its items, and what names an item."""

CLIENT_NOTICES = frozenset(
    {"notifications/roots/list_changed", "notifications/progress", "notifications/tasks/status"}
)
"""The notifications of a client's that go on to a server as they are."""

ROUTINE = frozenset({"initialize", "server/discover", *LISTS})
"""The requests that only read what a server offers."""
