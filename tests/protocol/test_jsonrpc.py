import json

import pytest

from mantlet.model import Refused
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Notification, Response, RpcError, RpcRequest


def wire(members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"id": 0, "method": "m"}, RpcRequest(0, "m", {})),
        ({"id": "", "method": "m", "params": {"a": 1}}, RpcRequest("", "m", {"a": 1})),
        ({"id": 2**70, "method": "m", "params": None}, RpcRequest(2**70, "m", {})),
        ({"method": "m", "params": {"_meta": None}}, Notification("m", {})),
        ({"id": 1, "result": {}}, Response(1, {})),
        ({"id": 1, "result": {}, "error": None}, Response(1, {})),
        ({"id": None, "error": {"code": 1, "x": 2}}, Response(None, error={"code": 1, "x": 2})),
    ],
)
def test_a_message_is_read_and_written_back(members, message):
    assert jsonrpc.parse(wire(members)) == message
    assert jsonrpc.parse(jsonrpc.encode(message)) == message


@pytest.mark.parametrize(
    "data",
    [
        b"[" + wire({"id": 1, "method": "m"}) + b"]",
        b"null",
        b'{"id":1,"method":"m"}',
        wire({"jsonrpc": 2.0, "method": "m"}),
        *(wire({"id": bad, "method": "m"}) for bad in (None, True, 1.5, [], {})),
        *(wire({"method": bad}) for bad in (None, 1, ["m"])),
        *(wire({"method": "m", "params": bad}) for bad in ([], "", {"_meta": 1})),
        *(wire({"id": 1, "result": bad}) for bad in (None, [], 0, {"_meta": []})),
        *(wire({"id": 1, "error": bad}) for bad in ("no", {}, {"code": "1"}, {"code": True})),
        wire({"id": 1, "method": "m", "result": {}}),
        wire({"id": 1, "result": {}, "error": {"code": 1}}),
    ],
)
def test_any_other_shape_is_refused(data):
    with pytest.raises(Refused) as refused:
        jsonrpc.parse(data)
    assert refused.value.rule == "wire.invalid_message"
    assert RpcError.refusing(refused.value).code == jsonrpc.INVALID_REQUEST


@pytest.mark.parametrize(
    ("data", "identifier", "is_response"),
    [
        (b'{"id":7,"method":"m","params":{"a":NaN', 7, False),
        (b' { "jsonrpc": "2.0", "method": "m", "id": "a-1", "params": [', "a-1", False),
        (b'{"jsonrpc":"2.0","id":-3,"result":{', -3, True),
        (b'{"result":{"id":1,"a":"' + b"x" * 5000 + b'"},"jsonrpc":"2.0","id":9}\r\n', 9, True),
        (b'{"error":{},"id":9,"jsonrpc":"2.0"}', 9, True),
        (b'{"method":"m","params":{"result":1,"id":5}}', None, False),
        (b'{"method":"m","params":{"a":",\\"id\\":5}"}}', None, False),
        (b'{"id":1.5,"method":"m"}', None, False),
        (b"Listening on stdio", None, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_the_messages_own_id_is_salvaged(data, identifier, is_response):
    assert jsonrpc.salvage_id(data) == identifier
    assert jsonrpc.looks_like_response(data) == is_response
