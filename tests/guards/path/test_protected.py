"""In report mode, no other objection takes a call past Mantlet's own files or a client's."""

import pytest

from mantlet.config import load
from mantlet.engine.server_rules import ServerRules
from mantlet.guards import totals
from mantlet.mcp_calls import new_request
from mantlet.model import Caller
from tests.support.configs import write_config

PROTECTED, SETTINGS = "path.protected", "path.client_settings"
NEVER_LIFTED = (PROTECTED, SETTINGS, "wire.ambiguous_key")
TOOLS = {
    "write": {"a": {"guard": "path"}},
    "read": {"a": {"guard": "path", "access": "read", "cwd_argument": "cwd"}},
    "nested": {"a.b": {"guard": "path"}},
    "run": {"a": {"guard": "shell", "allow": ["cat", "ls"], "cwd_argument": "cwd"}},
}


@pytest.fixture
def decide(tmp_path, monkeypatch):
    """The config lies in the folder above the root, and the home folder beside the root.

    A call gives the rules that object to it or hold it, in order.
    """
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "root/src").mkdir(parents=True)
    (tmp_path / "root/link").symlink_to("../mantlet.toml")
    tools = {name: {"args": args} for name, args in TOOLS.items()}
    server = {"command": ["x"], "roots": ["root"], "tools": tools}

    async def run(tool, arguments, mode="report"):
        config = load(write_config(tmp_path, {"one": server}, mode=mode))
        params, definition = {"arguments": arguments}, {"name": tool, "inputSchema": {}}
        request = new_request(Caller("c", "c"), "one", "tools/call", tool, params, definition)
        guarded = await ServerRules("one", config).check_arguments(request)
        return [found.rule for found in guarded.objections]

    return run


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("read", {"a": "../mantlet.toml"}, PROTECTED),
        ("read", {"a": ["../x", "link"]}, PROTECTED),
        ("read", {"a": [5, "\0", ["../mantlet.toml"]]}, PROTECTED),
        ("read", {"a": "../mantlet.toml "}, PROTECTED),
        ("read", {"a": "~/../mantlet.toml"}, PROTECTED),
        ("read", {"a": "../../mantlet.toml", "cwd": "src"}, PROTECTED),
        ("read", {"a": "./" * 3000 + "../mantlet.toml"}, PROTECTED),
        ("write", {"a": ".."}, PROTECTED),
        ("write", {"a": "~/.claude.json"}, SETTINGS),
        ("write", {"a": [".netrc", ".mcp.json"]}, SETTINGS),
        ("nested", {"a": [5, {}, {"b": "../x"}, {"b": "link"}]}, PROTECTED),
        ("nested", {"a": [{"b": "../x"}, {"B": "link"}]}, "wire.ambiguous_key"),
        ("run", {"a": "pwd; cat '../mant'let.toml"}, PROTECTED),
        ("run", {"a": "pwd && cd src && cat<../../mantlet.toml"}, PROTECTED),
        ("run", {"a": ["dd"], "args": ["of=../mantlet.toml"]}, PROTECTED),
        ("run", {"a": "rm -r .."}, PROTECTED),
        ("run", {"a": "echo $(date) >.mcp.json"}, SETTINGS),
        ("run", {"a": "mv src .cursor"}, SETTINGS),
    ],
)
async def test_what_report_mode_never_lifts(decide, tool, arguments, rule):
    first, then = await decide(tool, arguments)
    assert first not in NEVER_LIFTED
    assert then == rule


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read", {"a": ["../x", ".mcp.json", ".."]}),
        ("write", {"a": ["../x", ".env", 5]}),
        ("nested", {"a": [5, {"b": "../x"}]}),
        ("run", {"a": "make .. && cp a .. && echo 'unclosed"}),
        ("run", {"a": 5}),
    ],
)
async def test_other_objections_are_still_only_reported(decide, tool, arguments):
    [only] = await decide(tool, arguments)
    assert only not in NEVER_LIFTED


async def test_enforce_mode_tells_nothing_of_what_lies_outside(decide):
    assert await decide("read", {"a": "../mantlet.toml"}, "enforce") == ["path.outside_root"]


async def test_more_paths_than_can_be_looked_at_are_refused(decide, monkeypatch):
    monkeypatch.setattr(totals, "MAX_STEPS", 100)
    assert PROTECTED not in await decide("read", {"a": ["../x"] * 10})
    assert PROTECTED in await decide("read", {"a": ["../x"] * 100})
