"""Holds through a running gateway, in each generation of client and of server."""

import asyncio
import itertools
import json
import sys
import time

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

from mantlet.cli import main
from mantlet.mcp_calls.elicitation import APPROVAL_STATE
from tests.support.clients import HttpClient, StdioClient, eventually, rule_of
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.processes import serving
from tests.support.programs import MANTLET
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

GENERATIONS = ["handshake", "stateless"]
POLICY = """
permit (principal, action, resource);
forbid (principal, action == Action::"call", resource) unless { context.approved };
forbid (principal, action, resource == Tool::"one/crash");
"""
ACCEPT = {"action": "accept", "content": {"approve": True}}
OWN_STATE = """
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, InputRequiredResult, ListToolsResult, Tool
import anyio

async def tools(ctx, params):
    return ListToolsResult(tools=[Tool(name="step", input_schema={"type": "object"})])

async def step(ctx, params):
    if params.request_state == "a.1":
        return CallToolResult(content=[])
    return InputRequiredResult(request_state="a.1")

async def run():
    server = Server("steps", on_list_tools=tools, on_call_tool=step)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(run)
"""
tags = map(str, itertools.count())


def decision(result):
    return result.get("_meta", {}).get("mantlet/decision", {})


def held(result):
    assert decision(result).get("outcome") == "hold", result
    return decision(result)["id"]


def is_decided():
    return any(it["event"] == "approval" for it in audit_records())


def command(config, *words):
    return main(["approvals", *words, "-c", str(config)])


def start(request, tmp_path_factory, **about):
    ours, theirs = request.param
    folder = tmp_path_factory.mktemp("pair")
    server = scripted(theirs, "--journal", folder / "journal")
    config = write_config(folder, {"one": server}, policy=POLICY, state="state")
    with StdioClient(["-c", config], ours, **about) as client:
        client.open()
        client.config = config
        client.runs = lambda tag: sum(
            it["params"]["arguments"].get("tag") == tag for it in journal(folder / "journal")
        )
        yield client


pairs = pytest.fixture(
    scope="module", params=list(itertools.product(GENERATIONS, repeat=2)), ids="-to-".join
)


@pairs
def plain(request, tmp_path_factory):
    yield from start(request, tmp_path_factory, capabilities={"roots": {}})


@pairs
def asked(request, tmp_path_factory):
    yield from start(request, tmp_path_factory)


@pytest.fixture
def tag():
    return next(tags)


def test_a_held_call_passes_once_and_unchanged(plain, tag):
    id = held(plain.call("echo", tag=tag))
    assert held(plain.call("echo", tag=tag)) == id
    assert command(plain.config, "approve", id, "--yes") == 0
    assert held(plain.call("echo", tag=tag, more=1)) != id
    assert plain.runs(tag) == 0
    assert plain.call("echo", tag=tag)["structuredContent"] == {"tag": tag}
    assert held(plain.call("echo", tag=tag)) != id
    assert plain.runs(tag) == 1


def test_a_denied_call_stays_refused(plain, tag):
    assert command(plain.config, "deny", held(plain.call("echo", tag=tag))) == 0
    assert rule_of(plain.call("echo", tag=tag)) == "policy.approval_denied"
    assert plain.runs(tag) == 0


def test_of_racing_retries_one_passes(plain, tag):
    command(plain.config, "approve", held(plain.call("echo", tag=tag)), "--yes")
    params = {"name": "echo", "arguments": {"tag": tag}}
    requests = [plain.start("tools/call", params) for _ in range(5)]
    assert sum(not decision(plain.reply_to(it)["result"]) for it in requests) == 1
    assert plain.runs(tag) == 1


def test_an_approved_call_may_ask_its_own_question(plain, tag):
    arguments = {"tag": tag, "method": "roots/list"}
    command(plain.config, "approve", held(plain.call("question", **arguments)), "--yes")
    _, result = plain.call_answering("question", {"roots": []}, **arguments)
    assert result["structuredContent"] == {"result": {"roots": []}}
    held(plain.call("question", **arguments))


def test_a_denial_is_never_put_to_the_person(asked):
    assert decision(asked.call("crash"))["outcome"] == "deny"


@pytest.mark.parametrize("answer", [ACCEPT, {"action": "accept"}], ids=["form", "program"])
def test_accepting_lets_the_call_pass(asked, tag, answer):
    question, result = asked.call_answering("echo", answer, tag=tag, note="a\x1b\nb")
    assert question["params"]["message"].startswith('Held: "one/echo" goes to the server "one"\n')
    assert 'Tool: "one/echo"' in question["params"]["message"]
    assert r'note: "a\u001b\nb"' in question["params"]["message"]
    assert result["structuredContent"]["tag"] == tag
    assert asked.runs(tag) == 1


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ({"action": "decline"}, "deny"),
        ({"action": "accept", "content": {"approve": False}}, "deny"),
        ({"action": "accept", "content": {"approve": "false"}}, "deny"),
        ({"action": "accept", "content": {}}, "hold"),
        ({"action": "accept", "content": None}, "hold"),
        ({"action": "accept", "content": {"for_a_while": False}}, "hold"),
        ({"action": "cancel"}, "hold"),
        ({}, "hold"),
    ],
)
def test_no_other_answer_does(asked, tag, answer, outcome):
    assert decision(asked.call_answering("echo", answer, tag=tag)[1])["outcome"] == outcome
    assert asked.runs(tag) == 0


@pytest.mark.parametrize("theirs", GENERATIONS)
def test_an_answer_counts_for_its_own_call_and_only_once(gateway, theirs):
    client = gateway({"one": scripted(theirs)}, "stateless", policy=POLICY)
    form = client.call("echo", tag="shown")
    answers = dict.fromkeys(form["inputRequests"], ACCEPT)

    def answer(tag):
        params = {"name": "echo", "arguments": {"tag": tag}, "inputResponses": answers}
        return client.request("tools/call", {**params, "requestState": form["requestState"]})

    held(answer("changed")["result"])
    assert answer("shown")["result"]["structuredContent"] == {"tag": "shown"}
    held(answer("shown")["result"])


@pytest.mark.parametrize("theirs", GENERATIONS)
def test_an_answer_after_the_client_gave_up_counts_for_the_retry(gateway, tmp_path, theirs):
    client = gateway({"one": scripted(theirs, "--journal", tmp_path / "journal")}, policy=POLICY)
    request = client.start("tools/call", {"name": "echo", "arguments": {}})
    question = client.expect("elicitation/create")
    client.send({"method": "notifications/cancelled", "params": {"requestId": request}})
    client.request("ping")
    client.send({"id": question["id"], "result": ACCEPT})
    eventually(is_decided)
    assert journal(tmp_path / "journal") == []
    assert client.call("echo")["structuredContent"] == {}


def test_a_retry_whose_form_is_still_open_does_not_run_twice(gateway, tmp_path):
    server = scripted("handshake", "--journal", tmp_path / "journal")
    client = gateway({"one": server}, policy=POLICY)
    requests = [client.start("tools/call", {"name": "echo"}) for _ in range(2)]
    for question in [client.expect("elicitation/create") for _ in requests]:
        client.send({"id": question["id"], "result": ACCEPT})
    assert sum(not decision(client.reply_to(it)["result"]) for it in requests) == 1
    assert len(journal(tmp_path / "journal")) == 1


@pytest.mark.parametrize("ours", GENERATIONS)
def test_without_elicit_only_the_operator_decides(gateway, ours):
    client = gateway({"one": scripted(ours)}, ours, policy=POLICY, approvals={"elicit": False})
    id = held(client.call("echo"))
    answer = {
        "requestState": f"{APPROVAL_STATE}{id}",
        "inputResponses": {"mantlet-approval": ACCEPT},
    }
    assert held(client.request("tools/call", {"name": "echo", **answer})["result"]) == id
    assert client.notifications("elicitation/create") == []


def test_an_approval_expires(gateway, tmp_path):
    settings = {"policy": POLICY, "approvals": {"expire_seconds": 2, "elicit": False}}
    client = gateway({"one": scripted("handshake")}, **settings)
    id = held(client.call("echo"))
    assert command(tmp_path / "mantlet.toml", "approve", id, "--yes") == 0
    time.sleep(2.1)
    assert held(client.call("echo")) != id


def test_a_form_that_nobody_answers_ends_in_a_refusal(gateway):
    client = gateway({"one": scripted("handshake")}, policy=POLICY, approvals={"expire_seconds": 1})
    assert client.call("echo")["isError"]
    assert client.notifications("elicitation/create")


def test_another_caller_can_neither_use_nor_answer_an_approval(tmp_path):
    issuer = Issuer(tmp_path)
    servers = {"one": scripted("stateless")}
    config = write_config(tmp_path, servers, policy=POLICY, auth=issuer.settings)
    with (
        serving(config) as url,
        HttpClient(url, "stateless", headers=issuer.headers("sales-user"), capabilities={}) as own,
        HttpClient(url, "stateless", headers=issuer.headers("hr-user")) as other,
    ):
        id = held(own.call("echo"))
        answer = {
            "requestState": f"{APPROVAL_STATE}{id}",
            "inputResponses": {"mantlet-approval": ACCEPT},
        }
        assert held(other.request("tools/call", {"name": "echo", **answer})["result"]) != id
        assert held(own.call("echo")) == id
        command(config, "approve", id, "--yes")
        assert other.call("echo")["resultType"] == "input_required"
        assert own.call("echo")["structuredContent"] == {}


def test_a_servers_own_state_is_not_taken_for_an_approval(gateway):
    client = gateway({"one": {"command": [sys.executable, "-c", OWN_STATE]}}, "stateless")
    params = {"name": "step", "requestState": client.call("step")["requestState"]}
    assert client.request("tools/call", params)["result"]["resultType"] == "complete"


@pytest.mark.parametrize("theirs", GENERATIONS)
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_with_the_official_client(tmp_path, state_folder, mode, theirs):
    config = write_config(tmp_path, {"one": scripted(theirs)}, policy=POLICY, state=state_folder)
    actions = iter(["accept", "accept", "decline", "cancel"])

    async def person(context, params):
        action = next(actions)
        content = {"name": "x"} if params.message == "Your name?" else {"approve": True}
        return ElicitResult(action=action, content=content if action == "accept" else None)

    program, *words = map(str, [*MANTLET, "run", "-c", config])
    server = StdioServerParameters(command=program, args=words)
    async with Client(server, mode=mode, elicitation_callback=person) as client:
        result = await client.call_tool("question", {})
        assert json.loads(result.content[0].text)["result"]["content"] == {"name": "x"}
        for tag, outcome in enumerate(["deny", "hold"]):
            result = await client.call_tool("echo", {"tag": tag})
            assert result.meta["mantlet/decision"]["outcome"] == outcome


async def test_the_official_client_can_retry_after_its_timeout(tmp_path, state_folder):
    servers = {"one": scripted("handshake")}
    config = write_config(tmp_path, servers, policy=POLICY, state=state_folder)
    shown, gave_up = asyncio.Event(), asyncio.Event()

    async def person(context, params):
        assert not shown.is_set(), "asked twice"
        shown.set()
        await gave_up.wait()
        return ElicitResult(action="accept")

    program, *words = map(str, [*MANTLET, "run", "-c", config])
    server = StdioServerParameters(command=program, args=words)
    async with Client(server, mode="legacy", elicitation_callback=person) as client:
        calling = asyncio.create_task(client.call_tool("echo", {}))
        await shown.wait()
        calling.cancel()
        await asyncio.wait([calling])
        gave_up.set()
        await asyncio.to_thread(eventually, is_decided)
        assert not (await client.call_tool("echo", {})).is_error
