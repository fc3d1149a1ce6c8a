"""Rules that are valid and match nothing."""

import pytest

from mantlet.cli import main
from tests.support.clients import StdioClient, eventually
from tests.support.configs import scripted, write_config

ALL = "permit (principal, action, resource);\n"
SHELL = {"run": {"args": {"command": {"guard": "shell", "allow": ["git"]}}}}


def forbid(condition, scope="resource"):
    return f"{ALL}forbid (principal, action, {scope}) when {{ {condition} }};"


@pytest.fixture
def warnings(tmp_path, capsys):
    def check(*rule):
        for folder in ("p/hr", "p/\xe4"):
            (tmp_path / folder).mkdir(parents=True)
        servers = {
            "files": {"builtin": "files", "roots": ["p"]},
            "shell": {"command": ["x"], "tools": SHELL},
        }
        config = write_config(tmp_path, servers, policy=forbid(*rule))
        assert main(["check", "-c", str(config)]) == 0
        return [line for line in capsys.readouterr().out.splitlines() if "policy.cedar:2" in line]

    return check


@pytest.mark.parametrize(
    ("entity", "advice"),
    [
        *(
            (f'Folder::"{it}"', 'mean "p/hr"')
            for it in ("p/hr/*", "p/hr ", r"p\\hr", "p/HR", "p/hrr")
        ),
        ('Folder::"p/a\u0308"', 'mean "p/\xe4"'),
        ('Folder::"hr"', '/p/hr"?'),
        ('Folder::"nowhere/at/all"', "There is no"),
        ('File::"p/*.pem"', "`like`"),
        ('Server::"Files"', 'mean "files"'),
        ('Tool::"files__list_directory"', 'mean "files/list_directory"'),
        ('Tool::"files/list_dir"', 'mean "files/list_directory"'),
        ('Tool::"files/*"', "in Server"),
        ('Prompt::"shel/greet"', 'mean "shell/greet"'),
        ('Resource::"doc://1"', "SERVER/URI"),
        ('Resource::"shell/doc://{id}"', "whole URI"),
        ('Table::"users"', 'mean "public.users"'),
        ('Table::"public.Users"', 'mean "public.users"'),
        ('Column::"users.ssn"', 'mean "public.users.ssn"'),
        ('Host::"https://example.com/a"', 'mean "example.com"'),
        ('Host::"example.com:443"', 'mean "example.com"'),
        ('Host::"*.example.com"', "`like`"),
        ('Host::"b\xfccher.example"', 'mean "xn--bcher-kva.example"'),
        ('Program::"/usr/bin/git"', 'mean "git"'),
    ],
)
def test_an_entity_is_named_with_its_likely_spelling(warnings, entity, advice):
    [warning] = warnings(f"resource in {entity}")
    assert "matches nothing" in warning
    assert advice in warning


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (['context.labels.contains("untrustd")'], 'mean "untrusted"'),
        (['context.signals.containsAny(["volume", "newtool"])'], 'mean "new_tool"'),
        (['principal in Team::"hr "'], 'mean "hr"'),
        (['resource == Folder::"p/hr"'], "resource in"),
        (['resource.name like "p/hr/*"', "resource is File"], 'mean "*/p/hr/*"'),
        (['resource.name == "shell/run"', "resource is Tool"], 'mean "run"'),
        (['resource.name like "raed_*"', 'resource is Tool in Server::"files"'], "lists none"),
    ],
)
def test_so_is_a_condition(warnings, rule, advice):
    [warning] = warnings(*rule)
    assert advice in warning


def test_sound_rules_get_no_warning(warnings):
    entities = """Folder::"p/hr" Folder::"p/hr/" File::"p/later.txt" Server::"files"
        Tool::"files/list_directory" Tool::"shell/any" Resource::"shell/doc://1" Program::"rm"
        Table::"public.users" Column::"main.t.c" Host::"Example.com" Host::"[2001:db8::1]" """
    conditions = [f"resource in {entity}" for entity in entities.split()]
    assert warnings(" || ".join([*conditions, 'context.labels.contains("private")'])) == []


@pytest.mark.slow
def test_a_gateway_warns_at_start_with_the_list_and_on_reload(tmp_path):
    entities = ('Server::"on"', 'Tool::"one/ecko"', 'Tool::"one/inspect"', 'Server::"other"')
    policy = forbid(" || ".join(f"resource in {entity}" for entity in entities))
    servers = {"one": scripted("handshake"), "other": scripted("handshake")}
    config = write_config(tmp_path, servers, policy=policy)
    with StdioClient(["-c", config, "--server", "one"]) as client:
        client.open()
        eventually(lambda: 'Did you mean "one"?' in client.stderr)
        client.listed()
        client.listed()
        eventually(lambda: 'Did you mean "one/echo"?' in client.stderr)
        (tmp_path / "policy.cedar").write_text(forbid('resource == Tool::"one/inspekt"'))
        eventually(lambda: 'Did you mean "one/inspect"?' in client.stderr)
        assert client.stderr.count("matches nothing") == 3


@pytest.mark.parametrize(
    ("tool", "is_misspelt"),
    [
        *((tool, True) for tool in ("write_fil", "Write_File", "writeFile")),
        *((tool, False) for tool in ("write_file", "write_files", "write_note", "a_later_tool")),
    ],
)
def test_a_profile_shows_a_misspelt_tool_before_the_server_starts(
    tool, is_misspelt, tmp_path, capsys
):
    own = {"write_files": {"labels": []}}
    servers = {"fs": {"command": ["x"], "profile": "filesystem", "roots": ["."], "tools": own}}
    config = write_config(tmp_path, servers, policy=forbid(f'resource == Tool::"fs/{tool}"'))
    assert main(["check", "-c", str(config)]) == 0
    said = [line for line in capsys.readouterr().out.splitlines() if "policy.cedar:2" in line]
    assert ['mean "fs/write_file"' in line for line in said] == [True] * is_misspelt
