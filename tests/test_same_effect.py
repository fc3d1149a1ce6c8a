"""An allowed call does what it does without Mantlet, for every tool of the real servers."""

import contextlib
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
from unittest import mock

import psycopg
import pytest

from mantlet.gateway.builtin.fetch.server import fetch_server
from mantlet.gateway.builtin.files import files_server
from mantlet.gateway.builtin.sql.server import SqlServer
from mantlet.guards import PathJail, SqlGuard, UrlGuard
from mantlet.model import Caller
from tests.support import clients
from tests.support.calls import new_admission
from tests.support.clients import StdioClient, rule_of
from tests.support.configs import write_config
from tests.support.programs import node_env, require

pytestmark = pytest.mark.slow

NO_ROOTS = {"capabilities": {}}
GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{
        f"GIT_{who}_{what}": value
        for who in ("AUTHOR", "COMMITTER")
        for what, value in [("NAME", "A"), ("EMAIL", "a"), ("DATE", "2020-01-01T00:00:00 +0000")]
    },
}


@contextlib.contextmanager
def both(tmp_path, command, *, env, cwd=None, **settings):
    """A client of the server itself, and one of Mantlet in front of it."""
    command = [str(word) for word in command]
    server = {"command": command, "env": GIT, **settings}
    config = write_config(tmp_path, {"one": server}, limits={"identical_calls": 1000})
    # The client runs `MANTLET run ...`, and this stand-in drops the `run`.
    with mock.patch.object(clients, "MANTLET", ["sh", "-c", 'exec "$@"']):
        direct = StdioClient(command, env=env | GIT, cwd=cwd, **NO_ROOTS)
    with direct, StdioClient(["-c", config], env=env, **NO_ROOTS) as guarded:
        direct.open()
        guarded.open()
        yield direct, guarded


def fill(root):
    shutil.rmtree(root, ignore_errors=True)
    (root / "sub" / "deep").mkdir(parents=True)
    for name in ("a.txt", "b.py", "-n", "[x].txt", "s\u202f1.txt", "sub/a.txt", "sub/deep/c.py"):
        (root / name).write_text(f"in {name}\n")
    for name, target in {"latest": "a.txt", "far": "sub/deep", "dangling": "none"}.items():
        (root / name).symlink_to(target)


def contents(root):
    return {
        str(it): os.readlink(it) if it.is_symlink() else it.is_dir() or it.read_text()
        for it in root.rglob("*")
    }


def offered(client):
    return {tool["name"] for tool in client.listed()}


def test_the_filesystem_server(tmp_path):
    root = tmp_path / "root"
    fill(root)
    edits = [{"oldText": "in", "newText": "now in"}]
    files = ["a.txt", "latest", "./sub//a.txt", "sub/../a.txt", "far/../a.txt", "far/c.py", "none"]
    folders = [".", "sub/", "far", "far/.."]
    calls = [
        *(
            (tool, {"path": path, **more})
            for tool, paths, more in [
                ("read_file", files, {}),
                ("read_text_file", files, {}),
                ("read_media_file", files, {}),
                ("get_file_info", files, {}),
                ("write_file", [*files, "dangling", "s 1.txt", "a.txt/"], {"content": "new"}),
                ("edit_file", files, {"edits": edits}),
                ("create_directory", [*folders, "new/er", "far/new"], {}),
                ("list_directory", folders, {}),
                ("list_directory_with_sizes", folders, {}),
                ("directory_tree", folders, {}),
                ("search_files", folders, {"pattern": "**/*.py"}),
            ]
            for path in paths
        ),
        ("read_multiple_files", {"paths": files}),
        ("list_allowed_directories", {}),
        *(("move_file", {"source": it, "destination": "to"}) for it in [*files, "far", "dangling"]),
        *(("move_file", {"source": "b.py", "destination": it}) for it in ["far/b", "dangling"]),
    ]

    def outcome(client, tool, arguments):
        fill(root)
        result = json.dumps(client.call(tool, **arguments))
        return re.sub(r"(created|modified|accessed): [^\\]*", "", result), contents(root)

    def absolute(key, value):
        if key == "paths":
            return [absolute("path", it) for it in value]
        return f"{root}/{value}" if key in ("path", "source", "destination") else value

    with both(tmp_path, [require("mcp-server-filesystem"), root], env=node_env()) as pair:
        assert {tool for tool, _ in calls} == offered(pair[0])
        for tool, relative in calls:
            arguments = {key: absolute(key, it) for key, it in relative.items()}
            direct, guarded = (outcome(client, tool, arguments) for client in pair)
            assert guarded == direct, (tool, arguments)
            # A relative path is sent with the root before it, which an answer may repeat.
            direct, guarded = (outcome(client, tool, relative) for client in pair)
            assert guarded[1] == direct[1], (tool, relative)
            said = [
                it[0].replace(f"{root}/", "").replace(str(root), ".") for it in (direct, guarded)
            ]
            assert said[0] == said[1], (tool, relative)


@pytest.mark.parametrize("environment", ["servers", "servers-2025"])
def test_the_git_server(tmp_path, environment):
    root, saved = tmp_path / "root", tmp_path / "saved"

    def git(*words):
        command = [require("git"), "-C", root, *words]
        return subprocess.run(command, env=os.environ | GIT, capture_output=True).stdout

    fill(root)
    (root / ".gitignore").write_text(".env\n")
    (root / ".env").write_text("canary")
    (root / ".mcp.json").write_text("{}")
    git("init", "-q", "-b", "main", "--template=")
    git("add", ".gitignore", "b.py")
    git("commit", "-m", "first")
    git("branch", "other")
    git("add", "sub/a.txt")
    (root / "b.py").write_text("changed\n")
    shutil.copytree(root / ".git", saved)
    added = [".", "latest", "far", "dangling", "a.txt", "sub", "sub/", "-n", "far/c.py", "[x].txt"]
    added += ["*.py", "sub/*/*.py", "sub/../a.txt", ":/", ":(top)a.txt", ":(icase)A.TXT"]
    added += [f"{root}/latest", ".mcp.json", "s 1.txt"]
    calls = [
        *(("git_add", {"files": [it]}) for it in added),
        ("git_add", {"files": ["sub", ":!sub/deep"]}),
        ("git_status", {}),
        ("git_status", {"repo_path": "."}),
        ("git_diff_unstaged", {}),
        ("git_diff_staged", {}),
        ("git_diff", {"target": "other"}),
        ("git_commit", {"message": "second"}),
        ("git_reset", {}),
        ("git_log", {}),
        ("git_create_branch", {"branch_name": "fix/a"}),
        ("git_checkout", {"branch_name": "other"}),
        ("git_show", {"revision": "HEAD"}),
        ("git_branch", {"branch_type": "local"}),
    ]

    def outcome(client, tool, arguments):
        shutil.rmtree(root / ".git")
        shutil.copytree(saved, root / ".git")
        result = client.call(tool, **{"repo_path": str(root), **arguments})
        said = re.sub(r"object at 0x\w+", "", json.dumps(result))
        return json.loads(said), git("ls-files", "--stage"), git("show-ref", "--head")

    command = [require("mcp-server-git", environment=environment), "--repository", root]
    with both(tmp_path, command, env={}, cwd=root) as pair:
        assert {tool for tool, _ in calls} == offered(pair[0])
        for tool, arguments in calls:
            direct, guarded = (outcome(client, tool, arguments) for client in pair)
            assert guarded == direct, (tool, arguments)
        assert b".env" not in outcome(pair[1], "git_add", {"files": ["."]})[1]
        assert b"120000" in outcome(pair[1], "git_add", {"files": ["latest"]})[1]
        for hidden in (".en?", ":/.env", ":(icase).ENV"):
            assert rule_of(outcome(pair[1], "git_add", {"files": [hidden]})[0]) == "path.credential"


def test_the_git_server_in_a_subfolder_and_a_star_beside_an_ignored_credential(tmp_path):
    root = tmp_path / "root"
    fill(root)
    (root / ".gitignore").write_text("*.env\n")
    (root / "prod.env").write_text("canary")
    git = [require("git"), "-C", root]
    subprocess.run([*git, "init", "-q", "--template="], env=os.environ | GIT, check=True)
    command = [require("mcp-server-git", environment="servers"), "--repository", root / "sub"]
    with both(tmp_path, command, env={}) as (_, guarded):
        assert not guarded.call("git_add", repo_path=str(root), files=["*"]).get("isError")
    staged = subprocess.run([*git, "ls-files"], capture_output=True, text=True).stdout.split()
    assert "b.py" in staged
    assert "prod.env" not in staged


@pytest.fixture
def site():
    """Answers with the target that it was asked for."""

    class Echo(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"asked for {self.path}".encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


TARGETS = ["", "/a/../b", "/a/%2e%2e/b", "/?q='x'&r=[1]", "/a%2Fb//c?#top", "/a b/\u00e4?q=\u00e4"]


def test_the_fetch_server(tmp_path, site):
    program = require("mcp-server-fetch", environment="servers")
    command = [program, "--ignore-robots-txt", "--allow-private-ips"]
    tools = {"fetch": {"args": {"url": {"guard": "url", "allow_hosts": [site]}}}}
    with both(tmp_path, command, env={}, tools=tools) as pair:
        assert offered(pair[0]) == {"fetch"}
        for method in ("tools/call", "prompts/get"):
            for target in TARGETS:
                params = {"name": "fetch", "arguments": {"url": f"http://{site}{target}"}}
                direct, guarded = (it.request(method, params)["result"] for it in pair)
                assert guarded == direct
                assert "asked for /" in json.dumps(direct)


QUERIES = ["SELECT * FROM orders", "select  'a;b' AS \"It\" -- note\n;", "TABLE orders"]


@pytest.fixture
def database(postgres):
    url = postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE orders AS SELECT 'first order' AS title")
    return url


def test_the_postgres_server(tmp_path, database):
    with both(tmp_path, [require("mcp-server-postgres"), database], env=node_env()) as pair:
        assert offered(pair[0]) == {"query"}
        for sql in QUERIES:
            direct, guarded = (client.call("query", sql=sql) for client in pair)
            assert guarded == direct
            assert not direct.get("isError")


async def test_the_built_in_servers(tmp_path, gateway, site, database):
    root = tmp_path / "root"
    fill(root)
    paths = ["a.txt", "latest", "far/../a.txt", "s 1.txt", "none", f"{root}/far/c.py"]
    bounds = {"max_rows": 10, "max_bytes": 1000, "timeout_seconds": 30}
    cases = [
        (
            {"builtin": "files", "roots": ["root"]},
            files_server(PathJail(root)),
            [
                *(("read_project_file", {"path": it}) for it in paths),
                *(("list_directory", {"path": it}) for it in [*paths, "far", "far/..", "."]),
            ],
        ),
        (
            {"builtin": "fetch", "egress": [site]},
            fetch_server(UrlGuard(allow_hosts=[site]), authorize=lambda *_: None),
            [("fetch", {"url": f"http://{site}{it}"}) for it in TARGETS],
        ),
        (
            {"builtin": "sql", "database": database},
            SqlServer(
                database, SqlGuard("postgres"), writes=False, may_read=lambda *_: True, **bounds
            ),
            [
                *(("query", {"sql": it}) for it in QUERIES),
                ("list_tables", {}),
                ("describe_table", {"table": "orders"}),
            ],
        ),
    ]
    for settings, server, calls in cases:
        # Each is another caller, or the fetch would be held for what has been read before it.
        client = gateway({"one": settings}, client={"name": settings["builtin"], **NO_ROOTS})
        assert {tool for tool, _ in calls} == offered(client)
        for tool, arguments in calls:
            call = new_admission(
                Caller("c", "c"), "one", "tools/call", tool, {"arguments": arguments}
            )
            direct = await server._tools[tool].handler(call)
            assert client.call(tool, **arguments)["content"] == direct["content"], arguments
        await server.close()
