import pytest

from mantlet.config import profiles
from mantlet.config.settings import ServerSettings, ToolSettings
from mantlet.guards.path.settings import PathArgument
from tests.support.programs import node_env, require

PACKAGE = "@modelcontextprotocol/server-filesystem"
READ, WRITE = PathArgument(access="read"), PathArgument(access="write")


@pytest.mark.parametrize(
    "command",
    [
        f"npx {PACKAGE}",
        f"/usr/bin/npx -y --registry cache {PACKAGE}@latest",
        f"npx --yes --cache cache -- {PACKAGE}@^2026.1",
        f"npx -p {PACKAGE} mcp-server-filesystem",
        f"npm exec -y {PACKAGE} --",
        f"pnpm --silent dlx {PACKAGE}",
        f"bunx --bun {PACKAGE}",
        f"cmd /c npx -y {PACKAGE}",
        rf"C:\Windows\CMD.EXE /d /C C:\node\npx.cmd {PACKAGE}",
        f"node --no-warnings /opt/node_modules/{PACKAGE}/dist/index.js",
        f"node node_modules/.pnpm/x@1/node_modules/{PACKAGE}/dist/index.js",
        r"node.exe C:\x\node_modules\@modelcontextprotocol\server-filesystem\dist\index.js",
        "node_modules/.bin/mcp-server-filesystem",
        "uvx --python 3.12 mcp-server-filesystem==1.0",
    ],
)
def test_recognised_with_its_folders_as_roots(command, tmp_path):
    for name in ("a", "b", "cache"):
        (tmp_path / name).mkdir()
    words = (*command.split(), "a", "missing", "", str(tmp_path / "b"))
    server = profiles.apply(ServerSettings(command=words, cwd=str(tmp_path)))
    assert server.profile == "filesystem"
    assert server.roots == (f"{tmp_path}/a", f"{tmp_path}/b")
    assert profiles.apply(server, "another-name") == server


@pytest.mark.parametrize(
    "command",
    [f"npx {PACKAGE}-plus", f"npx other {PACKAGE}", "npx @x/server-filesystem", "npx", "cmd /c"],
)
def test_others_are_left_alone(command):
    server = ServerSettings(command=tuple(command.split()))
    assert profiles.apply(server, "other") == server


def test_a_server_info_name_adds_guards_but_no_roots(tmp_path):
    server = ServerSettings(command=("wrapper", str(tmp_path)))
    applied = profiles.apply(server, "secure-filesystem-server")
    assert (applied.profile, applied.roots) == ("filesystem", ())
    assert profiles.arguments_of(applied, "read_file", ["path"]) == {"path": READ}


def test_none_switches_recognition_off():
    server = ServerSettings(command=("npx", PACKAGE), profile="none")
    assert profiles.apply(server, "secure-filesystem-server") == server


def test_the_user_wins_per_argument(tmp_path):
    own = PathArgument(lift=("path.credential",))
    tools = {"move_file": ToolSettings(args={"source": own})}
    server = profiles.apply(
        ServerSettings(command=("npx", PACKAGE, "/"), roots=(str(tmp_path),), tools=tools)
    )
    assert server.roots == (str(tmp_path),)
    assert server.tools["move_file"].args == {"source": own, "destination": WRITE}
    assert profiles.apply(server) == server


def test_an_empty_list_of_wildcard_labels_settles_a_tool_that_the_profile_does_not_know():
    for labels, is_unknown in ((None, True), (("private",), True), ((), False)):
        tools = {"*": ToolSettings(labels=labels)}
        server = profiles.apply(ServerSettings(profile="filesystem", tools=tools))
        assert profiles.is_unknown(server, "file_hash") == is_unknown


def test_the_wildcard_covers_what_a_schema_has_and_no_named_entry_does():
    tools = {"*": ToolSettings(args={"path": READ, "options.file": READ})}
    server = profiles.apply(ServerSettings(profile="filesystem", tools=tools))
    assert profiles.arguments_of(server, "new", ["source", "text"]) == {"source": WRITE}
    assert profiles.arguments_of(server, "new", ["options"]) == {"options.file": READ}
    assert profiles.arguments_of(server, "new", ["path"]) == {"path": READ}
    assert profiles.arguments_of(server, "write_file", ["path"]) == {"path": WRITE}
    assert profiles.arguments_of(server, "write_file", []) == {"path": WRITE}
    assert profiles.arguments_of(server, "list_allowed_directories", []) == {}


@pytest.mark.slow
async def test_the_profile_matches_the_real_server(tmp_path):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    program = require("mcp-server-filesystem")
    launch = StdioServerParameters(command=program, args=[str(tmp_path)], env=node_env())
    async with stdio_client(launch) as streams, ClientSession(*streams) as session:
        name = (await session.initialize()).server_info.name
        tools = (await session.list_tools()).tools

    server = profiles.apply(ServerSettings(command=("wrapper",)), name)
    not_paths = {"head", "tail", "content", "edits", "dryRun", "sortBy"}
    not_paths |= {"pattern", "excludePatterns"}
    expected = {
        tool.name: dict.fromkeys(paths, READ if tool.annotations.read_only_hint else WRITE)
        for tool in tools
        if (paths := tool.input_schema.get("properties", {}).keys() - not_paths)
    }
    for tool in ("list_directory", "list_directory_with_sizes", "get_file_info"):
        assert expected[tool] == {"path": PathArgument(access="read")}
        expected[tool] = {"path": PathArgument(access="list")}
    assert {tool: entry.args for tool, entry in server.tools.items() if tool != "*"} == expected
