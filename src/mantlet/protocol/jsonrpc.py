"""JSON-RPC 2.0 messages, as MCP narrows them."""

import re
from typing import Any

from msgspec import Struct

from mantlet.model import Json, Refused
from mantlet.protocol import strict

Id = int | str

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # handshake revisions only
URL_ELICITATION_REQUIRED = -32042  # 2025-11-25 only
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

DECISION = "mantlet/decision"


class RpcRequest(Struct):
    """A message that asks for a response."""

    id: Id
    method: str
    params: Json


class Notification(Struct):
    """A message that gets no response."""

    method: str
    params: Json


class Response(Struct):
    """The result of a request, or its error."""

    id: Id | None
    result: Json | None = None
    error: Json | None = None

    def unwrap(self) -> Json:
        if self.result is None:
            raise RpcError(self.error or {})
        return self.result


Message = RpcRequest | Notification | Response


class RpcError(Exception):
    """An error response. `error` is kept whole, with any fields that we do not know."""

    def __init__(self, error: Json) -> None:
        super().__init__(error.get("message", ""))
        self.error = error

    @classmethod
    def of(cls, code: int, message: str, data: Any = None) -> "RpcError":
        error = {"code": code, "message": message}
        return cls(error if data is None else {**error, "data": data})

    @classmethod
    def refusing(cls, refused: Refused, code: int | None = None) -> "RpcError":
        """The error for a message that was refused before it became a call."""
        if code is None:
            code = PARSE_ERROR if refused.rule == "wire.malformed" else INVALID_REQUEST
        decision = {"outcome": "deny", "rule": refused.rule}
        return cls.of(code, f"Mantlet refused this message: {refused}", {DECISION: decision})

    @property
    def code(self) -> int:
        code: int = self.error["code"]
        return code


def parse(data: bytes) -> Message:
    """Read one message, or raise `Refused`."""
    body = strict.loads(data)
    if type(body) is not dict:
        raise _invalid("it must be one JSON object; only a 2025-03-26 session takes batches")
    if body.get("jsonrpc") != "2.0":
        raise _invalid('"jsonrpc" must be "2.0"')
    identifier = body.get("id")
    if identifier is not None and type(identifier) not in (int, str):
        raise _invalid('"id" must be a string or an integer')
    if "method" not in body:
        return _response(identifier, body.get("result"), body.get("error"))

    method, params = body["method"], body.get("params")
    if type(method) is not str or "result" in body or "error" in body:
        raise _invalid('"method" must be a string, with no "result" or "error" beside it')
    params = _with_meta({} if params is None else params, "params")
    if "id" not in body:
        return Notification(method, params)
    if identifier is None:
        raise _invalid('"id" must be a string or an integer')
    return RpcRequest(identifier, method, params)


def _response(identifier: Id | None, result: Any, error: Any) -> Response:
    if (result is None) == (error is None):
        raise _invalid('it needs exactly one of "method", "result" and "error"')
    if error is None:
        return Response(identifier, _with_meta(result, "result"))
    if type(error) is not dict or type(error.get("code")) is not int:
        raise _invalid('"error" must be an object with an integer "code"')
    return Response(identifier, error=error)


def _with_meta(value: Any, name: str) -> Json:
    """Everything above this layer relies on `_meta` being an object or absent."""
    if type(value) is not dict:
        raise _invalid(f'"{name}" must be an object')
    if "_meta" in value and type(value["_meta"]) is not dict and value.pop("_meta") is not None:
        raise _invalid('"_meta" must be an object')
    return value


def _invalid(cause: str) -> Refused:
    return Refused("wire.invalid_message", f"this is not a JSON-RPC message: {cause}.")


def encode(message: Message) -> bytes:
    if isinstance(message, Response):
        if message.result is None:
            return strict.dumps({"jsonrpc": "2.0", "id": message.id, "error": message.error})
        return strict.dumps({"jsonrpc": "2.0", "id": message.id, "result": message.result})
    body: Json = {"jsonrpc": "2.0"}
    if isinstance(message, RpcRequest):
        body["id"] = message.id
    body["method"] = message.method
    if message.params:
        body["params"] = message.params
    return strict.dumps(body)


EDGE_BYTES = 512
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[^"\\\x00-\x1f]{0,200}")'
_PLAIN_MEMBER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"'
_ID_AT_START = re.compile(rb"\s*\{\s*(?:%b\s*,\s*){0,2}%b\s*[,}]" % (_PLAIN_MEMBER, _ID))
_ID_AT_END = re.compile(rb",\s*%b\s*(?:,\s*%b\s*){0,2}\}\s*\Z" % (_ID, _PLAIN_MEMBER))
_RESPONSE = re.compile(
    rb'\s*\{\s*(?:(?:%b|%b)\s*,\s*){0,2}"(?:result|error)"' % (_PLAIN_MEMBER, _ID)
)


def salvage_id(edges: bytes) -> Id | None:
    """Find the id at either end of a refused message, so that its sender is not left waiting."""
    found = _ID_AT_START.match(edges[:EDGE_BYTES]) or _ID_AT_END.search(edges[-EDGE_BYTES:])
    if found is None:
        return None
    text = found[1].decode(errors="replace")
    return text[1:-1] if text.startswith('"') else int(text)


def looks_like_response(edges: bytes) -> bool:
    return _RESPONSE.match(edges[:EDGE_BYTES]) is not None


def with_meta(parent: Json, entries: Json) -> Json:
    return {**parent, "_meta": {**parent.get("_meta", {}), **entries}}
