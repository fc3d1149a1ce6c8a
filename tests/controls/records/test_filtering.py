"""The Python SDK's and FastMCP's results are real. The TypeScript SDK's are written out."""

import copy
import json

import fastmcp
import pytest
from mcp.server.mcpserver import MCPServer

from mantlet.config.records import FilterSettings
from mantlet.controls.records.filtering import filtered
from mantlet.model import Refused

OPEN, HIDDEN = {"id": "open", "title": "Prices"}, {"id": "hidden", "title": "Salaries"}


async def allowed(ids):
    return [it in ("open", 1) for it in ids]


async def sift(result, **settings):
    before = copy.deepcopy(result)
    answer = await filtered(result, FilterSettings(type="Doc", **settings), allowed)
    assert result == before
    return answer


def text(*values):
    texts = (it if isinstance(it, str) else json.dumps(it, indent=2) for it in values)
    return {"content": [{"type": "text", "text": it} for it in texts]}


async def produced(library, value, annotation):
    def search():
        return value

    if annotation:
        search.__annotations__["return"] = annotation
    server = library("docs")
    server.tool()(search)
    result = await server.call_tool("search", {})
    members = {"content": [it.model_dump(exclude_none=True) for it in result.content]}
    if result.structured_content is not None:
        members["structuredContent"] = result.structured_content
    return members


@pytest.mark.parametrize("library", [MCPServer, fastmcp.FastMCP])
@pytest.mark.parametrize(
    ("annotation", "readable", "unreadable", "items"),
    [
        (list[dict], OPEN, HIDDEN, ""),
        (list[dict], OPEN, HIDDEN, "result"),
        (list[str], "open", "hidden", ""),
        (list[int], 1, 2, ""),
        (dict[str, list[dict]], OPEN, HIDDEN, "results"),
        (None, OPEN, HIDDEN, "results"),
        (None, OPEN, HIDDEN, ""),
        (None, "open", "hidden", ""),
    ],
)
async def test_looks_as_if_the_hidden_items_were_never_there(
    library, annotation, readable, unreadable, items
):
    async def through(found):
        value = {"results": found} if items == "results" else found
        return await sift(await produced(library, value, annotation), items=items)

    clean, none_dropped = await through([readable])
    assert none_dropped == 0
    assert str(1 if readable == 1 else "open") in clean["content"][0]["text"]
    assert await through([unreadable, readable, unreadable]) == (clean, 2)
    empty, _ = await through([])
    emptied, dropped = await through([unreadable])
    assert dropped == 1
    if library is fastmcp.FastMCP and "structuredContent" not in empty and not items:
        assert emptied["content"] in ([], text("[]")["content"])
    else:
        assert emptied == empty


async def test_prose_and_links_are_rebuilt_from_the_data():
    result = text("Found Prices and Salaries") | {"structuredContent": {"a": {"b": [OPEN, HIDDEN]}}}
    result["content"].append({"type": "resource_link", "uri": "doc://hidden", "name": "Salaries"})
    kept, _ = await sift(result, items="a.b")
    assert kept["structuredContent"] == {"a": {"b": [OPEN]}}
    assert [json.loads(it["text"]) for it in kept["content"]] == [kept["structuredContent"]]


async def test_items_without_an_id_are_dropped():
    odd = [{"title": "x"}, {"id": None}, {"id": True}, {"id": ["open"]}, [OPEN], None]
    kept, dropped = await sift(text("Found Salaries", [*odd, OPEN]))
    assert [json.loads(it["text"]) for it in kept["content"]] == [[OPEN]]
    assert dropped == len(odd)


@pytest.mark.parametrize(
    ("result", "items"),
    [
        (text("Found Prices and Salaries"), ""),
        (text({"results": [HIDDEN]}), ""),
        (text({"hits": [HIDDEN]}), "results"),
        (text('{"results": [], "results": []}'), "results"),
        (text() | {"structuredContent": {"hits": [HIDDEN]}}, "results"),
        ({"content": [{"type": "image", "data": "", "mimeType": "image/png"}]}, ""),
        ({"toolResult": [HIDDEN]}, ""),
    ],
)
async def test_what_cannot_be_filtered_is_refused(result, items):
    with pytest.raises(Refused, match=r"filter\.items") as refusal:
        await sift(result, items=items)
    assert refusal.value.rule == "policy.unfilterable"


@pytest.mark.parametrize(
    "result",
    [
        text("The index is down") | {"isError": True},
        {"resultType": "input_required", "requestState": "a"},
        {"content": [], "resultType": "complete", "_meta": {"a": 1}},
        {"content": [], "structuredContent": {"results": None}},
    ],
)
async def test_results_without_items_pass(result):
    assert await sift(result, items="results") == (result, 0)
