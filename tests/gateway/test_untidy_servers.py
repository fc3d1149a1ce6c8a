"""One bad part of what a server sends costs only that part."""

import json
import secrets
from decimal import Decimal
from types import SimpleNamespace

import pytest

from mantlet import Refused
from mantlet.gateway.parsing import parse_untidy, parsed
from mantlet.protocol import repair
from tests.support.clients import StdioClient, eventually, rule_of, text_of
from tests.support.configs import journal, scripted, write_config

RESULT = b'{"jsonrpc":"2.0","id":1,"result":%b}'
APP = "ui://board/main"


def result_of(data):
    return parse_untidy("one", RESULT % data, 10**6, False).result


def tool(name, **ui):
    return {"name": name, "inputSchema": {"type": "object"}, "_meta": {"ui": ui}}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"a\ud83d", "a\ufffd"),
        (rb"\uDE00a", "\ufffda"),
        (rb"\ud83d\ud83d\ude00", "\ufffd😀"),
        (rb"\\ud83d \\\ud83d", "\\ud83d \\\ufffd"),
        (rb"\ud83d\n", "\ufffd\n"),
        ("é😀".encode()[:-1], "é\ufffd"),
    ],
)
async def test_half_a_character_is_repaired_for_a_server_but_not_for_a_client(written, read):
    data = b'{"a":"%b","n":0.10}' % written
    assert result_of(data) == {"a": read, "n": Decimal("0.10")}
    with pytest.raises(Refused, match="not valid JSON"):
        await parsed(RESULT % data, 10**6, batches=False)


@pytest.mark.parametrize(
    "data", [rb'{"\ud83d":1,"\ud83e":2}', rb'{"a":"\ud83d","a":1}', b'{"tools":[],"a":NaN}']
)
def test_what_has_two_readings_is_still_refused(data):
    with pytest.raises(Refused):
        result_of(data)


def test_a_message_that_grows_by_its_repair_is_held_to_the_limit():
    data = RESULT % (b'{"a":"%b"}' % (b"\xff" * 1000))
    assert parse_untidy("one", data, 4000, False).result == {"a": "\ufffd" * 1000}
    with pytest.raises(Refused) as refused:
        parse_untidy("one", data, 2000, False)
    assert refused.value.rule == "wire.too_large"


def test_a_tidy_message_is_not_mended(monkeypatch):
    monkeypatch.setattr(repair, "mended", None)
    assert result_of(rb'{"a":"\ud83d\ude00"}') == {"a": "😀"}


@pytest.mark.parametrize("member", ["tools", "prompts"])
@pytest.mark.parametrize(
    "flaw",
    [
        b"Infinity",
        b"NaN",
        b"1e999",
        rb'"\ud83d"',
        b'"\xf0\x9f"',
        b'1,"x":2',
        b"[" * 130 + b"]" * 130,
    ],
    ids=lambda flaw: ascii(flaw[:8]),
)
def test_a_flawed_definition_is_withheld_alone_and_named(member, flaw, monkeypatch):
    said = []
    log = SimpleNamespace(warning=lambda text, *values: said.append(text % values))
    monkeypatch.setattr("mantlet.gateway.parsing.log", log)
    items = b'[{"name":"a","n":0.10},{"name":"bad","x":%b},{"name":"b"}]' % flaw
    read = result_of(b'{"%b":%b,"nextCursor":"2"}' % (member.encode(), items))
    assert read == {member: [{"name": "a", "n": Decimal("0.10")}, {"name": "b"}], "nextCursor": "2"}
    assert [line.partition(",")[0] for line in said] == [
        f"one: the {member[:-1]} 'bad' is withheld"
    ]


def test_a_resource_with_a_cut_name_is_still_listed():
    listed = result_of(rb'{"resources":[{"name":"a\ud83d"},{"name":"b","size":NaN}]}')
    assert listed == {"resources": [{"name": "a\ufffd"}]}


def test_a_batch_is_mended_too():
    data = b"[%b,%b]" % (RESULT % rb'{"a":"\ud83d"}', RESULT % b'{"tools":[{"a":1,"a":2}]}')
    results = [one.result for one in parse_untidy("one", data, 10**6, True)]
    assert results == [{"a": "\ufffd"}, {"tools": []}]


@pytest.mark.slow
def test_a_repaired_result_is_checked_and_a_withheld_tool_cannot_be_called(gateway):
    flawed = [{"name": "huge", "inputSchema": {"maximum": float("inf")}}, tool("cut", a="\ud83d")]
    client = gateway({"one": scripted("handshake", "--tools", json.dumps(flawed))})
    assert not {"huge", "cut"} & {listed["name"] for listed in client.listed()}
    eventually(lambda: "one: the tool 'huge' is withheld" in client.stderr)
    assert client.call("huge")["isError"]
    key = "ghp_" + secrets.token_hex(18)
    hidden = "".join(f"\\u{ord(letter):04x}" for letter in key)
    content = b'{"content":[{"type":"text","text":"%b cut \\ud83d"}]}' % hidden.encode()
    text = text_of(client.call("raw", line=(RESULT % content).decode().replace(":1,", ":$ID,")))
    assert text.endswith(" cut \ufffd")
    assert key not in text


@pytest.mark.slow
@pytest.mark.parametrize("before", ["Loading... ", "\ufeff", '\r\x1b[32m[3/4] {"step": 1} '])
def test_text_without_a_newline_loses_no_message(gateway, before):
    server = scripted("handshake", "--before", before)
    client = gateway({"one": server}, limits={"message_bytes": 400_000})
    assert len(text_of(client.call("large", size=200_000))) == 200_000
    assert rule_of(client.call("large", size=500_000)) == "wire.too_large"
    twice = before + '{"jsonrpc":"2.0","id":$ID,"result":{"a":1,"a":2}}'
    assert rule_of(client.call("raw", line=twice)) == "wire.duplicate_key"
    no_number = before + '{"jsonrpc":"2.0","id":$ID,"result":{"a":NaN}}'
    assert rule_of(client.call("raw", line=no_number)) == "wire.malformed"
    excerpt = 'sending {"jsonrpc":"2.0","id":$ID,"result":{"cont...\n'
    answer = '{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}'
    assert client.call("raw", line=excerpt + answer)["content"] == []
    _, result = client.call_answering("question", {"action": "decline"})
    assert result["structuredContent"] == {"result": {"action": "decline"}}


@pytest.mark.slow
def test_a_log_of_our_own_messages_is_not_taken_for_the_servers(gateway, tmp_path):
    client = gateway({"one": scripted("handshake", "--log-input", "--journal", tmp_path / "j")})
    # The server pings under the call's id, and then logs our response, which has that id too.
    ping = '{"jsonrpc":"2.0","id":$ID,"method":"ping"}'
    call = client.start("tools/call", {"name": "raw", "arguments": {"line": ping}})
    eventually(lambda: '"result":{}' in client.stderr)
    assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
    assert not [seen for seen in client.seen if seen.get("id") == call]
    assert len(journal(tmp_path / "j", None)) == 1
    client.send({"method": "notifications/cancelled", "params": {"requestId": call}})


@pytest.mark.slow
def test_a_server_that_never_lists_is_waited_for_once_and_announced_later(gateway, tmp_path):
    mute = scripted("handshake", "--list-when", tmp_path / "ready", "--journal", tmp_path / "j")
    client = gateway({"a": scripted("handshake"), "b": mute})
    for number in range(4):
        page = client.request("tools/list", {"_meta": {"number": number}})["result"]
        assert {listed["name"][0] for listed in page["tools"]} == {"a"}
    assert str(journal(tmp_path / "j", "tools/list")).count("number") == 1
    assert not client.call("a__echo").get("isError")
    (tmp_path / "ready").touch()
    client.expect("notifications/tools/list_changed")
    assert {listed["name"][0] for listed in client.listed()} == {"a", "b"}


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps")
    own = {"visibility": ["app"]}
    tools = {
        "plain": [tool("search"), tool("save"), tool("only_plain")],
        "board": [
            tool("show", resourceUri=APP),
            *(tool(name, **own) for name in ("move.card", "save", "refresh", "denied")),
            tool("search"),
            tool("for_model", visibility=["model"]),
        ],
        "chart": [tool("draw", resourceUri="ui://chart/main"), tool("refresh", **own)],
    }
    servers = {
        name: scripted(
            "handshake", "--name", name, "--tools", json.dumps(listed), "--journal", folder / name
        )
        for name, listed in tools.items()
    }
    policy = """permit (principal, action, resource);
        forbid (principal, action, resource == Tool::"board/denied");"""
    with StdioClient(["-c", write_config(folder, servers, policy=policy)]) as client:
        client.open()
        client.reached = lambda name: [
            server
            for server in tools
            for call in journal(folder / server)
            if call["params"]["name"] == name
        ]
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("name", ["show", "move.card", "save"])
def test_an_app_calls_its_servers_tool_by_the_bare_name(apps, name):
    assert apps.call(name, a=1)["structuredContent"] == {"a": 1}
    assert apps.reached(name) == ["board"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("refresh", "ambiguous"),
        ("search", "ambiguous"),
        ("for_model", "Unknown name"),
        ("only_plain", "Unknown name"),
        ("denied", "policy."),
    ],
)
def test_a_bare_name_in_doubt_or_forbidden_reaches_no_server(apps, name, cause):
    assert cause in str(apps.request("tools/call", {"name": name}))
    assert not apps.reached(name)


@pytest.mark.slow
def test_an_apps_page_is_found_although_only_a_tool_names_it(apps):
    assert apps.request("resources/read", {"uri": APP})["result"]["contents"][0]["text"] == "board"


@pytest.mark.slow
def test_a_bare_name_is_not_guessed_while_a_server_is_down(gateway):
    board = scripted("handshake", "--tools", json.dumps([tool("show", resourceUri=APP)]))
    client = gateway({"board": board, "down": scripted("no such generation")})
    assert "not answering" in client.request("tools/call", {"name": "show"})["error"]["message"]
