import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from mantlet.config import for_command, for_folder, load, state_location
from mantlet.config.http import HttpSettings
from mantlet.config.settings import Limits, ServerSettings, Settings, ToolSettings
from mantlet.guards.path.settings import PathArgument
from mantlet.model import SetupError

SERVER = '[servers.a]\ncommand = ["x"]\n'
REMOTE = '[servers.a]\nurl = "https://example.com/mcp"\n'
GUARD = SERVER + 'roots = ["."]\ntools.t.args.p = '


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_STATE", str(tmp_path / "default"))
    monkeypatch.delenv("UNSET", raising=False)

    def write(text):
        file = tmp_path / "m.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(file)

    return write


def failure(function, *args, **options):
    with pytest.raises(SetupError) as caught:
        function(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("", "1: servers", "no server"),
        ('polcy = "p"\n' + SERVER, "1: polcy", 'Did you mean "policy"?'),
        ('[oidc]\nissuer = "x"\n' + SERVER, "1: oidc", "unknown key. Use one of: state,"),
        ('mode = "Report"\n' + SERVER, "1: mode", 'Did you mean "report"?'),
        ("mode = 1\n" + SERVER, "1: mode", "enforce, report"),
        ('policy = "no.cedar"\n' + SERVER, "1: policy", "is not a file"),
        ('state = ""\n' + SERVER, "1: state", "empty"),
        ('state = "m.toml"\n' + SERVER, "1: state", "names a file"),
        ('state = "mysql://h/db"\n' + SERVER, "1: state", "URL"),
        ('state = "host=db dbname=mantlet"\n' + SERVER, "1: state", "URL"),
        ('state = "postgresql:/db"\n' + SERVER, "1: state", "URL"),
        ("[limits]\nmessage_bytes = 0\n" + SERVER, "2: limits.message_bytes", "above 0"),
        ("[limits]\nmessage_bytes = true\n" + SERVER, "2: limits.message_bytes", "whole number"),
        ('http.allowed_hosts = ["http://h"]\n' + SERVER, "1: http.allowed_hosts[0]", "HOST"),
        ('http.allowed_origins = ["http://h/"]\n' + SERVER, "1: http.allowed_origins[0]", "path"),
        ('[[servers]]\ncommand = ["x"]', "1: servers", "single brackets"),
        ("\n[servers.a]\n", "2: servers.a", "Add command, url or builtin"),
        ('[servers.a]\ncommand = "x y"', "2: servers.a.command", "list each word"),
        ("[servers.a]\ncommand = []", "2: servers.a.command", "no program"),
        ('[servers.a]\ncommand = [\n"x",\n8,\n]', "4: servers.a.command[1]", "in quotes"),
        ('[servers.a]\ncommand = ["x\\u0000"]', "2: servers.a.command[0]", "NUL"),
        ('[servers.a]\ncommand = ["${UNSET}"]', "2: servers.a.command[0]", "UNSET is not set"),
        ('[servers.a]\ncommand = ["${env:A}"]', "2: servers.a.command[0]", "malformed"),
        ('[servers.a]\ncommand = ["${A:-${B}}"]', "2: servers.a.command[0]", "malformed"),
        ('[servers.a]\nbuiltin = "file"', "2: servers.a.builtin", 'Did you mean "files"?'),
        ('[servers.a]\nbuiltin = "files"\ncwd = "."', "3: servers.a.cwd", "does not apply"),
        ('[servers.a]\nurl = "ftp://h"', "2: servers.a.url", "http or https"),
        ('[servers.a]\nurl = "http://h:port"', "2: servers.a.url", "http or https"),
        (SERVER + 'url = "http://h"', "3: servers.a.url", "beside command"),
        (SERVER + 'args = ["y"]', "3: servers.a.args", "Put the arguments in command"),
        (SERVER + 'policy = "p"', "3: servers.a.policy", "top of the file"),
        (SERVER + "timeout = 3", "3: servers.a.timeout", '"timeout_seconds"'),
        (SERVER + "timeout_seconds = inf", "3: servers.a.timeout_seconds", "finite"),
        (SERVER + "headers = {}", "3: servers.a.headers", "does not apply"),
        (SERVER + 'env = { "A=B" = "c" }', '3: servers.a.env."A=B"', "variable name"),
        (SERVER + 'cwd = "no"', "3: servers.a.cwd", "not a folder"),
        (SERVER + 'roots = [\n".",\n"no"]', "5: servers.a.roots[1]", "not a folder"),
        (SERVER + 'roots = [""]', "3: servers.a.roots[0]", "empty"),
        (SERVER + 'protocol = "2025-11-26"', "3: servers.a.protocol", '"2025-11-25"'),
        (SERVER + 'profile = "filesytem"', "3: servers.a.profile", '"filesystem"'),
        (SERVER + '"\\u001b[2J" = 1', '3: servers.a."\\u001b[2J"', "unknown key"),
        (SERVER + 'tools.t.args.p.guard = "path"', "3: servers.a.tools.t.args.p", "needs roots"),
        (GUARD + '{ guard = "pth" }', "4: servers.a.tools.t.args.p.guard", '"path"?'),
        (GUARD + '{ gaurd = "path" }', "4: servers.a.tools.t.args.p.gaurd", '"guard"?'),
        (GUARD + "{}", "4: servers.a.tools.t.args.p.guard", "missing"),
        (GUARD + '{ q = { guard = "path" } }', "4: servers.a.tools.t.args.p.q", '"p.q"'),
        (
            GUARD + '{ guard = "path", lift = [\n"path.credential",\n"path.outside_root"] }',
            "6: servers.a.tools.t.args.p.lift[1]",
            "path.outside_root",
        ),
        (REMOTE + 'env.A = "b"', "3: servers.a.env", "does not apply"),
        (REMOTE + 'headers."A B" = "c"', '3: servers.a.headers."A B"', "header name"),
        (REMOTE + 'headers.A = "b\\nc"', "3: servers.a.headers.A", "line break"),
        (REMOTE + 'headers = { A = "b", a = "c" }', "3: servers.a.headers.a", "twice"),
        (REMOTE + 'headers.Mcp-Name = "b"', "3: servers.a.headers.Mcp-Name", "itself"),
        (SERVER + 'cwd = "C:\\Users"', "3: not valid TOML", "single quotes"),
        (SERVER + "mode = report", "3: not valid TOML", "in quotes"),
        (SERVER + "mode = “report”", "3: not valid TOML", "curly"),
        ("```toml\n" + SERVER, "1: not valid TOML", "Markdown"),
        (SERVER + SERVER, "3: not valid TOML", "once"),
        ('{"mcpServers": {}}', "1: not valid TOML", "key = value"),
        pytest.param("a = " + "[" * 5000, "1: nested too deeply", "Flatten", id="deep"),
        (b"\n# caf\xe9\n", "2: not valid UTF-8", "Save the file as UTF-8"),
    ],
)
def test_a_mistake_names_its_file_line_key_and_remedy(write, text, place, words):
    file = write(text)
    message = failure(lambda path: load(path, needs_roots=True), file)
    assert message.startswith(f"{file}:{place}")
    assert words in message


@pytest.mark.parametrize("name", ["a__b", "a_", "a.b", "é", "", "a" * 33])
def test_illegal_server_names(write, name):
    assert "not a legal" in failure(load, write(f'[servers."{name}"]\ncommand = ["x"]'))
    assert "not a legal" in failure(for_command, ["x"], name=name, roots=[])


@pytest.mark.parametrize("name", ["a", "my_db-2", "_a", "a" * 32])
def test_legal_server_names(write, name):
    assert list(load(write(f'[servers.{name}]\ncommand = ["x"]')).settings.servers) == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_editors_file_reads_like_a_clean_one(write, encoding, newline):
    text = SERVER + 'env.A = """é\nb"""\n'
    clean = load(write(text))
    saved = "\ufeff" + text.replace("\n", newline)
    assert load(write(saved.encode(encoding))) == clean
    assert ":5: servers.a.x" in failure(load, write((saved + "x = 1").encode(encoding)))


def test_an_unreadable_file(tmp_path):
    assert "cannot be read" in failure(load, tmp_path / "none.toml")
    assert "cannot be read" in failure(load, tmp_path)


def test_paths_start_at_the_config(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    (tmp_path / "link").symlink_to("home")
    (tmp_path / "p.cedar").touch()
    file = write("""
        state = "s"
        policy = "p.cedar"
        servers.a = { command = ["bin/x", "rel/arg"], roots = ["link", "~"] }
        servers.b = { command = ["x"], cwd = "home" }
        servers.c.builtin = "files"
    """)
    config = load(file)
    a, b, c = config.settings.servers.values()
    assert a.command == (f"{tmp_path}/bin/x", "rel/arg")
    assert a.roots == (f"{tmp_path}/link", f"{tmp_path}/home")
    assert (a.cwd, b.cwd, b.command) == (str(tmp_path), f"{tmp_path}/home", ("x",))
    assert (c.roots, c.profile) == ((str(tmp_path),), "files")
    assert config.state == f"{tmp_path}/s"
    ours = {str(tmp_path / name) for name in ("s", "default", "m.toml", "p.cedar")}
    assert ours < set(config.protected)


def test_the_protected_config_is_the_file_that_was_read(write, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/link").symlink_to(tmp_path / "real")
    file = write(SERVER)
    assert load(tmp_path / "other/link/../m.toml").file == file


def test_variables(write, monkeypatch):
    monkeypatch.setenv("A", "${B}")
    monkeypatch.setenv("EMPTY", "")
    text = """
        [servers.a]
        command = ["x", "${A}", "$${A}", "$A", "$$", "${EMPTY}", "${EMPTY:-d}", "${UNSET:-}"]
        env.K = "<${A:-d}>"
        [servers.b]
        url = "http://${UNSET:-localhost}/mcp"
        headers.Authorization = "Bearer ${A}"
    """
    a, b = load(write(text)).settings.servers.values()
    assert a.command == ("x", "${B}", "${A}", "$A", "$$", "", "d", "")
    assert a.env == {"K": "<${B}>"}
    assert (b.url, b.headers) == ("http://localhost/mcp", {"Authorization": "Bearer ${B}"})


@pytest.mark.parametrize(
    "text", [REMOTE + 'headers.A = "${S}"', 'servers.a.url = "${S}"', 'state = "${S}"\n' + SERVER]
)
def test_an_expanded_value_is_never_in_a_message(write, monkeypatch, text):
    secret = os.urandom(8).hex()
    monkeypatch.setenv("S", f"x://{secret}\n")
    assert secret not in failure(load, write(text))


def test_one_server_or_the_state_needs_no_other_variable(write, tmp_path):
    file = write('state = "s"\n' + SERVER + '[servers.other]\nurl = "${UNSET}"\nroots = ["no"]')
    assert list(load(file, only="a").settings.servers) == ["a"]
    assert state_location(file) == f"{tmp_path}/s"
    assert 'Did you mean "other"?' in failure(load, file, only="othr")


@pytest.mark.parametrize("line", ["", 'state = "${MANTLET_STATE}"\n'])
def test_the_state_may_be_in_postgresql(write, monkeypatch, line):
    secret = os.urandom(8).hex()
    url = f"postgresql://gateway:{secret}@127.0.0.1/state"
    monkeypatch.setenv("MANTLET_STATE", url)
    file = write(line + SERVER)
    config = load(file)
    assert config.state == state_location(file) == url
    assert config.state_folder in config.protected
    assert secret not in repr((config.protected, config.state_shown))


def test_the_default_state(write, tmp_path, monkeypatch):
    file = write(SERVER)
    assert state_location(None) == state_location(file) == load(file).state == f"{tmp_path}/default"
    monkeypatch.delenv("MANTLET_STATE")
    assert Path(state_location(None)).name == "mantlet"
    assert "unknown key" in failure(state_location, write('stat = "s"\n' + SERVER))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem", "filesystem"),
        ("npx -y @modelcontextprotocol/server-everything@2", "server-everything"),
        ("python3.12 -u tools/my__server_.py", "my_server"),
        ("python -c pass", "python"),
        ("./ナレッジ", "server"),
        ("a" * 31 + "_b", "a" * 31),
    ],
)
def test_a_command_gets_a_legal_name(command, name):
    assert list(for_command(command.split(), name=None, roots=[]).settings.servers) == [name]


def test_configs_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here = os.getcwd()
    server = for_command(["x", "${A}"], name="n", roots=["."]).settings.servers["n"]
    assert (server.command, server.cwd, server.roots) == (("x", "${A}"), here, (here,))
    files = for_folder(["."]).settings.servers["files"]
    assert files.roots == (here,)
    assert files.tools["read_project_file"].args == {"path": PathArgument(access="read")}
    assert failure(for_folder, [__file__]).startswith("--root:")
    assert "no command" in failure(for_command, [], name=None, roots=[])


@pytest.mark.slow
def test_loading_leaves_cedar_unimported(write):
    code = "import sys, mantlet.config as c; c.load(sys.argv[1]); print('cedarpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, write(SERVER)]) == b"False\n"


def test_the_manual_has_every_key():
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "reference/config.md").read_text()
    for kind in (Settings, Limits, HttpSettings, ServerSettings, ToolSettings, PathArgument):
        for field in msgspec.structs.fields(kind):
            assert re.search(rf"`\[?(\w+\.)?{field.name}\b", manual), field.name
