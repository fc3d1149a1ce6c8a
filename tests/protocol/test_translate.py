import copy

import pytest

from mantlet.protocol import translate
from mantlet.protocol.revisions import ALL, STATELESS, TASKS_EXTENSION

HANDSHAKE = "2025-11-25"
COMPLETE = {"resultType": "complete"}
LINK, AUDIO = {"type": "resource_link", "uri": "a://b"}, {"type": "audio", "data": ""}


def test_a_stateless_client_is_told_that_no_cache_may_share_a_list():
    listed = translate.result_for(STATELESS, "tools/list", {"cacheScope": "public", "x": 1})
    assert listed == {**COMPLETE, "ttlMs": 0, "cacheScope": "private", "x": 1}
    assert translate.result_for(STATELESS, "tools/list", {"ttlMs": 5})["ttlMs"] == 5
    assert translate.result_for(STATELESS, "tools/call", {}) == COMPLETE
    interim = {"resultType": "input_required"}
    assert translate.result_for(STATELESS, "resources/read", interim) == interim


def test_a_handshake_client_gets_only_objects_as_structured_output():
    tools = [{"outputSchema": {"type": "object"}}, {"outputSchema": {"type": "array"}}]
    listed = translate.result_for(HANDSHAKE, "tools/list", {**COMPLETE, "ttlMs": 1, "tools": tools})
    assert listed == {"tools": [tools[0], {}]}
    result = translate.result_for(HANDSHAKE, "tools/call", {**COMPLETE, "structuredContent": [1]})
    assert result == {"content": [{"type": "text", "text": "[1]"}]}


@pytest.mark.parametrize(
    ("revision", "kinds"),
    [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["text", "audio"]),
        ("2025-06-18", ["resource_link", "audio"]),
    ],
)
def test_content_newer_than_the_client_becomes_text(revision, kinds):
    result = translate.result_for(revision, "tools/call", {"content": [LINK, AUDIO]})
    assert [block["type"] for block in result["content"]] == kinds
    messages = [{"content": LINK}, {"content": AUDIO}]
    prompt = translate.result_for(revision, "prompts/get", {"messages": messages})
    assert [message["content"]["type"] for message in prompt["messages"]] == kinds


@pytest.mark.parametrize("revision", ALL)
@pytest.mark.parametrize("odd", [None, "x", [None, {"type": []}, {"content": 1}], {"a": 1}])
def test_odd_results_keep_unknown_fields_and_are_not_changed_in_place(revision, odd):
    result = dict.fromkeys(["resultType", "tools", "content", "messages", "structuredContent"], odd)
    result["x-new"] = 1
    before = copy.deepcopy(result)
    for method in ("tools/list", "tools/call"):
        assert translate.result_for(revision, method, result)["x-new"] == 1
    assert result == before


@pytest.mark.parametrize(("code", "stateless"), [(-32002, -32602), (-32042, -32603), (7, 7)])
def test_retired_error_codes(code, stateless):
    error = {"code": code, "data": 1}
    assert translate.error_for(STATELESS, error) == {"code": stateless, "data": 1}
    assert translate.error_for(HANDSHAKE, error) == error


def test_each_generation_is_offered_its_own_kind_of_task():
    both = {"tasks": {}, "extensions": {TASKS_EXTENSION: {}, "x": {}}}
    assert translate.capabilities_for(STATELESS, both) == {"extensions": both["extensions"]}
    assert translate.capabilities_for(HANDSHAKE, both) == {"tasks": {}, "extensions": {"x": {}}}


def test_a_question_loses_what_only_a_handshake_has():
    asked = translate.input_request("m", {"elicitationId": "1", "task": {}, "url": "u"})
    assert asked == {"method": "m", "params": {"url": "u"}}
