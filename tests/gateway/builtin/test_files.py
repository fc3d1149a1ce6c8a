import os
import threading

import jsonschema_rs
import pytest

from mantlet import Refused
from mantlet.gateway.builtin.files import MAX_ENTRIES, files_server
from mantlet.guards import PathJail
from mantlet.model import Caller
from tests.support.calls import new_admission


@pytest.fixture
def server(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in ("docs/a.md", ".env", "mantlet.toml"):
        (tmp_path / name).write_text("text")
    return files_server(PathJail(tmp_path, protected=[tmp_path / "mantlet.toml"]))


async def run(server, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    call = new_admission(Caller("me", "me"), "files", "tools/call", tool, params)
    result = await server.handle("tools/call", params, call)
    return result | {"text": result["content"][0]["text"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_text_is_read(server, tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("ナレッジ\r\n".encode(encoding))
    result = await run(server, "read_project_file", path="a.txt")
    assert (result["text"], result["isError"]) == ("ナレッジ\r\n", False)


@pytest.mark.parametrize(
    ("tool", "path", "words"),
    [
        ("read_project_file", "missing", "no such file"),
        ("read_project_file", "a.png", "(4 bytes) is binary"),
        ("read_project_file", "a.bin", "(3 bytes) is binary"),
        ("list_directory", "missing", "no such file"),
        ("list_directory", "docs/a.md", "not a folder"),
    ],
)
async def test_ordinary_failures_are_results(server, tmp_path, tool, path, words):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    (tmp_path / "a.bin").write_bytes(b"a\0b")
    result = await run(server, tool, path=path)
    assert result["isError"]
    assert words in result["text"]


@pytest.mark.parametrize("tool", ["read_project_file", "list_directory"])
@pytest.mark.parametrize(
    ("path", "rule"),
    [
        ("..", "path.outside_root"),
        (".env", "path.credential"),
        ("mantlet.toml", "path.protected"),
        (["docs"], "path.invalid"),
        (None, "path.invalid"),
    ],
)
async def test_the_server_enforces_its_own_jail(server, tool, path, rule):
    with pytest.raises(Refused) as caught:
        await run(server, tool, path=path)
    assert caught.value.rule == rule


async def test_a_listing_hides_secrets_and_matches_its_schema(server, tmp_path):
    (tmp_path / "two\nlines").touch()
    listed = await server.handle("tools/list", {}, None)
    assert listed["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "mantlet-files"
    tool = {tool["name"]: tool for tool in listed["tools"]}["list_directory"]
    assert tool["inputSchema"]["properties"]["path"]["default"] == "."
    result = await run(server, "list_directory")
    assert result["text"] == 'docs/\n"two\\nlines"'
    assert [entry["type"] for entry in result["structuredContent"]["entries"]] == [
        "directory",
        "file",
    ]
    jsonschema_rs.validate(tool["outputSchema"], result["structuredContent"])


async def test_a_listing_is_bounded(server, tmp_path):
    for number in range(MAX_ENTRIES):
        (tmp_path / "docs" / str(number)).touch()
    result = await run(server, "list_directory", path="docs")
    assert len(result["structuredContent"]["entries"]) == MAX_ENTRIES
    assert result["structuredContent"]["truncated"]
    assert f"only {MAX_ENTRIES} entries" in result["text"]


async def test_the_disk_is_read_off_the_event_loop(tmp_path):
    threads = []

    class Watched(PathJail):
        def open(self, path):
            threads.append(threading.current_thread())
            return super().open(path)

    await run(files_server(Watched(tmp_path)), "read_project_file", path="a")
    [thread] = threads
    assert thread is not threading.current_thread()


@pytest.mark.parametrize("user", [0, 1000])
def test_running_as_root_is_warned_about(tmp_path, caplog, monkeypatch, user):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    files_server(PathJail(tmp_path))
    assert ("running as root" in caplog.text) == (user == 0)
