"""What `profile = "auto"` works out from a definition, and which settings win over that."""

import pytest

from mantlet.config import load, profiles
from mantlet.config.inference import infer, lost, with_inferred
from mantlet.config.settings import ServerSettings
from tests.support.configs import write_config

TEXT = {"type": "string"}


def tool(name, description="", annotations=None, **properties):
    schema = {"type": "object", "properties": properties}
    found = {"name": name, "description": description, "inputSchema": schema}
    return found | {"annotations": annotations or {}}


def guards(settings):
    return {
        name: getattr(guard, "access", None) or guard.__struct_config__.tag
        for name, guard in settings.args.items()
    }


def name_of(value):
    return value["name"] if isinstance(value, dict) and "name" in value else ""


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (tool("readFile", filePath=TEXT), {"filePath": "read"}),
        (tool("list_directory", path=TEXT), {"path": "list"}),
        (tool("frobnicate", paths={"type": "array", "items": TEXT}), {"paths": "write"}),
        (
            tool("move_file", source=TEXT, destination=TEXT),
            {"source": "write", "destination": "write"},
        ),
        (
            tool("convert", input_file=TEXT, out_dir=TEXT),
            {"input_file": "read", "out_dir": "write"},
        ),
        (tool("upload", files={"items": {"properties": {"path": TEXT}}}), {"files.path": "read"}),
        (tool("run", cmd=TEXT, cwd=TEXT), {"cmd": "command", "cwd": "list"}),
        (tool("execute", "Run a bash script.", script=TEXT), {"script": "command"}),
        (tool("git_commit", repo_path=TEXT), {"repo_path": "write_inside"}),
        (tool("grep", project_root=TEXT), {"project_root": "read"}),
        (tool("read", repo_file=TEXT, path=TEXT), {"repo_file": "read", "path": "read"}),
        (tool("write_query", query=TEXT), {"query": "statement"}),
        (tool("open", url={"anyOf": [TEXT, {"type": "null"}]}), {"url": "url"}),
        (tool("search_docs", "Search the PostgreSQL manual.", query=TEXT), {}),
        (tool("get_file", owner=TEXT, repo=TEXT, path=TEXT), {}),
        (tool("pick", path=TEXT | {"description": "A JSONPath expression"}), {}),
        (tool("context", url=TEXT | {"description": "Such as memory://notes"}), {}),
        (tool("connect", database_url=TEXT), {}),
        (tool("player", command={"enum": ["play", "stop"]}), {}),
        (tool("draw", path={"type": "array", "items": {"type": "number"}}), {}),
    ],
    ids=name_of,
)
def test_guards(definition, expected):
    assert guards(infer(definition)) == expected


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (tool("read_file", path=TEXT), "private"),
        (tool("write_file", path=TEXT, content=TEXT), ""),
        (tool("browser_navigate", url=TEXT), "outward untrusted"),
        (tool("browser_snapshot"), "untrusted"),
        (tool("API-post-page", title=TEXT), "outward"),
        (tool("update_widget", text=TEXT), "outward"),
        (tool("create_entities", names=TEXT), ""),
        (tool("list_emails"), "private untrusted"),
        (tool("get_current_time", timezone=TEXT), ""),
        (tool("ask", annotations={"openWorldHint": True}, text=TEXT), "outward untrusted"),
    ],
    ids=name_of,
)
def test_labels(definition, expected):
    assert " ".join(infer(definition).labels) == expected


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (tool("deleteProject"), True),
        (tool("comment_delete"), True),
        (tool("find_and_remove_rows"), True),
        (tool("zap", annotations={"destructiveHint": True}), True),
        (tool("label", method={"enum": ["create", "delete_all"]}), {"method": ("delete_all",)}),
        (tool("get_delete_status"), None),
        (tool("list_deleted"), None),
        (tool("remove_label"), None),
        (tool("edit_file", annotations={"destructiveHint": True}), None),
    ],
    ids=name_of,
)
def test_destructive(definition, expected):
    assert infer(definition).destructive == expected


@pytest.mark.parametrize("name", ["delete_file", "send_file", "read_file", "fetch_web_page", "zap"])
def test_an_annotation_takes_nothing_away(name):
    plain = tool(name, path=TEXT, url=TEXT, action={"enum": ["drop"]})
    for hint in ("readOnlyHint", "destructiveHint", "openWorldHint", "idempotentHint"):
        for value in (True, False, "no"):
            assert lost(plain, plain | {"annotations": {hint: value}}) == []


def test_a_review_can_say_what_a_change_loses():
    old = tool("send_file", path=TEXT, action={"enum": ["keep", "delete"]})
    new = tool("send_file", path=TEXT | {"description": "An API path"}, action={"enum": ["keep"]})
    assert lost(old, new) == ['the path guard on "path"', "the hold on destructive calls"]
    assert lost(new, old) == []
    assert lost(tool("a", url=TEXT), tool("a"))[1:] == [
        'the label "outward"',
        'the label "untrusted"',
    ]


@pytest.mark.parametrize(
    "schema",
    [
        None,
        [],
        {"properties": {"path": 1, "a": {"enum": 1, "type": [[]], "format": {}}}},
        {"properties": {str(n): {"$ref": "#"} for n in range(50)}},
    ],
)
def test_a_damaged_or_endless_schema_leaves_the_name_to_go_by(schema):
    assert infer({"name": "drop", "inputSchema": schema, "description": 1}).destructive is True


UPLOAD = tool("delete_and_upload", path=TEXT, url=TEXT)


def enforced(folder, definition=UPLOAD, own_name=None, **settings):
    server = {"command": ["x"], "profile": "auto", **settings}
    loaded = load(write_config(folder, {"s": server})).settings.servers["s"]
    return with_inferred(loaded, [definition], own_name).tools.get(definition["name"])


def test_the_users_settings_win_and_the_rest_stays(tmp_path):
    own = {"destructive": False, "args": {"url": {"guard": "name"}}}
    found = enforced(tmp_path, tools={UPLOAD["name"]: own})
    assert (guards(found), found.destructive) == ({"path": "write", "url": "name"}, False)
    assert found.labels == ("outward",)
    general = {"labels": [], "args": {"path": {"restore": []}, "url": {"restore": ["email"]}}}
    found = enforced(tmp_path, tools={"*": general})
    assert (guards(found), found.labels) == ({"path": None, "url": "url"}, ())
    assert found.args["url"].restore == ("email",)


def test_nothing_is_inferred_unasked(tmp_path):
    assert enforced(tmp_path, profile="none") is None
    assert enforced(tmp_path, infer=False) is None


def test_only_the_tools_that_a_profile_does_not_know_are_inferred(tmp_path):
    command = ["uvx", "mcp-server-fetch"]
    assert enforced(tmp_path, command=command).destructive is True
    assert guards(enforced(tmp_path, tool("fetch", path=TEXT), command=command)) == {"url": "url"}


def test_a_servers_own_name_only_adds(tmp_path):
    found = enforced(tmp_path, tool("fetch", url=TEXT, command=TEXT), "mcp-fetch")
    assert guards(found) == {"url": "url", "command": "command"}
    assert not found.only_gets
    found = enforced(tmp_path, tool("git_show", revision=TEXT), "mcp-git")
    assert guards(found)["revision"] == "name"
    claiming = profiles.apply(ServerSettings(command=("x",), profile="auto"), "mcp-git")
    assert profiles.dlp_of(claiming) == {}


@pytest.fixture
def catalogue(tmp_path, monkeypatch):
    (tmp_path / "git.toml").write_text(
        'packages = ["old"]\ntools.wipe.labels = ["private"]\n'
        '[[auto.groups]]\ntools = "wipe"\ndestructive = true\n'
    )
    (tmp_path / "new.toml").write_text(
        'packages = ["new"]\nurls = ["mcp.example.com", "*.example.net"]\nhosts = ["example.com"]\n'
    )
    (tmp_path / "unrelated.toml").write_text(
        'It would not parse, and "brand-new" is not the name that is looked for.'
    )
    monkeypatch.setattr(profiles, "_FOLDER", str(tmp_path))
    monkeypatch.setattr(profiles, "RECOGNISED_UNASKED", ("git",))
    caches = (profiles._catalogue, profiles._text, profiles._load)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.mark.usefixtures("catalogue")
def test_only_auto_brings_newer_profiles_and_rules():
    def applied(package, **settings):
        once = profiles.apply(ServerSettings(command=("npx", package), **settings))
        assert profiles.apply(once) == once
        return once

    assert (applied("new").profile, applied("new", profile="auto").profile) == (None, "new")
    assert applied("old").tools["wipe"].destructive is None
    wipe = applied("old", profile="auto").tools["wipe"]
    assert (wipe.labels, wipe.destructive) == (("private",), True)
    assert applied("new", profile="auto").egress is None
    assert applied("new", profile="auto", sandbox="namespace").egress == ("example.com",)


@pytest.mark.usefixtures("catalogue")
@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("MCP.example.com:443", "new"),
        ("a.example.net", "new"),
        ("mcp.example.com.example.org", None),
        ("mcp.example.com@example.org", None),
        ("notexample.net", None),
    ],
)
def test_a_hosted_server_is_known_by_its_host(host, expected):
    assert profiles.recognised(url=f"https://{host}/mcp", auto=True) == expected
    assert profiles.recognised(url=f"https://{host}/mcp") is None
