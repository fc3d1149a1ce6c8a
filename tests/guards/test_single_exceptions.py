"""`allow_paths` and `approved` each let one thing pass, and nothing beside it."""

import pytest

from mantlet.admin.explain.described import described
from mantlet.config import load
from mantlet.engine.dry_run import dry_run
from mantlet.model import Caller, SetupError
from tests.hooks.agent import agent_in, make_home
from tests.support.configs import write_config


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_home(tmp_path, monkeypatch)


async def verdict(project, guard, value, **beside):
    tools = {"use": {"args": {"value": guard}}}
    server = {"command": ["server"], "roots": [project], "cwd": project, "tools": tools}
    config = load(write_config(project, {"one": server}))
    request = described(Caller("me", "me"), "tool", "one/use", {"value": value, **beside})
    decision = await dry_run(config, request)
    return decision.cause.rule if decision.cause else "pass"


@pytest.mark.parametrize("anywhere", [False, True])
async def test_one_path_passes_and_its_neighbours_do_not(project, anywhere):
    allowed = [project / ".env", "~/notes.txt", project / "mantlet.toml", project / "*.env"]
    guard = {"guard": "path", "access": "read", "anywhere": anywhere, "allow_paths": allowed}
    for path, expected in {
        ".env": "pass",
        "../notes.txt": "pass",
        "prod.env": "path.credential",
        "../.bashrc": "path.outside_root",
        "mantlet.toml": "path.protected",
    }.items():
        assert await verdict(project, guard, path) == expected, path


@pytest.mark.parametrize("anywhere", [False, True])
async def test_a_link_in_an_allowed_place_opens_nothing(project, anywhere):
    (project / "key").symlink_to(project / ".env")
    guard = {"guard": "path", "anywhere": anywhere, "allow_paths": [project / "key"]}
    assert await verdict(project, guard, "key") == "path.credential"


async def test_a_relative_path_is_a_mistake(project):
    with pytest.raises(SetupError, match="allow_paths takes full paths"):
        await verdict(project, {"guard": "path", "allow_paths": [".env"]}, ".env")


async def test_a_command_may_read_one_file(project):
    guard = {"guard": "command", "allow_paths": [project / ".env", project / "*.env"]}
    assert await verdict(project, guard, "cat .env") == "pass"
    assert await verdict(project, guard, "cat prod.env") == "path.credential"


async def test_only_the_very_command_is_approved(project):
    guard = {"guard": "command", "approved": ["rm -rf src", "cat .env"]}
    assert await verdict(project, guard, "rm -rf src") == "pass"
    assert await verdict(project, guard, "rm -rf src deploy") == "agent.destructive"
    assert await verdict(project, guard, "rm -rf src", args=["deploy"]) == "agent.destructive"
    assert await verdict(project, guard, "cat .env") == "path.credential"


async def test_only_the_very_statement_is_approved(project):
    guard = {"guard": "statement", "approved": ["DROP TABLE scratch"]}
    assert await verdict(project, guard, "DROP TABLE scratch") == "pass"
    assert await verdict(project, guard, "DROP TABLE orders") == "sql.destructive"


async def test_hooks_ask_about_all_but_the_approved_command(project):
    config = '[hooks]\napproved = ["rm ../notes.txt", "cat .env", "rm .mcp.json"]'
    async with agent_in(project, config=config) as agent:
        assert await agent.run("rm ../notes.txt") == "pass"
        assert await agent.run("rm -f ../notes.txt") == "ask"
        assert await agent.run("rm .mcp.json") == "ask"
        assert await agent.run("cat .env") == "path.credential"
