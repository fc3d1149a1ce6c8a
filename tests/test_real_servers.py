"""The official client and the reference servers, with Mantlet between them."""

import json
import unicodedata

import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.configs import audit_records
from tests.support.programs import MANTLET, node_env, require

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("mode", ["legacy", "auto"])]

NAMES = ["ナレッジ/a.txt", unicodedata.normalize("NFD", "é.txt"), "1\u202fPM.txt", "..notes"]


def through_mantlet(*arguments, **options):
    words = [*MANTLET[1:], "run", *map(str, arguments)]
    return Client(StdioServerParameters(command=MANTLET[0], args=words, env=node_env()), **options)


async def accept(context, params):
    return types.ElicitResult(action="accept", content={"name": "given-name"})


async def test_the_filesystem_server(tmp_path, mode):
    real, outside, root = tmp_path / "real", tmp_path / "outside", tmp_path / "root"
    for name in [*NAMES, "../outside/canary"]:
        (real / name).parent.mkdir(parents=True, exist_ok=True)
        (real / name).write_text(name)
    (real / "out").symlink_to(outside)
    root.symlink_to(real)
    # The server itself would serve the canary, and `tee` shows what it is sent.
    server = ["sh", "-c", 'tee -a "$0" | "$@"', tmp_path / "sent", require("mcp-server-filesystem")]

    async with through_mantlet("--root", root, "--", *server, tmp_path, mode=mode) as client:
        for name in NAMES:
            for path in (unicodedata.normalize("NFC", name), root / name, real / name):
                read = await client.call_tool("read_text_file", {"path": str(path)})
                assert read.content[0].text == name
        await client.call_tool("write_file", {"path": "new.txt", "content": "written"})
        refused = [
            await client.call_tool("read_text_file", {"path": "../outside/canary"}),
            await client.call_tool("read_text_file", {"path": "out/canary"}),
            await client.call_tool("read_multiple_files", {"paths": ["..notes", "out/canary"]}),
            await client.call_tool("move_file", {"source": "..notes", "destination": "out/canary"}),
        ]

    assert (real / "new.txt").read_text() == "written"
    assert "canary" not in (tmp_path / "sent").read_text()
    denials = {r["id"]: r["rule"] for r in audit_records() if r.get("outcome") == "deny"}
    assert denials == {r.meta["mantlet/decision"]["id"]: "path.outside_root" for r in refused}


async def test_the_everything_server(mode):
    command = ["--", require("mcp-server-everything"), "stdio"]
    async with through_mantlet(*command, mode=mode, elicitation_callback=accept) as client:
        progress = []

        async def note(done, total, message):
            progress.append(done)

        slow = {"duration": 0.1, "steps": 2}
        await client.call_tool("trigger-long-running-operation", slow, progress_callback=note)
        asked = await client.call_tool("trigger-elicitation-request")
        listed = await client.list_resources()
        read = await client.read_resource(listed.resources[0].uri)
        prompt = await client.get_prompt("simple-prompt")

    assert progress[0] == 1
    assert "given-name" in json.dumps(asked.model_dump())
    assert read.contents[0].text
    assert prompt.messages
