"""The rule, its state and the labels of tools, with no gateway."""

import msgspec
import pytest
from msgspec.structs import replace

from mantlet.config import load, profiles
from mantlet.config.flow import FlowSettings
from mantlet.config.settings import ServerSettings, Settings, ToolSettings
from mantlet.controls import flow
from mantlet.engine.server_rules import ServerRules
from mantlet.model import Caller, Held, Resource
from tests.support.calls import new_decision
from tests.support.configs import write_config

SETTINGS = Settings(flow=FlowSettings(idle_seconds=100, trusted_destinations=("docs.test",)))
RULE = flow.FlowStage(SETTINGS)
BOTH = frozenset({"untrusted", "private"})


def call(name="get", method="tools/call", definition=None, **fields):
    return new_decision(Caller("a", "a"), "s", method, name, {}, definition, **fields)


def having_read(*labels):
    state = flow.FlowState()
    for label in labels:
        RULE.mark(state, call(f"read_{label}"), frozenset({label}), 0)
    return state


def fetch(state, *hosts, now=1, more=()):
    resources = [*(Resource("host", it, "connect") for it in hosts), *more]
    labels = RULE.labels(state, now)
    found = call(resources=resources, caller_labels=labels)
    found = replace(found, destinations=RULE.destinations(found, ()))
    for hold in RULE.check(state, found, now):
        raise hold


def test_only_both_labels_hold_and_the_hold_names_their_tools():
    for label in BOTH:
        fetch(having_read(label), "other.test")
    with pytest.raises(Held, match=r"s/read_untrusted.*s/read_private"):
        fetch(having_read(*BOTH), "other.test")


def test_every_destination_must_be_trusted():
    state = having_read(*BOTH)
    fetch(state, "docs.test")
    for hosts in ([], ["docs.test", "other.test"], ["a.docs.test"]):
        with pytest.raises(Held):
            fetch(state, *hosts)
    with pytest.raises(Held):
        fetch(state, "docs.test", more=[Resource("program", "git", "run")])


def test_an_approval_covers_one_destination_for_its_time():
    state = having_read(*BOTH)
    flow.approve(state, ["other.test"], 10, 0)
    fetch(state, "other.test", now=9)
    for host, now in (("other.test", 10), ("third.test", 1)):
        with pytest.raises(Held):
            fetch(state, host, now=now)


def test_calls_keep_labels_alive_and_pings_do_not():
    state = having_read(*BOTH)
    RULE.decided(state, call().request, 90)
    RULE.decided(state, call(method="ping").request, 180)
    assert RULE.labels(state, 189) == BOTH
    assert not RULE.labels(state, 190)
    assert flow.describe(state, SETTINGS, 190)["labels"] == []
    RULE.decided(state, call().request, 190)
    RULE.mark(state, call(), frozenset({"private"}), 191)
    assert RULE.labels(state, 192) == {"private"}


def test_waiting_for_a_slow_answer_is_not_idling():
    state = having_read(*BOTH)
    RULE.mark(state, call(caller_labels=BOTH), frozenset(), 500)
    assert RULE.labels(state, 501) == BOTH


def test_the_state_is_bounded_and_holds_no_destination():
    state = flow.FlowState()
    for n in range(200):
        RULE.mark(state, call(f"{n}" * 200), BOTH, n)
        flow.approve(state, [f"user{n}@other.test"], 1000, n)
    stored = msgspec.json.encode(state)
    assert len(stored) < 1500
    assert b"other.test" not in stored
    assert flow.describe(state, SETTINGS, 200)["approved_destinations"] == flow.MAX_APPROVED
    flow.reset(state)
    assert msgspec.json.encode(state) == b"{}"


def test_a_users_labels_for_all_tools_count_beside_a_profiles():
    tools = {"*": ToolSettings(labels=("untrusted",)), "git_log": ToolSettings(labels=())}
    server = profiles.apply(ServerSettings(profile="git", tools=tools))
    assert profiles.apply(server) == server
    assert set(profiles.labels_of(server, "git_show")) == BOTH
    assert profiles.labels_of(server, "git_status") == ("untrusted",)
    assert profiles.labels_of(server, "git_log") == ()


@pytest.mark.parametrize(
    ("server", "tool", "labels"),
    [
        ({"builtin": "files"}, "read_project_file", {"private"}),
        ({"builtin": "files"}, "list_directory", set()),
        ({"builtin": "sql", "database": "mantlet.toml"}, "query", {"private"}),
        ({"builtin": "code"}, "run_python", set()),
        ({"builtin": "code", "inputs": ["."]}, "run_python", {"private"}),
        ({"command": ["x"], "profile": "github"}, "issue_read", BOTH),
        ({"command": ["x"], "profile": "github"}, "push_files", {"outward"}),
        ({"command": ["x"]}, "t", set()),
        ({"command": ["x"], "trusted": True}, "t", {"untrusted", "outward"}),
        ({"command": ["x"], "trusted": True, "tools": {"t": {"labels": []}}}, "t", set()),
    ],
)
def test_labels_of_tools(tmp_path, server, tool, labels):
    rules = ServerRules("s", load(write_config(tmp_path, {"s": server})))
    assert (
        rules.labels(call(tool, definition={"annotations": {"openWorldHint": True}}).request)
        == labels
    )
