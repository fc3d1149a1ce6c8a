"""The `Mcp-*` headers, which mirror parts of a request's body for whatever routes it.

A router may act on a header while the server acts on the body, so the two must agree.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from mantlet.model import Json, Refused, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import RpcRequest

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_NUMBER = re.compile(r"-?\d{1,40}(\.\d{1,40})?", re.ASCII)


def mirror(request: RpcRequest, tool: Json | None) -> dict[str, str]:
    """The headers that a stateless request must carry."""
    values = {**_standard(request), **_parameters(request.params, tool or {})}
    return {name: _encode(value) for name, value in values.items() if value is not None}


def check_standard(headers: Mapping[str, str], request: RpcRequest, *, required: bool) -> None:
    if headers.get("mcp-method", request.method) != request.method:  # it is never encoded
        raise mismatch("the header mcp-method does not match the body")
    # What the stateless revision lacks is to be answered "method not found".
    _check(headers, _standard(request), required and request.method not in revisions.HANDSHAKE_ONLY)


def check_parameters(
    headers: Mapping[str, str], params: Json, tool: Json, *, required: bool
) -> None:
    _check(headers, _parameters(params, tool), required)


def are_well_declared(tool: Json) -> bool:
    """Whether each `x-mcp-header` is a distinct token on a plain property of a simple type."""
    schema = object_at(tool, "inputSchema")
    members = list(_marked(schema))
    names = {str(member["x-mcp-header"]).lower() for member in members}
    return len(names) == len(members) == _count_marks(schema) and all(
        type(member["x-mcp-header"]) is str
        and _TOKEN.fullmatch(member["x-mcp-header"])
        and _is_simple(member.get("type"))
        for member in members
    )


def _is_simple(declared: Any) -> bool:
    kinds = declared if type(declared) is list else [declared]
    return kinds != ["null"] and not any(kind in ("number", "object", "array") for kind in kinds)


def _marked(schema: Json) -> Iterator[Json]:
    for member in object_at(schema, "properties").values():
        if type(member) is dict:
            if "x-mcp-header" in member:
                yield member
            yield from _marked(member)


def _count_marks(value: Any) -> int:
    if type(value) is dict:
        return ("x-mcp-header" in value) + _count_marks(list(value.values()))
    return sum(map(_count_marks, value)) if type(value) is list else 0


def mismatch(cause: str) -> Refused:
    return Refused("wire.header_mismatch", f"{cause}. Send headers that repeat the body.")


def _check(headers: Mapping[str, str], expected: Json, required: bool) -> None:
    for name, value in expected.items():
        sent = headers.get(name)
        if sent is None:
            if required and value is not None:
                raise mismatch(f"the header {name} is missing")
        elif not _agrees(_decode(sent), value):
            raise mismatch(f"the header {name} does not match the body")


def _standard(request: RpcRequest) -> Json:
    values: Json = {"mcp-method": request.method}
    if parameter := revisions.NAME_PARAMETER.get(request.method):
        values["mcp-name"] = _scalar(request.params.get(parameter))
    return values


def _parameters(params: Json, tool: Json) -> Json:
    return dict(_annotated(object_at(tool, "inputSchema"), object_at(params, "arguments")))


def _annotated(schema: Json, arguments: Json) -> Iterator[tuple[str, Any]]:
    for key, member in object_at(schema, "properties").items():
        if type(member) is not dict:
            continue
        name = member.get("x-mcp-header")
        if type(name) is str and _TOKEN.fullmatch(name):
            yield f"mcp-param-{name.lower()}", _scalar(arguments.get(key))
        if "properties" in member:
            yield from _annotated(member, object_at(arguments, key))


def _scalar(value: Any) -> Any:
    return None if type(value) in (dict, list) else value


def _text(value: Any) -> str:
    if type(value) is Decimal and value == int(value):
        return str(int(value))
    return str(value).lower() if type(value) is bool else str(value)


def _agrees(sent: str | None, value: Any) -> bool:
    if sent is None or value is None:
        return False
    if type(value) in (int, Decimal) and _NUMBER.fullmatch(sent):
        return bool(Decimal(sent) == value)
    return sent == _text(value)


def _encode(value: Any) -> str:
    text = _text(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.match(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _decode(sent: str) -> str | None:
    if not sent.isascii():
        return None
    if "?" not in sent or (encoded := _ENCODED.fullmatch(sent)) is None:
        return sent
    try:
        return base64.b64decode(encoded[1], validate=True).decode()
    except ValueError:
        return None
