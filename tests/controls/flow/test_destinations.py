"""Which calls a trusted destination exempts."""

import pytest

from mantlet.config import load
from mantlet.config.settings import PlainArgument, ServerSettings, ToolSettings
from mantlet.controls.flow.destinations import Addressing, TrustedDestinations
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, SetupError
from tests.support.configs import write_config

TRUSTED = TrustedDestinations(
    ["*@Example.com", "*.example.com", "docs.test", "s:acme/*", "s:#ops", "s/other"]
)
OK = "ops@example.com"


def destinations(arguments, declared=("to", "cc"), entry="send", **tool):
    properties = declared if type(declared) is dict else {name: {} for name in declared}
    server = ServerSettings(tools={entry: ToolSettings(**tool)})
    call = new_request(Caller("a", "a"), "s", "tools/call", "send", {"arguments": arguments})
    return Addressing(server, "send", {"properties": properties}).of(call) or ["s/send"]


def exempt(*args, **kwargs):
    return all(it in TRUSTED for it in destinations(*args, **kwargs))


@pytest.mark.parametrize(
    "to",
    [
        OK,
        "Ops@EXAMPLE.com",
        f"{OK}, b@example.com; c@example.com",
        f"Ops Team <{OK}>",
        f'"Team, Ops" <{OK}>, <b@example.com>',
        [OK, "b@example.com"],
        "https://a.b.example.com/hook?x=1",
        "#ops",
    ],
)
def test_trusted_recipients_are_exempt(to):
    assert exempt({"to": to, "cc": [], "body": "x@other.test"})


@pytest.mark.parametrize(
    "to",
    [
        f"x@other.test, {OK}",
        f"{OK} x@other.test",
        f"{OK}\nBcc: x@other.test",
        f"{OK}\n",
        f"{OK} <x@other.test>",
        f'"{OK}" <x@other.test>',
        f"x@other.test <{OK}>",
        '"x@other.test"@example.com',
        "x%other.test@example.com",
        "x@example.com.other.test",
        "x@notexample.com",
        "x@sub.example.com",
        "x@ex\u0430mple.com",
        [OK, ["x@other.test"]],
        {"name": OK, "email": "x@other.test"},
        "https://example.com.other.test/",
        "https://docs.test@other.test/",
        "https://docs.test\\@other.test/",
        "https://docs.test/,https://other.test/",
        "docs.test",
        "s/other",
        "acme/../other",
        7,
    ],
)
def test_nothing_passes_for_a_trusted_recipient(to):
    assert not exempt({"to": to})


@pytest.mark.parametrize("key", ["cc", "BCC", "bcc_recipients", "replyTo"])
def test_one_stranger_among_the_recipients_is_enough(key):
    assert not exempt({"to": OK, key: "x@other.test"})
    assert not exempt({"to": OK, "options": [{key: "x@other.test"}]})


def test_an_argument_that_the_server_may_ignore_exempts_nothing():
    assert not exempt({"text": "hello", "to": OK}, ["text"])
    assert not exempt({"TO": OK})
    repository = {"owner": "acme", "repo": "app"}
    assert not exempt(repository, ["text"], "*", destinations=("owner/repo",))
    assert exempt(repository, list(repository), "*", destinations=("owner/repo",))


def test_defaults_nesting_and_restore_are_followed():
    assert not exempt({"cc": OK}, {"to": {"default": "x@other.test"}, "cc": {}})
    assert exempt({"mail": {"to": OK}}, {"mail": {"properties": {"to": {}}}})
    assert destinations({"who": OK}, [], args={"who": PlainArgument(restore=("email",))}) == [OK]


@pytest.mark.parametrize(
    "arguments",
    [
        {"owner": "other", "repo": "app"},
        {"owner": "acme"},
        {"owner": "acme", "repo": ".."},
        {"owner": "acme", "repo": "%2e%2e"},
        {"owner": "acme", "Owner": "other", "repo": "app"},
    ],
)
def test_a_repository_is_its_owner_and_its_name(arguments):
    assert not exempt(arguments, destinations=("owner/repo",))


@pytest.mark.parametrize("entry", ["*", "", "https://example.com", "example.com:443", "a*@b.test"])
def test_an_entry_that_could_never_match_is_a_mistake(tmp_path, entry):
    flow = {"trusted_destinations": ["*.a.test", "*@a.test", "s/t", "s:a/*", "[::1]", entry]}
    with pytest.raises(SetupError, match="is no destination") as error:
        load(write_config(tmp_path, {"s": {"builtin": "fetch"}}, flow=flow))
    assert repr(entry) in str(error.value)
