import json
import re

import pytest

from mantlet.gateway.upstream.catalog import qualified
from tests.support.clients import PREFIX, StdioClient, rule_of
from tests.support.configs import journal, scripted, write_config

pytestmark = pytest.mark.slow

ODD_NAMES = ["search", "a.b", "a/b", "ü", "x" * 100, "x" * 101, "__y"]
ODD_TOOLS = json.dumps([{"name": name, "inputSchema": {}} for name in ODD_NAMES])


@pytest.fixture(scope="module", params=["handshake", "stateless"])
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    servers = {
        name: scripted(
            generation,
            "--name",
            name,
            "--page",
            page,
            "--tools",
            ODD_TOOLS,
            "--journal",
            folder / name,
        )
        for name, generation, page in [("a", "handshake", 4), ("b", "stateless", 7)]
    }
    with StdioClient(["-c", write_config(folder, servers)], request.param) as client:
        client.greeting = client.open()
        client.folder = folder
        yield client


def read(client, uri):
    return client.request("resources/read", {"uri": uri})["result"]["contents"][0]["text"]


def test_the_greeting_joins_both(client):
    assert {"tools", "resources", "prompts"} <= client.greeting["capabilities"].keys()
    assert "Use a." in client.greeting["instructions"]
    assert "Use b." in client.greeting["instructions"]


def test_names_are_distinct_legal_and_stable(client):
    names = [tool["name"] for tool in client.listed()]
    assert {"a__search", "b__search", "a____y"} <= set(names)
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert [tool["name"] for tool in client.listed()] == names


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("server", ["a", "b"])
def test_a_call_reaches_its_server_under_the_tools_own_name(client, server, name):
    assert not client.call(qualified(server, name)).get("isError")
    assert journal(client.folder / server)[-1]["params"]["name"] == name


def test_an_unknown_name_says_how_names_read(client):
    assert "SERVER__NAME" in client.request("tools/call", {"name": "search"})["error"]["message"]
    assert rule_of(client.call("a__nothing")) == "schema.unknown_tool"


def test_prompts_and_their_completions_are_routed(client):
    assert [prompt["name"] for prompt in client.listed("prompts/list", "prompts")] == [
        "a__greet",
        "b__greet",
    ]
    prompt = client.request("prompts/get", {"name": "b__greet"})["result"]
    assert prompt["messages"][0]["content"]["text"] == "greet from b"
    completing = {"ref": {"type": "ref/prompt", "name": "b__greet"}}
    values = client.request("completion/complete", completing)["result"]["completion"]["values"]
    assert values == ["b", "greet"]


def test_a_uri_goes_only_to_the_server_that_claims_it(client):
    assert [read(client, uri) for uri in ("a://note", "b://note", "item://b/7")] == ["a", "b", "b"]
    assert "error" in client.request("resources/read", {"uri": "other://x"})
    client.call("b__answer", result={"content": [{"type": "resource_link", "uri": "other://x"}]})
    assert read(client, "other://x") == "b"
    asked = journal(client.folder / "a", "resources/read")
    assert [request["params"]["uri"] for request in asked] == ["a://note"]


@pytest.mark.parametrize("cursor", ["x", "e30x", 7, "eyJjIjoxfQ=="])
def test_a_made_up_cursor_is_refused(client, cursor):
    assert client.request("tools/list", {"cursor": cursor})["error"]["code"] == -32602


def test_one_server_of_several_keeps_its_names(client):
    with StdioClient(["-c", client.folder / "mantlet.toml", "--server", "b"]) as alone:
        alone.open()
        assert "a.b" in [tool["name"] for tool in alone.listed()]


@pytest.mark.parametrize("generation", ["handshake", "stateless"])
def test_equal_task_ids_stay_apart(gateway, generation):
    tasks = {"capabilities": {"extensions": {PREFIX + "tasks": {}}}}
    client = gateway({name: scripted(generation) for name in "ab"}, generation, client=tasks)
    created = [
        client.request("tools/call", {"name": f"{n}__job", "task": {}})["result"] for n in "ab"
    ]
    ids = [result.get("task", result)["taskId"] for result in created]
    assert ids == ["a__task-1", "b__task-1"]
    client.request("tasks/cancel", {"taskId": ids[0]})
    states = [client.request("tasks/get", {"taskId": task})["result"] for task in ids]
    assert [(it["taskId"], it["status"]) for it in states] == [
        (ids[0], "cancelled"),
        (ids[1], "input_required"),
    ]


def test_an_unreadable_list_costs_only_its_own_server(gateway, tmp_path):
    large = tmp_path / "tools.json"
    large.write_text(json.dumps([{"name": "x", "description": "x" * 70_000}]))
    servers = {"a": scripted("handshake"), "b": scripted("handshake", "--tools-file", large)}
    client = gateway(servers, limits={"message_bytes": 65536})
    assert {tool["name"][0] for tool in client.listed()} == {"a"}
