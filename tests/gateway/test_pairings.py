"""All of MCP passes, whichever generation the client and the server speak."""

import itertools
from decimal import Decimal

import pytest

from tests.support.clients import PREFIX, StdioClient, eventually, rule_of, text_of
from tests.support.configs import journal, scripted, write_config

pytestmark = pytest.mark.slow

GENERATIONS = ["handshake", "stateless"]
ACCEPT = {"action": "accept", "content": {"name": "x"}}
TASKS = {"elicitation": {}, "extensions": {PREFIX + "tasks": {}}}


@pytest.fixture(scope="module", params=itertools.product(GENERATIONS, repeat=2), ids="-to-".join)
def pair(request, tmp_path_factory):
    ours, theirs = request.param
    folder = tmp_path_factory.mktemp("pair")
    server = scripted(theirs, "--page", 5, "--journal", folder / "journal", pin=False)
    with StdioClient(["-c", write_config(folder, {"one": server})], ours) as client:
        client.greeting = client.open()
        client.server_is_stateless = theirs == "stateless"
        client.journal = folder / "journal"
        yield client


@pytest.fixture
def client(pair):
    pair.notifications("")
    pair.seen.clear()
    return pair


def listen(client, **wanted):
    request = client.start("subscriptions/listen", {"notifications": wanted})
    granted = client.expect("notifications/subscriptions/acknowledged")["params"]
    assert granted["_meta"] == {PREFIX + "subscriptionId": request}
    return request, granted["notifications"]


def cancel(client, request, **params):
    client.send({"method": "notifications/cancelled", "params": {"requestId": request, **params}})


def test_the_greeting_is_the_servers_own(client):
    greeting = client.greeting
    info = greeting["_meta"][PREFIX + "serverInfo"] if client.stateless else greeting["serverInfo"]
    assert info["name"] == "scripted"
    assert greeting["instructions"] == "Use scripted."
    assert greeting["x-extra"] == 1
    offers_tasks = bool({"tasks", "extensions"} & greeting["capabilities"].keys())
    assert offers_tasks == (client.stateless == client.server_is_stateless)


def test_pages_pass_one_by_one(client):
    page = client.request("tools/list", {"cursor": "5"})["result"]
    assert (len(page["tools"]), page["x-page"], page["nextCursor"]) == (5, 5, "10")
    assert ("cacheScope" in page, "resultType" in page) == (client.stateless,) * 2
    assert {"echo", "dig_in"} <= {tool["name"] for tool in client.listed()}


def test_unknown_fields_pass_in_both_directions(client):
    params = {"name": "inspect", "x-field": [1], "_meta": {"vendor/key": "v"}}
    seen = client.request("tools/call", params)["result"]["structuredContent"]["params"]
    assert (seen["x-field"], seen["_meta"]["vendor/key"]) == ([1], "v")
    assert (PREFIX + "protocolVersion" in seen["_meta"]) == client.server_is_stateless

    result = client.call("answer", result={"content": [], "x-new": {"a": None}, "_meta": {"k": 1}})
    assert (result["x-new"], result["_meta"]["k"]) == ({"a": None}, 1)
    error = {"code": 7, "message": "m", "data": [1], "x-new": 2}
    params = {"name": "answer", "arguments": {"error": error}}
    assert client.request("tools/call", params)["error"] == error


def test_numbers_stay_exact(client):
    numbers = "[0.1234567890123456789012345,123456789012345678901234567890,1.10]"
    line = f'{{"jsonrpc":"2.0","id":$ID,"result":{{"content":[],"n":{numbers}}}}}'
    assert client.call("raw", line=line)["n"][0] == Decimal("0.1234567890123456789012345")
    assert any(numbers.encode() in received for received in client.lines)


def test_resources_prompts_and_completion(client):
    assert client.listed("resources/list", "resources")[0]["uri"] == "scripted://note"
    assert client.listed("resources/templates/list", "resourceTemplates")[0]["name"] == "item"
    assert client.request("resources/read", {"uri": "a://b"})["result"]["contents"][0]["text"]
    prompt = client.request("prompts/get", {"name": "greet"})["result"]
    assert prompt["messages"][0]["content"]["text"] == "greet from scripted"
    completing = {"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {}}
    completion = client.request("completion/complete", completing)["result"]["completion"]
    assert completion["values"] == ["scripted", "greet"]


def test_a_missing_resource_has_the_code_that_the_client_knows(client):
    code = client.request("resources/read", {"uri": "a://missing"})["error"]["code"]
    assert code == (-32602 if client.stateless or client.server_is_stateless else -32002)


def test_progress_and_logs_arrive_in_order_before_the_result(client):
    meta = {"progressToken": "mine", PREFIX + "logLevel": "info"}
    client.request("tools/call", {"name": "work", "arguments": {"tag": "t"}, "_meta": meta})
    before = [
        message["params"] for message in client.seen if message["params"].get("data") != "listing"
    ]
    assert [params.get("progress", params.get("data")) for params in before] == [0, "t", 1, "t"]
    assert before[0]["progressToken"] == "mine"


def test_logs_below_the_clients_level_are_left_out(client):
    if not client.stateless:
        assert client.request("logging/setLevel", {"level": "error"})["result"] == {}
    client.call("work", tag="t")
    assert client.notifications("notifications/message") == []
    if not client.stateless:
        client.request("logging/setLevel", {"level": "debug"})


@pytest.mark.parametrize("method", ["elicitation/create", "sampling/createMessage", "roots/list"])
def test_a_servers_question_is_answered_by_the_client(client, method):
    question, result = client.call_answering("question", ACCEPT, method=method, tag="t")
    assert (question["method"], question["params"]["tag"]) == (method, "t")
    assert result["structuredContent"] == {"result": ACCEPT}


def test_cancellation_reaches_the_server_and_nothing_comes_back(client):
    request = client.start("tools/call", {"name": "wait", "_meta": {"progressToken": 1}})
    client.expect("notifications/progress")
    forwarded = journal(client.journal)[-1]["id"]
    cancel(client, request, reason="enough")
    notice = {"requestId": forwarded, "reason": "enough"}
    method = "notifications/cancelled"
    eventually(lambda: notice in [m["params"] for m in journal(client.journal, method)])
    client.call("echo")
    assert not [message for message in client.seen if message.get("id") == request]


def test_a_changed_list_is_announced_and_the_new_schema_applies(client):
    request = None
    if client.stateless:
        request, granted = listen(client, toolsListChanged=True, promptsListChanged=True)
        assert granted == {"toolsListChanged": True}
    client.call("add_tool", name="new")
    client.expect("notifications/tools/list_changed")
    assert not client.call("new").get("isError")
    client.call("add_tool", name="new", schema={"required": ["a"]})
    changed = client.expect("notifications/tools/list_changed")
    tag = changed.get("params", {}).get("_meta", {}).get(PREFIX + "subscriptionId")
    assert tag == request
    assert rule_of(client.call("new")) == "schema.invalid_arguments"
    cancel(client, request)


def test_a_subscription_delivers_until_it_ends(client):
    uri = "scripted://note"
    if client.stateless:
        request, granted = listen(client, resourceSubscriptions=[uri])
        assert granted == {"resourceSubscriptions": [uri]}
    else:
        assert client.request("resources/subscribe", {"uri": uri})["result"] == {}
    client.call("touch", uri=uri)
    assert client.expect("notifications/resources/updated")["params"]["uri"] == uri

    ending = "notifications/cancelled" if client.server_is_stateless else "resources/unsubscribe"
    before = len(journal(client.journal, ending))
    if client.stateless:
        cancel(client, request)
    else:
        client.request("resources/unsubscribe", {"uri": uri})
    eventually(lambda: len(journal(client.journal, ending)) > before)
    client.call("touch", uri=uri)
    assert client.notifications("notifications/resources/updated") == []


def test_a_method_of_the_other_generation_or_of_none_is_not_forwarded(client):
    foreign = "logging/setLevel" if client.stateless else "subscriptions/listen"
    for method in (foreign, "vendor/custom", "Tools/Call"):
        assert client.request(method, {"name": "echo"})["error"]["code"] == -32601
    assert journal(client.journal, "Tools/Call") == []


@pytest.mark.parametrize(("ours", "theirs"), [GENERATIONS, GENERATIONS[::-1]])
def test_across_generations_the_gateway_waits_for_a_task(gateway, ours, theirs):
    client = gateway({"one": scripted(theirs)}, ours)
    question, result = client.call_answering("job", ACCEPT)
    assert question["method"] == "elicitation/create"
    assert result["structuredContent"] == {"result": ACCEPT}


def test_a_handshake_task_passes(gateway):
    client = gateway({"one": scripted("handshake")})
    task = client.request("tools/call", {"name": "job", "task": {}})["result"]["task"]
    about = {"taskId": task["taskId"]}
    assert client.request("tasks/get", about)["result"] == task
    assert client.listed("tasks/list", "tasks") == [task]
    waiting = client.start("tasks/result", about)
    client.send({"id": client.expect("elicitation/create")["id"], "result": ACCEPT})
    assert client.reply_to(waiting)["result"]["structuredContent"] == {"result": ACCEPT}
    assert client.expect("notifications/tasks/status")["params"]["status"] == "completed"


def test_a_stateless_task_passes(gateway):
    client = gateway({"one": scripted("stateless")}, "stateless", client={"capabilities": TASKS})
    created = client.call("job")
    about = {"taskId": created["taskId"]}
    assert created["resultType"] == "task"
    assert listen(client, taskIds=[*about.values(), "other"])[1] == {"taskIds": [*about.values()]}
    assert "q" in client.request("tasks/get", about)["result"]["inputRequests"]
    client.request("tasks/update", {**about, "inputResponses": {"q": ACCEPT}})
    done = client.expect("notifications/tasks")["params"]
    assert done["result"]["structuredContent"] == {"result": ACCEPT}


@pytest.mark.parametrize("theirs", GENERATIONS)
def test_request_state_is_bound_to_its_call(gateway, theirs):
    client = gateway({"one": scripted(theirs)}, "stateless")
    interim = client.call("question")
    state = interim["requestState"]
    answers = {"inputResponses": dict.fromkeys(interim["inputRequests"], ACCEPT)}
    for name, wrong in [("question", state + "x"), ("question", "own.state"), ("echo", state)]:
        reply = client.request("tools/call", {"name": name, "requestState": wrong, **answers})
        assert rule_of(reply) == "wire.request_state"
    reply = client.request("tools/call", {"name": "question", "requestState": state, **answers})
    assert reply["result"]["structuredContent"] == {"result": ACCEPT}


def test_a_client_is_not_asked_what_it_cannot_answer(gateway):
    client = gateway({"one": scripted("handshake")}, "stateless", client={"capabilities": {}})
    assert client.call("question")["structuredContent"]["error"]["code"] == -32601


def test_a_handshake_server_meets_the_client_itself(gateway):
    client = gateway(
        {"one": scripted("handshake")}, "2025-03-26", client={"capabilities": {"x": {}}}
    )
    assert client.greeting["protocolVersion"] == "2025-03-26"
    assert client.call("inspect")["structuredContent"]["hello"] == {
        "protocolVersion": "2025-03-26",
        "capabilities": {"x": {}},
        "clientInfo": client.info,
    }


def test_an_old_client_gets_content_that_it_knows(gateway):
    client = gateway({"one": scripted("stateless")}, "2024-11-05")
    content = [{"type": "resource_link", "uri": "a://b"}, {"type": "audio", "data": ""}]
    result = client.call("answer", result={"resultType": "complete", "content": content})
    assert [block["type"] for block in result["content"]] == ["text", "text"]
    result = client.call("answer", result={"resultType": "complete", "structuredContent": [1]})
    assert (text_of(result), "structuredContent" in result) == ("[1]", False)


@pytest.mark.parametrize("probe", ["exit", pytest.param("ignore", marks=pytest.mark.slow)])
def test_a_handshake_server_that_takes_the_probe_badly_still_serves(gateway, probe):
    client = gateway({"one": scripted("handshake", "--probe", probe)}, "stateless")
    assert client.call("echo", a=1)["structuredContent"] == {"a": 1}


def test_the_operator_can_pass_a_method_outside_mcp(gateway):
    client = gateway({"one": scripted("handshake", methods=["vendor/custom"])})
    assert client.request("vendor/custom")["result"] == {}


def test_cancelling_one_call_leaves_anothers_question_open(gateway):
    client = gateway({"one": scripted("handshake")})
    asking = client.start("tools/call", {"name": "question", "arguments": {"after": 0.2}})
    beside = client.start("tools/call", {"name": "wait", "_meta": {"progressToken": 1}})
    question = client.expect("elicitation/create")
    cancel(client, beside)
    client.call("echo")
    client.send({"id": question["id"], "result": ACCEPT})
    assert client.reply_to(asking)["result"]["structuredContent"] == {"result": ACCEPT}


def test_a_task_at_work_outlasts_the_silence_timeout(gateway):
    server = scripted("handshake", "--task-seconds", 1.5, timeout_seconds=0.4)
    _, result = gateway({"one": server}, "stateless").call_answering("job", ACCEPT)
    assert result["structuredContent"] == {"result": ACCEPT}


def test_an_unknown_kind_of_result_never_passes_for_a_complete_one(client):
    result = client.call("answer", result={"resultType": "partial", "content": []})
    if client.stateless and client.server_is_stateless:  # the client can see it for itself
        assert result["resultType"] == "partial"
    else:
        assert result.get("isError", False) == client.server_is_stateless


def test_an_error_always_has_a_message(client):
    params = {"name": "answer", "arguments": {"error": {"code": 7}}}
    error = client.request("tools/call", params)["error"]
    assert error == {"code": 7, "message": "The server gave no message."}
