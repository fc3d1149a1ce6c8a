import pytest

from mantlet.admin.clients import coverage
from mantlet.config import profiles
from mantlet.config.settings import ServerSettings, ToolSettings
from mantlet.guards.url.settings import UrlArgument

FILES = "@modelcontextprotocol/server-filesystem"
PINNED = ("npx", f"{FILES}@2026.8.31")


def covered(mode="enforce", **settings):
    return coverage.of(profiles.apply(ServerSettings(**settings)), mode)


def test_only_a_server_that_lacks_nothing_is_protected():
    whole = covered(command=PINNED, sandbox="namespace")
    assert whole.is_protected
    assert {"guards", "labels", "sandbox", "pinned version"} <= set(whole.has)


@pytest.mark.parametrize(
    ("settings", "lacks"),
    [
        ({"command": PINNED}, ("sandbox",)),
        ({"command": ("npx", FILES), "sandbox": "namespace"}, ("pinned version",)),
        ({"command": PINNED, "sandbox": "namespace", "mode": "report"}, ("enforcement",)),
        ({"command": PINNED, "sandbox": "namespace", "pin": False}, ("pinned tools",)),
        ({"command": ("notes",)}, ("guards", "labels", "sandbox")),
        ({"url": "https://a.test", "tools": {"a": ToolSettings(labels=("private",))}}, ("guards",)),
    ],
)
def test_it_names_what_a_server_lacks(settings, lacks):
    found = covered(**settings)
    assert (found.lacks, found.is_protected) == (lacks, False)


def test_a_guess_is_not_called_protection():
    found = covered(url="https://a.test", profile="auto")
    assert (str(found), found.is_protected) == ("guesses guards, labels, held tools", False)


def test_one_tuned_tool_does_not_make_the_others_checked():
    tool = ToolSettings(args={"url": UrlArgument()}, labels=("private",), destructive=True)
    found = covered(url="https://a.test", profile="auto", tools={"one": tool})
    assert (str(found), found.is_protected) == ("guesses guards, labels, held tools", False)
