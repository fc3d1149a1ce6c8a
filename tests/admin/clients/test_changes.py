import contextlib
import json
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mantlet.admin import clients
from mantlet.admin.clients import changes, reading
from mantlet.config import spans
from mantlet.model import SetupError
from tests.support.client_configs import SAVED, TOKEN, save, save_servers

MANTLET = "/opt/my tools/mantlet"
SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)


def protect(file, executable=MANTLET):
    changes.apply(changes.protect(clients.read(file), executable))


def undo(file):
    change = changes.undo(clients.read(file))
    changes.apply(change)
    return change.outcomes


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def meaning(file):
    return [
        (it.name, it.server_command, it.url, it.headers, it.env)
        for it in clients.read(file).entries
    ]


def test_only_the_command_and_its_arguments_change():
    file = Path("any")
    file.write_text(
        '{"servers": {"a": {\n\t"command": "docker", // c\n\t"args": ["run", "-i"],\n}}}'
    )
    protect(file)
    assert file.read_text() == (
        '{"servers": {"a": {\n\t"command": "/opt/my tools/mantlet", // c\n'
        '\t"args": ["run", "--name", "a", "--user-config", "--profile", "auto", "--", '
        '"docker", "run", "-i"],\n}}}'
    )


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers]\na = { command = "x" }\nb = { url = "http://h", http_headers = {A="1"} }',
        'mcp_servers.a.command = "x"\nmcp_servers.b.url = "http://h"\n'
        'mcp_servers.b.http_headers.A="1"',
        '[mcp_servers]\r\n  a . command = """x"""  # c\r\n  a.args = [ # d\r\n]\r\nb.url = \'http://h\'',
        'at = 1979-05-27 07:32:00Z\nn = """\n[mcp_servers.no]\n"""\n'
        '[[x]]\n[mcp_servers.a]\ncommand="x"',
        '[mcp_servers.a.http_headers]\n[mcp_servers.a]\nbearer_token_env_var = "T"\nurl = "http://h"',
        '[mcp_servers.a]\nurl = "http://h"\n[mcp_servers.b]\ncommand = "x"\n'
        '[mcp_servers.a.env_http_headers] # c\nA = "B" # d\n[mcp_servers.b.env]\nC = "1"\n',
    ],
)
def test_every_way_to_write_toml_is_edited_and_restored(text):
    file = Path("any")
    file.write_bytes(text.encode())
    protect(file)
    for entry in clients.read(file).entries:
        assert entry.wrapped
        assert entry.written.keys() <= {"command", "args", "env", "env_vars"}
    assert file.read_text().count("#") == text.count("#")
    undo(file)
    assert file.read_bytes() == text.encode()


@pytest.mark.parametrize("client", SAVED)
def test_undo_works_when_the_record_is_lost(client, tmp_path, state_folder):
    file = save(tmp_path, client)
    before = meaning(file)
    protect(file)
    shutil.rmtree(state_folder)
    undo(file)
    assert meaning(file) == before


def test_undo_keeps_later_edits_inside_and_between_entries(tmp_path):
    file = save(tmp_path, "VS Code")
    expected = shutil.copy(file, tmp_path / "expected")
    protect(file)
    for it in (file, expected):
        edit(it, '"handshake",', '"stateless", "--banner", // new')
        edit(it, "Bearer ${input:SECRET}", "Bearer ${input:OTHER}")
        edit(it, '"servers": {', '"servers": {\n"new": {"command":"npx -y new" , "args": []},')
    protect(file)
    assert all(entry.wrapped for entry in clients.read(file).entries)
    undo(file)
    assert file.read_text() == expected.read_text()


def test_undo_keeps_a_variable_that_was_added_beside_a_url(tmp_path):
    file = save(tmp_path, "Gemini CLI")
    protect(file)
    edit(file, '"MANTLET_HTTP_URL"', '"MINE": "1", "MANTLET_HTTP_URL"')
    undo(file)
    api = clients.read(file).entries[1]
    assert (api.env, api.headers) == ({"MINE": "1"}, {"Authorization": "Bearer $SECRET"})


def test_undo_leaves_what_the_user_wrapped():
    theirs = {"command": "mantlet", "args": ["run", "--name", "a", "--", "x"]}
    file = save_servers("any", a=theirs, b={"command": "y"})
    original = file.read_text()
    protect(file)
    assert [it.status for it in undo(file)] == ["left", "restored"]
    assert file.read_text() == original


def test_with_no_record_undo_takes_out_only_what_init_could_have_written():
    by_name = {"command": "mantlet", "args": ["run", "--name", "a", "--", "x"]}
    with_egress = {"command": MANTLET, "args": ["run", "--name", "b", "--egress", "h", "--", "x"]}
    file = save_servers("any", c={"command": "y"})
    protect(file)
    renamed = json.loads(file.read_text())["mcpServers"]["c"]
    save_servers("any", a=by_name, b=with_egress, d=renamed)
    assert [it.status for it in undo(file)] == ["left", "left", "restored"]


def test_a_moved_executable_is_repaired(tmp_path):
    file = save(tmp_path, "Codex CLI")
    original = file.read_text()
    protect(file)
    first = file.read_text()
    protect(file, "/new/mantlet")
    assert file.read_text() == first.replace(MANTLET, "/new/mantlet")
    undo(file)
    assert file.read_text() == original


def test_the_link_and_the_mode_stay_and_the_record_is_private(state_folder):
    real = save_servers("dotfiles/mcp.json", a={"command": f"server --token {TOKEN}"})
    real.chmod(0o640)
    Path("link").symlink_to(real)
    protect("link")
    assert Path("link").is_symlink()
    assert clients.read(real).entries[0].wrapped
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    [record] = state_folder.glob("init/*")
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    kept = json.loads(record.read_text())
    assert kept["version"] == 1
    assert [it["pieces"] for it in kept["wrapped"].values()] != [[]]
    assert "horses" not in record.read_text()


def test_deep_and_long_neighbours_are_passed_over():
    file = Path("any")
    deep, long = "[" * 500 + "]" * 500, json.dumps([{"a": "]}//"}] * 20_000)
    file.write_text(f'{{"a": {long}, "mcpServers": {{"a": {{"x": {deep}, "command": "x"}}}}}}')
    protect(file)
    assert clients.read(file).entries[0].wrapped.command == ("x",)


TEXT = st.text('ab"\\/*,]} é\n#', max_size=5)
WORD = st.text('ab"\\/*,]}é', min_size=1, max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
SHARED = {"env": st.none() | st.dictionaries(WORD, TEXT, max_size=2), "extra": VALUES}
SERVERS = st.fixed_dictionaries(
    {"command": WORD | st.just("uv run 'a b'")},
    optional={"args": st.none() | st.lists(TEXT, max_size=3), **SHARED},
) | st.fixed_dictionaries(
    {"url": st.just("http://localhost/mcp")},
    optional={
        "type": st.sampled_from(["http", "streamable-http"]),
        "headers": st.dictionaries(st.sampled_from(["A", "X-b"]), st.text('a"\\/*,} #')),
        **SHARED,
    },
)
GAPS = ["", "", " ", "\n", "\r\n\t", '/*¶"}*/', " //¶,]\n"]


def spelt(value, random):
    """`value` with spaces, comments and trailing commas wherever they may stand."""
    if isinstance(value, dict):
        members = random.sample(list(value.items()), len(value))
        items, ends = [f"{spelt(k, random)}:{spelt(v, random)}" for k, v in members], "{}"
    elif isinstance(value, list):
        items, ends = [spelt(it, random) for it in value], "[]"
    else:
        text = json.dumps(value, ensure_ascii=random.random() < 0.5)
        return random.choice(GAPS) + text + random.choice(GAPS)
    last = random.choice(["", ","] if items else [""]) + random.choice(GAPS)
    return random.choice(GAPS) + ends[0] + ",".join(items) + last + ends[1] + random.choice(GAPS)


@SEEDED
@given(VALUES, st.randoms(use_true_random=True))
def test_the_reader_and_the_spans_agree_with_json(value, random):
    text = spelt(value, random)
    assert reading.decode(text, "json") == value
    for node in spans.scan(text, "json", (), 3, lines=False):
        inner = value
        for key in node.path:
            inner = inner[key]
        assert reading.decode(text[node.value : node.end], "json") == inner


@pytest.mark.slow
@SEEDED
@given(st.dictionaries(TEXT, SERVERS, min_size=1, max_size=2), st.randoms(use_true_random=True))
def test_any_spelling_keeps_its_comments_and_comes_back_the_same(servers, random):
    file, original = Path("any"), spelt({"mcpServers": servers}, random).encode()
    file.write_bytes(original)
    protect(file)
    assert all(entry.wrapped for entry in clients.read(file).entries)
    assert file.read_text().count("¶") == original.decode().count("¶")
    undo(file)
    assert file.read_bytes() == original


@SEEDED
@given(
    st.sampled_from(list(SAVED.values())),
    st.integers(0, 600),
    st.integers(0, 9),
    st.binary(max_size=4) | TEXT.map(str.encode),
)
def test_a_damaged_file_is_edited_or_refused_cleanly(saved, at, length, garbage):
    data = saved[1].encode()
    with contextlib.suppress(SetupError):
        config = reading.parse(data[:at] + garbage + data[at + length :], "/any")
        change = changes.protect(config, MANTLET)
        assert len(change.outcomes) == len(config.entries)
