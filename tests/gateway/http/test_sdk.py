"""Official SDK clients reach official SDK servers over HTTP, in every pairing of revisions."""

import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.support.clients import HANDSHAKE, REVISIONS, STATELESS, text_of
from tests.support.configs import write_config
from tests.support.processes import listening, serving
from tests.support.programs import MANTLET, ROOT, node_env, require

pytestmark = pytest.mark.slow

# The server has no option for its address, and would listen on every interface.
ONLY_LOOPBACK = """
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", rest.find((it) => it instanceof Function));
};
"""


@pytest.fixture(scope="module")
def upstream():
    with listening(
        [sys.executable, ROOT / "tests/servers/conformance.py", "--port", "{port}"]
    ) as it:
        yield it.url


@pytest.fixture(scope="module", params=[HANDSHAKE, STATELESS])
def guarded(request, upstream, tmp_path_factory):
    servers = {"one": {"url": upstream, "protocol": request.param}}
    config = write_config(tmp_path_factory.mktemp("sdk"), servers)
    with serving(config) as url:
        yield config, url


@pytest.mark.parametrize("command", ["run", "serve"])
@pytest.mark.parametrize(("mode", "revision"), [("legacy", HANDSHAKE), ("auto", STATELESS)])
async def test_a_pairing(guarded, command, mode, revision, state_folder):
    config, target = guarded
    if command == "run":
        program, *words = *MANTLET, "run", "-c", str(config)
        env = {"MANTLET_STATE": str(state_folder)}
        target = StdioServerParameters(command=program, args=words, env=env)
    asked, steps = [], []

    async def answer(context, params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={"username": "sales-user", "email": "e"})

    async def progress(done, total, message):
        steps.append(done)

    async with Client(target, mode=mode, elicitation_callback=answer) as client:
        assert client.protocol_version == revision
        assert "test_elicitation" in {tool.name for tool in (await client.list_tools()).tools}
        result = await client.call_tool("test_elicitation", {"message": "Who?"})
        assert (asked, "sales-user" in result.content[0].text) == (["Who?"], True)
        await client.call_tool("test_tool_with_progress", progress_callback=progress)
        assert steps == [0, 50, 100]
        result = await client.call_tool("test_header_argument", {"region": " é"})
        assert (result.is_error, " é" in result.content[0].text) == (False, True)
        assert (await client.read_resource("test://static-text")).contents[0].text
        assert (await client.get_prompt("test_simple_prompt")).messages


@pytest.fixture(scope="module")
def typescript(tmp_path_factory):
    preload = tmp_path_factory.mktemp("node") / "loopback.cjs"
    preload.write_text(ONLY_LOOPBACK)
    node = [require("node"), "--require", preload, require("mcp-server-everything")]
    with listening(["env", "PORT={port}", *node, "streamableHttp"], env=node_env()) as server:
        yield server.url


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_typescript_server(gateway, typescript, revision):
    # Without roots, which this server would ask for by a timer, perhaps ahead of its question.
    only_forms = {"capabilities": {"elicitation": {}}}
    client = gateway({"one": {"url": typescript}}, revision, client=only_forms)
    assert text_of(client.call("echo", message="hello")) == "Echo: hello"
    question, result = client.call_answering("trigger-elicitation-request", {"action": "decline"})
    assert (question["method"], "declined" in text_of(result)) == ("elicitation/create", True)
