"""Several clients on one server process: each gets its own messages and no others."""

import contextlib
import itertools

import pytest

from tests.support.clients import PREFIX, HttpClient, rule_of, text_of
from tests.support.configs import scripted, write_config
from tests.support.processes import serving

pytestmark = pytest.mark.slow

GENERATIONS = ["handshake", "stateless"]
ACCEPT = {"action": "accept", "content": {"name": "x"}}
CAPABILITIES = {"elicitation": {}, "roots": {}, "extensions": {PREFIX + "tasks": {}}}
LOGGED = {"progressToken": 1, PREFIX + "logLevel": "info"}


@contextlib.contextmanager
def clients_of(url, generation, names=("first", "second")):
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(HttpClient(url, generation, name=name, capabilities=CAPABILITIES))
            for name in names
        ]
        for client in clients:
            client.open()
        yield clients


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        configs = {
            g: write_config(tmp_path_factory.mktemp(g), {"one": scripted(g)}) for g in GENERATIONS
        }
        yield {g: stack.enter_context(serving(config)) for g, config in configs.items()}


@pytest.fixture(params=itertools.product(GENERATIONS, repeat=2), ids="-to-".join)
def clients(request, urls):
    with clients_of(urls[request.param[1]], request.param[0]) as both:
        yield both


def pid(client):
    return client.call("inspect")["structuredContent"]["pid"]


def logged(client):
    return {params["data"] for params in client.notifications("notifications/message")} - {
        "listing"
    }


def test_both_generations_of_client_meet_at_one_process(urls):
    for url in urls.values():
        with clients_of(url, "handshake") as old, clients_of(url, "stateless") as new:
            assert len({pid(client) for client in [*old, *new]}) == 1


def test_equal_ids_and_tokens_at_once_do_not_cross(clients):
    started = [
        client.start(
            "tools/call",
            {
                "name": "work",
                "arguments": {"tag": client.info["name"], "steps": 5, "pause": 0.01},
                "_meta": LOGGED,
            },
        )
        for client in clients
    ]
    for client, request in zip(clients, started, strict=True):
        name = client.info["name"]
        assert text_of(client.reply_to(request)["result"]) == name
        progress = client.notifications("notifications/progress")
        assert [(it["progressToken"], it["message"]) for it in progress] == [(1, name)] * 5
        assert logged(client) <= {name}


def test_a_log_goes_to_the_one_client_that_is_calling(clients):
    for client in clients:
        params = {"name": "work", "arguments": {"tag": client.info["name"]}, "_meta": LOGGED}
        client.request("tools/call", params)
    assert [logged(client) for client in clients] == [{"first"}, {"second"}]


def test_a_question_waits_until_only_its_own_call_is_left(clients):
    first, second = clients
    busy = second.start(
        "tools/call", {"name": "work", "arguments": {"steps": 20, "pause": 0.01}, "_meta": LOGGED}
    )
    second.expect("notifications/progress")
    question, result = first.call_answering("question", ACCEPT, tag="mine")
    assert (question["params"]["tag"], result["structuredContent"]) == ("mine", {"result": ACCEPT})
    assert "content" in second.reply_to(busy)["result"]
    assert second.notifications("elicitation/create") == []


def test_a_question_that_could_be_anyones_is_put_to_nobody(urls):
    with clients_of(urls["handshake"], "handshake") as both:
        params = {"name": "question", "arguments": {"after": 1}}
        started = [client.start("tools/call", params) for client in both]
        errors = [
            c.reply_to(r)["result"]["structuredContent"]["error"]
            for c, r in zip(both, started, strict=True)
        ]
        assert "shared = false" in errors[0]["message"]
        assert [client.notifications("elicitation/create") for client in both] == [[], []]


def test_an_update_goes_to_its_subscriber_and_a_changed_list_to_all(clients):
    first, second = clients
    if first.stateless:
        for client, uris in [(first, ["scripted://note"]), (second, [])]:
            wanted = {"toolsListChanged": True, "resourceSubscriptions": uris}
            client.start("subscriptions/listen", {"notifications": wanted})
            client.expect("notifications/subscriptions/acknowledged")
    else:
        first.request("resources/subscribe", {"uri": "scripted://note"})
        second.request("resources/unsubscribe", {"uri": "scripted://note"})
    second.call("touch", uri="scripted://note")
    second.call("add_tool", name="new")
    first.expect("notifications/resources/updated")
    for client in clients:
        client.expect("notifications/tools/list_changed")
    assert second.notifications("notifications/resources/updated") == []


@pytest.mark.parametrize("generation", GENERATIONS)
def test_anothers_task_does_not_exist(urls, generation):
    with clients_of(urls[generation], generation) as (first, second):
        created = first.request("tools/call", {"name": "job", "task": {}})["result"]
        about = {"taskId": created.get("task", created)["taskId"]}
        missing = second.request("tasks/get", {"taskId": "none"})["error"]
        for method in ("tasks/get", "tasks/cancel"):
            assert second.request(method, about)["error"] == missing
        if generation == "handshake":
            assert second.listed("tasks/list", "tasks") == []
        assert first.request("tasks/get", about)["result"]["status"] == "input_required"


@pytest.mark.parametrize("generation", GENERATIONS)
def test_anothers_request_state_is_refused(urls, generation):
    with clients_of(urls[generation], "stateless") as (first, second):
        interim = first.call("question")
        answers = dict.fromkeys(interim["inputRequests"], ACCEPT)
        retry = {
            "name": "question",
            "requestState": interim["requestState"],
            "inputResponses": answers,
        }
        assert rule_of(second.request("tools/call", retry)) == "wire.request_state"
        assert first.request("tools/call", retry)["result"]["resultType"] == "complete"


def test_a_shared_server_takes_its_roots_from_the_config(tmp_path):
    config = write_config(tmp_path, {"one": scripted("handshake", roots=["."])})
    with serving(config) as url, clients_of(url, "handshake", ["first"]) as [client]:
        answer = client.call("question", method="roots/list")["structuredContent"]
    assert answer == {"result": {"roots": [{"uri": tmp_path.as_uri()}]}}


def test_an_unshared_server_runs_once_for_each_client(tmp_path):
    config = write_config(tmp_path, {"one": scripted("handshake", shared=False)})
    with serving(config) as url, clients_of(url, "handshake") as (first, second):
        assert pid(first) == pid(first) != pid(second)


def test_two_copies_of_one_stateless_client_are_two_clients(urls):
    with clients_of(urls["handshake"], "stateless", ["same", "same"]) as (first, second):
        asking = first.start("tools/call", {"name": "question", "arguments": {"after": 0.2}})
        working = {"name": "work", "arguments": {"steps": 1, "pause": 0.5}}
        assert second.request("tools/call", working)["result"]["resultType"] == "complete"
        interim = first.reply_to(asking)["result"]
        answers = dict.fromkeys(interim["inputRequests"], ACCEPT)
        retry = {"requestState": interim["requestState"], "inputResponses": answers}
        first.request("tools/call", {"name": "question", "arguments": {"after": 0.2}, **retry})
