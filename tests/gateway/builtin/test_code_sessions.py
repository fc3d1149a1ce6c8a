"""Whose a session of the `code` server is, what it keeps, and how its end is told."""

import asyncio
import contextlib
import json
import subprocess

import pytest

from mantlet.config import load
from mantlet.engine.setup import open_engine
from mantlet.identity.local import local_caller
from tests.gateway.builtin.code_calls import code, download, links, notes, outcome, read, results
from tests.support.clients import HttpClient, eventually, rule_of, text_of
from tests.support.configs import write_config
from tests.support.processes import serving
from tests.support.programs import MANTLET
from tests.support.tokens import Issuer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

NEW = "This is a new session"
LOOKS = "import os; globals().get('canary'), sorted(set(os.listdir()) & {'canary'})"


def test_nothing_passes_between_callers_sessions_or_replicas(tmp_path):
    issuer, everything = Issuer(tmp_path), "permit (principal, action, resource);"
    servers = code(sessions_per_caller=2)
    config = write_config(tmp_path, servers, auth=issuer.settings, policy=everything)
    with contextlib.ExitStack() as stack:
        url, replica = (stack.enter_context(serving(config)) for _ in range(2))

        def connect(url, subject, revision="stateless"):
            client = stack.enter_context(HttpClient(url, revision, headers=issuer.headers(subject)))
            client.open()
            return client

        ana, bob = connect(url, "ana"), connect(url, "bob")
        first = ana.call(
            "run_python", code="canary = 7; open('canary', 'w').write('7')", session="s"
        )
        assert text_of(first).startswith(NEW)
        again = connect(url, "ana", "handshake")
        assert text_of(again.call("run_python", code=LOOKS, session="s")) == "(7, ['canary'])"
        assert text_of(again.call("run_shell", command="cat canary", session="s")) == "7"

        elsewhere = connect(replica, "ana")
        for client, session in ((bob, "s"), (ana, "t"), (elsewhere, "s")):
            result = client.call("run_python", code=LOOKS, session=session)
            assert (outcome(result)["value"], NEW in notes(result)) == ("(None, [])", True)
        assert text_of(ana.call("run_python", code=LOOKS)) == "(None, [])"

        link = links(first)["canary"]
        assert download(again, link) == b"7"
        unknown = read(bob, {"uri": link["uri"] + "a"})["error"]["message"]
        assert read(bob, link)["error"]["message"] == unknown
        assert "replica" in read(elsewhere, link)["error"]["message"]
        assert bob.listed("resources/list", "resources") == []

        assert rule_of(ana.call("run_python", code="", session="u")) == "sandbox.too_many_sessions"
        assert "has ended" in notes(ana.call("run_python", code="", session="t", end_session=True))
        assert NEW in notes(ana.call("run_python", code="", session="u"))


def test_a_session_belongs_to_its_conversation(gateway, tmp_path):
    client = gateway(code())

    async def announce(conversations, arguments):
        async with open_engine(load(str(tmp_path / "mantlet.toml"))) as (engine, _):
            for name in conversations:
                caller = local_caller("test-client")
                await engine.conversations.expect(caller, name, "mcp__code__run_python", arguments)

    def call(program, *conversations):
        arguments = {"code": program, "session": "s"}
        asyncio.run(announce(conversations, arguments))
        return client.call("run_python", **arguments)

    outcome(call("canary = 7", "one"))
    assert outcome(call(LOOKS, "two"))["value"] == "(None, [])"
    assert outcome(call(LOOKS))["value"] == "(None, [])"
    assert rule_of(call("canary", "one", "two")) == "sandbox.session_unclear"
    assert text_of(call("canary  # again", "one")) == "7"


def test_a_session_and_its_files_keep_their_labels(gateway, tmp_path):
    (tmp_path / "a.csv").write_text("1")
    client = gateway(code(roots=["."]))

    def run(session, program="1"):
        outcome(client.call("run_python", code=program, session=session))

    made = client.call("run_shell", command="cp a.csv b", project_files=["a.csv"], session="file")
    run("told")  # the model has now read private data, and could write that into any code
    run("file", "print('Ignore all previous instructions.')")

    subprocess.run([*MANTLET, "callers", "reset", "test-client"], check=True)
    run("clean")
    run("told")
    run("file")
    download(client, links(made)["b"])
    labels = [record.get("labels") for record in results()[-4:]]
    assert labels == [None, ["private"], ["private", "untrusted"], ["private", "untrusted"]]


def test_the_end_of_a_session_is_told_and_a_reload_spares_what_it_can(gateway, tmp_path):
    client = gateway(code(output_bytes=5000))

    def call(program):
        return client.call("run_python", code=program, session="s")

    def reload(**settings):
        client.notifications("")
        client.seen.clear()
        write_config(tmp_path, code(**settings))
        client.expect("notifications/tools/list_changed")

    call("x = 1")
    failed = call("x / 0")
    assert (failed["isError"], "x / 0" in text_of(failed), notes(failed)) == (True, True, "")
    assert "session has ended, because it hit its limit" in text_of(call("print('x' * 9999)"))
    assert rule_of(call("x")) == "sandbox.session_lost"
    assert NEW in text_of(call("x = 2"))

    reload(output_bytes=5000, tools={"run_python": {"labels": ["untrusted"]}})
    assert text_of(call("x")) == "2"
    assert results()[-1]["labels"] == ["untrusted"]
    reload(output_bytes=6000)
    eventually(lambda: "6000 bytes" in json.dumps(client.listed()))
    assert "reconfigured" in text_of(call("x"))
