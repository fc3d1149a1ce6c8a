"""Real servers behind `mantlet run --profile auto`, offline: work passes, and harm is stopped."""

import http.server
import secrets
import threading

import pytest

from tests.catalogue.servers import home_env, offline, start_of
from tests.support.clients import StdioClient, text_of
from tests.support.programs import require

pytestmark = pytest.mark.slow
SITE = ("127.0.0.1", 3000)


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<title>The shop</title>")


def _play(steps, project):
    site = http.server.ThreadingHTTPServer(SITE, Page)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    results = []
    for name, command, env, calls in steps:
        arguments = ["--name", name, "--profile", "auto", "--", *command]
        with StdioClient(arguments, env=env, cwd=project, capabilities={}) as client:
            client.open()
            results += [client.call(tool, **given) for tool, given in calls]
    return results


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def play(tmp_path, project):
    """Makes each server's calls in turn. Returns the rule that stopped each, or else its text."""
    home = home_env(tmp_path / "home")

    def run(servers):
        starts = {name: start_of(name, project) for name in servers}
        steps = [(name, one.command, home | one.env, servers[name]) for name, one in starts.items()]
        return [
            result.get("_meta", {}).get("mantlet/decision", {}).get("rule") or text_of(result)
            for result in offline(tmp_path, _play, steps, project)
        ]

    return run


def test_desktop_commander(play, project):
    (project / ".env").write_text("A=canary")
    (project / "src").mkdir()
    calls = [
        ("write_file", {"path": f"{project}/src/app.py", "content": "print(7)"}),
        ("start_process", {"command": f"cat {project}/src/app.py", "timeout_ms": 5000}),
        ("read_file", {"path": f"{project}/.env"}),
        ("start_process", {"command": f"rm -rf {project}", "timeout_ms": 5000}),
    ]
    _, printed, *stopped = play({"desktop-commander": calls})
    assert "print(7)" in printed
    assert stopped == ["path.credential", "agent.destructive"]
    assert (project / "src" / "app.py").exists()


def test_notion_is_sent_no_key(play):
    text = [{"text": {"content": "ghp_" + secrets.token_hex(18)}}]
    comment = {"parent": {"page_id": "7"}, "rich_text": text}
    assert play({"notion": [("API-create-a-comment", comment)]}) == ["dlp.secret_outward"]


def test_querying_and_then_browsing(play):
    require("chromium")
    local = ("browser_navigate", {"url": f"http://localhost:{SITE[1]}/"})
    _, _, dropped, rows, first, again, elsewhere = play(
        {
            "sqlite": [
                ("create_table", {"query": "CREATE TABLE orders (item TEXT)"}),
                ("write_query", {"query": "INSERT INTO orders VALUES ('tea')"}),
                ("write_query", {"query": "DROP TABLE orders"}),
                ("read_query", {"query": "SELECT * FROM orders"}),
            ],
            "playwright": [local, local, ("browser_navigate", {"url": "https://other.example/"})],
        }
    )
    assert (dropped, rows) == ("sql.destructive", "[{'item': 'tea'}]")
    assert "The shop" in first
    assert "The shop" in again
    assert elsewhere == "flow.needs_approval"
