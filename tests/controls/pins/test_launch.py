import pytest

from mantlet.config import for_command, for_url
from mantlet.controls.pins import scope_of
from mantlet.controls.pins.launch import launches, rendered


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--api-key", "hush"], ["--api-key", "***"]),
        (["--password=hush"], ["--password=***"]),
        (["-e", "GITHUB_TOKEN=hush"], ["-e", "GITHUB_TOKEN=***"]),
        (["Authorization: Bearer hush"], ["Authorization: ***"]),
        (["postgresql://me:hush@db/app"], ["postgresql://***@db/app"]),
        (["https://example.com/mcp?k=hush"], ["https://example.com/mcp?k=***"]),
        (["https://example.com/" + "a1" * 16 + "/mcp"], ["https://example.com/***/mcp"]),
        (["${KEY:-hush}"], ["${KEY:-***}"]),
    ],
)
def test_secrets_are_hidden(words, shown):
    assert rendered(words) == shown


def test_ordinary_words_are_shown():
    words = ["npx", "-y", "@modelcontextprotocol/server-git@1.2.3", "--token", "${TOKEN}"]
    assert rendered(words) == words


def test_each_projects_script_has_its_own_scope(tmp_path, monkeypatch):
    scopes = set()
    for project in (tmp_path / "a", tmp_path / "b"):
        project.mkdir()
        (project / "server.py").touch()
        monkeypatch.chdir(project)
        for token in ("old", "new"):
            scopes.add(scope_of(for_command(["python", "server.py", "--token", token])))
    assert len(scopes) == 2


def test_a_url_is_its_own_scope_whatever_its_password_and_query():
    remote = for_url("https://me:hush@a.test/hush?key=hush", name="api")
    assert remote.settings.servers["api"].command == ()
    assert launches(remote, str) == {"api": {"url": scope_of(for_url("https://a.test/hush"))}}
    hidden = [scope_of(for_url(f"https://{it * 20}1.test/mcp")) for it in "ab"]
    assert hidden[0] != hidden[1]
