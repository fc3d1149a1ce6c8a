"""Reshape a server's messages for a client of another revision. What we do not know is kept."""

from decimal import Decimal
from typing import Any

from mantlet.model import Json, object_at, objects_at
from mantlet.protocol import jsonrpc, revisions, strict

_CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
_CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def result_for(revision: str, method: str, result: Json) -> Json:
    if revision == revisions.STATELESS:
        return _for_stateless(method, result)
    if "resultType" in result:
        result = _for_handshake(method, result)
    if revision < "2025-06-18":
        result = _without_newer_content(revision, result)
    return result


def error_for(revision: str, error: Json) -> Json:
    """The stateless revision retired two error codes."""
    if revision != revisions.STATELESS:
        return error
    if error["code"] == jsonrpc.RESOURCE_NOT_FOUND:
        return {**error, "code": jsonrpc.INVALID_PARAMS}
    if error["code"] == jsonrpc.URL_ELICITATION_REQUIRED:
        return {**error, "code": jsonrpc.INTERNAL_ERROR}
    return error


def with_message(error: Json) -> Json:
    """A client's parser may drop an error that has none, and go on waiting."""
    has_one = type(error.get("message")) is str
    return error if has_one else {**error, "message": "The server gave no message."}


def input_request(method: str, params: Json) -> Json:
    """A handshake server's request, as an entry of `inputRequests`."""
    return {"method": method, "params": _without(params, "elicitationId", "task")}


def capabilities_for(revision: str, capabilities: Json) -> Json:
    """Each generation has its own kind of task, and is offered only that."""
    if revision == revisions.STATELESS:
        return _without(capabilities, "tasks")
    if "extensions" not in capabilities:
        return capabilities
    extensions = _without(object_at(capabilities, "extensions"), revisions.TASKS_EXTENSION)
    rest = _without(capabilities, "extensions")
    return {**rest, "extensions": extensions} if extensions else rest


def _for_stateless(method: str, result: Json) -> Json:
    result = {"resultType": "complete", **result}
    if method in _CACHEABLE and result["resultType"] == "complete":
        # What we deliver depends on the caller, so no shared cache may keep it.
        result["cacheScope"] = "private"
        if type(result.get("ttlMs")) not in (int, Decimal) or result["ttlMs"] < 0:
            result["ttlMs"] = 0
    return result


def _for_handshake(method: str, result: Json) -> Json:
    result = _without(result, "resultType", "ttlMs", "cacheScope")
    # Handshake revisions allow only an object as structured output.
    if method == "tools/list":
        result["tools"] = [
            tool
            if object_at(tool, "outputSchema").get("type") == "object"
            else _without(tool, "outputSchema")
            for tool in objects_at(result, "tools")
        ]
    elif type(result.get("structuredContent", {})) is not dict:
        copy = {"type": "text", "text": strict.dumps(result.pop("structuredContent")).decode()}
        result["content"] = result.get("content") or [copy]
    return result


def _without_newer_content(revision: str, result: Json) -> Json:
    def convert(block: Any) -> Any:
        kind = str(block.get("type")) if type(block) is dict else ""
        if revision >= _CONTENT_SINCE.get(kind, ""):
            return block
        text = block.get("uri") or f"[{kind} left out: MCP {revision} cannot carry it]"
        return {"type": "text", "text": str(text)}

    result = dict(result)
    if type(result.get("content")) is list:
        result["content"] = [convert(block) for block in result["content"]]
    if "messages" in result:
        result["messages"] = [
            {**message, "content": convert(message.get("content"))}
            for message in objects_at(result, "messages")
        ]
    return result


def _without(parent: Json, *keys: str) -> Json:
    return {key: value for key, value in parent.items() if key not in keys}
