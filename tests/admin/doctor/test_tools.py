import pytest

from mantlet.admin.doctor.guarded import GuardedServer, Listed
from mantlet.admin.doctor.tools import check_tools
from mantlet.config import load
from tests.support.configs import write_config

FILES = ("read_file", "write_file", "list_directory")
SHELL = {"guard": "shell", "allow": ["ls"], "cwd_argument": "cwd"}


def tool(name, *arguments, **more):
    return {"name": name, "inputSchema": {"properties": {it: {} for it in arguments}}, **more}


def said(tmp_path, tools, own_name="", /, **keys):
    config = load(write_config(tmp_path, {"one": {"command": ["server"], **keys}}))
    found = check_tools(GuardedServer(config, "one"), Listed(tools, own_name))
    return {it.check for it in found if it.level != "ok"}


@pytest.mark.parametrize(
    ("args", "checks"),
    [
        ({}, {"unguarded.shell", "unguarded.path"}),
        ({"command": SHELL}, set()),
        ({"command": {"restore": ["email"]}, "cwd": {"restore": []}}, {"unguarded.shell"}),
    ],
)
def test_what_counts_as_guarded(args, checks, tmp_path):
    tools = {"*": {"args": args, "labels": []}}
    assert said(tmp_path, [tool("run", "command", "cwd")], tools=tools) == checks


def test_annotations_label_only_a_trusted_server(tmp_path):
    tools = [tool("search", annotations={"openWorldHint": True})]
    assert said(tmp_path, tools) == {"tools.unlabelled"}
    assert said(tmp_path, tools, trusted=True) == set()


def test_a_profile_counts_once_it_is_certain(tmp_path):
    tools = [tool(name, "path") for name in FILES]
    assert said(tmp_path, [*tools, tool("list_roots")], profile="filesystem") == set()
    assert said(tmp_path, tools, "secure-filesystem-server") == set()
    assert said(tmp_path, tools, "another") == {"unguarded.path", "tools.unlabelled"}
    assert said(tmp_path, tools, None) == {"tools.unexamined"}
    assert said(tmp_path, [tool("upload", "data")], profile="filesystem") == {"tools.unlabelled"}


def test_the_github_profile_settles_gists_notifications_and_threads(tmp_path):
    threads = ("dismiss_notification", "resolve_review_thread", "unresolve_review_thread")
    tools = [tool(name, "threadID") for name in threads]
    tools += [tool(name, "filename", "content") for name in ("create_gist", "update_gist")]
    tools.append(tool("manage_notification_subscription", "notificationID"))
    assert said(tmp_path, tools, profile="github") == set()
