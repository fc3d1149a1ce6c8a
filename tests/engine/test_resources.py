"""Guards and labels on resource URIs, in the gateway and the middleware."""

import sys

import pytest
from mcp import Client, MCPError

from mantlet.config import load, resources
from mantlet.engine.server_rules import ServerRules
from mantlet.mcp_calls import new_request
from mantlet.middleware import protect
from mantlet.model import Caller, SetupError
from tests.support.clients import StdioClient, eventually, rule_of
from tests.support.configs import scripted, write_config

REPO = "repo://{owner}/{repo}/contents{/path*}"
ALL_LABELS = {"untrusted", "private", "outward"}
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource is Note) unless { resource.public };
"""
GUARD = {"guard": "record", "type": "Note"}
RESOURCES = {"note://{id}": {"args": {"id": GUARD}}, "note://index": {}}
SERVER = """
from mcp.server.mcpserver import MCPServer
from mcp_types import Completion

server = MCPServer("notes")
for name in ("open", "closed", "index"):
    server.resource(f"note://{name}", name=name)(lambda: "text")
server.resource("note://{id}", name="note")(lambda id: "text")

@server.completion()
async def complete(ref, argument, context):
    return Completion(values=["open", "closed"], total=2)

if __name__ == "__main__":
    server.run()
"""


def configure(folder, server):
    (folder / "lookups.py").write_text("def note(id):\n    return {'public': id == 'open'}\n")
    records = {"Note": {"function": "lookups.py:note", "attributes": {"public": "boolean"}}}
    return write_config(folder, {"one": server}, policy=POLICY, records=records, state="state")


@pytest.mark.slow
def test_github_refuses_as_a_resource_what_it_refuses_as_a_tool(gateway):
    client = gateway({"one": scripted("handshake", profile="github")})

    def ask(uri, method="resources/read"):
        return client.request(method, {"uri": uri})

    for at in ("", "/refs/heads/a%2Fb", "/refs/tags/v1", "/sha/abc", "/refs/pull/1/head"):
        assert "result" in ask(f"repo://a/b{at}/contents/docs/a%20b.md")
        for path in (".env", "%2Eenv", "x%2F.env"):
            assert rule_of(ask(f"repo://a/b{at}/contents/{path}")) == "path.credential"
    assert rule_of(ask("repo://a/b/contents/.env", "resources/subscribe")) == "path.credential"
    assert rule_of(ask("repo://a/%2E%2E/contents/x")) == "path.outside_root"
    for uri in ("repo://a/b/contents/.env?x", "repo://a/b/contents/.env#", " repo://a/b/c/.env"):
        assert rule_of(ask(uri)) == "schema.unknown_uri"
    assert "result" in ask("ui://github-mcp-server/get-me")
    asked = {
        "ref": {"type": "ref/resource", "uri": REPO},
        "argument": {"name": "path", "value": ""},
    }
    good, bad = (
        client.request("completion/complete", {**asked, "context": {"arguments": {"owner": owner}}})
        for owner in ("a", "../a")
    )
    assert "result" in good
    assert rule_of(bad) == "path.outside_root"


@pytest.mark.parametrize(
    ("server", "name", "labels"),
    [
        ({"profile": "github"}, "repo://a/b/contents/x", {"private"}),
        ({"profile": "github"}, "repo://a/b/refs/pull/1/head/contents/x", {"private", "untrusted"}),
        ({"profile": "github"}, "ui://github-mcp-server/get-me", set()),
        ({"profile": "github"}, "create_pull_request_with_copilot", {"outward"}),
        ({"profile": "github"}, "get_repository_tree", {"private"}),
        *(({"profile": it}, "new", ALL_LABELS) for it in ("github", "git", "fetch", "postgres")),
        ({"profile": "github", "tools": {"*": {"labels": ["untrusted"]}}}, "new", ALL_LABELS),
        ({"profile": "github", "tools": {"new": {"labels": []}}}, "new", set()),
        ({"profile": "git"}, "git_commit", set()),
        ({"profile": "filesystem"}, "list_allowed_directories", set()),
        ({"profile": "paths"}, "new", set()),
    ],
)
def test_labels(tmp_path, server, name, labels):
    rules = ServerRules("s", load(write_config(tmp_path, {"s": {"command": ["x"], **server}})))
    method = "resources/read" if ":" in name else "tools/call"
    assert rules.labels(new_request(Caller("1", "u"), "s", method, name, {})) == labels


@pytest.mark.slow
def test_an_unknown_tool_is_held_even_for_a_trusted_repository(gateway):
    schema = '{"properties": {"owner": {}, "repo": {}}}'
    tools = ", ".join(
        f'{{"name": "{it}", "inputSchema": {schema}}}' for it in ("new", "push_files")
    )
    server = scripted("handshake", "--tools", f"[{tools}]", profile="github")
    flow = {"trusted_destinations": ["one:a/b"]}
    client = gateway({"one": server}, flow=flow, approvals={"elicit": False})
    client.request("resources/read", {"uri": "repo://a/b/refs/pull/1/head/contents/x"})
    assert not client.call("push_files", owner="a", repo="b").get("isError")
    assert rule_of(client.call("new", owner="a", repo="b")) == "flow.needs_approval"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["gateway", "middleware"])
async def test_record_rules_cover_reads_lists_and_completions(tmp_path, way):
    from mcp import StdioServerParameters
    from mcp_types import ResourceTemplateReference

    from tests.support.programs import MANTLET

    (tmp_path / "notes.py").write_text(SERVER)
    config = configure(tmp_path, {"command": [sys.executable, "notes.py"], "resources": RESOURCES})
    if way == "gateway":
        program, *words = map(str, [*MANTLET, "run", "-c", config])
        server = StdioServerParameters(command=program, args=words)
    else:
        exec(SERVER, scope := {"__name__": "notes"})
        protect(server := scope["server"], config)
    async with Client(server) as client:
        for uri in ("note://open", "note://index", "note://%6Fpen"):
            assert (await client.read_resource(uri)).contents[0].text == "text"
        for uri in ("note://closed", "note://%63losed", "NOTE://closed", "note://open/../closed"):
            with pytest.raises(MCPError, match="Mantlet refused"):
                await client.read_resource(uri)
        assert [it.name for it in (await client.list_resources()).resources] == ["open", "index"]
        ref = ResourceTemplateReference(uri="note://{id}")
        completion = (await client.complete(ref, {"name": "id", "value": ""})).completion
        assert (completion.values, completion.total) == (["open"], None)


@pytest.mark.slow
def test_subscriptions_and_resources_that_nothing_covers(tmp_path):
    config = configure(tmp_path, scripted("handshake", resources=RESOURCES))
    with StdioClient(["-c", config]) as client:
        client.open()
        assert "result" in client.request("resources/subscribe", {"uri": "note://open"})
        refused = client.request("resources/subscribe", {"uri": "note://closed"})
        assert rule_of(refused) == "policy.record"
        for uri in ("note://closed", "note://open"):
            client.call("touch", uri=uri)
        assert client.expect("notifications/resources/updated")["params"]["uri"] == "note://open"
        client.request("resources/read", {"uri": "note://open"})
        assert "no record rule covers" not in client.stderr
        client.listed("resources/list", "resources")
        eventually(lambda: "scripted: resources that no record rule covers" in client.stderr)


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("d://{a}-{b}.json", "d://1-2.json", [("a", "1"), ("b", "2")]),
        ("d://{a}-{b}", "d://1-2-3", None),
        ("d://{+a}/x", "d://1/2%2F3/x", [("a", "1/2/3")]),
        ("d://x{?a,b}", "d://x?b=1&b=2", [("b", "1"), ("b", "2")]),
        ("d://x?key={a}", "d://x?key=1", [("a", "1")]),
        ("d://x{?a}", "d://x?%61=1", None),
    ],
)
def test_a_uri_has_one_reading_or_none(template, uri, values):
    assert resources.parsed(template).values_in(uri) == values


@pytest.mark.parametrize(
    ("template", "guard", "words"),
    [
        ("{id}", GUARD, "starts with its scheme"),
        ("d://{id}{x}", GUARD, "told apart"),
        ("d://{#id}", GUARD, "are understood"),
        ("d://{ids}", GUARD, 'Did you mean "ids"'),
        ("d://{id}", {**GUARD, "type": "Nope"}, "unknown kind of record"),
    ],
)
def test_mistakes(tmp_path, template, guard, words):
    with pytest.raises(SetupError, match=words):
        load(
            configure(
                tmp_path, {"command": ["x"], "resources": {template: {"args": {"id": guard}}}}
            )
        )
