"""A new version of a wrapped package is a review. `npx` here is a script that starts a server."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from mantlet.cli import main
from mantlet.controls.pins import PinEntry, format
from tests.cli.test_pins import at_a_terminal
from tests.support.clients import StdioClient, rule_of, text_of

AS_INIT_WRITES = ("--name", "notes", "--user-config", "--profile", "auto")
AS_RELEASED = ("--name", "notes")
LONG = "Reads one note from the notebook and returns all of its text, with the date and the {}."
FIRST = {"read": LONG.format("title"), "count": "Counts.", "sort": "Sorts."}
SECOND = {"read": LONG.format("author"), "count": "Counts.", "merge": "Merges two notes."}


@pytest.fixture
def start(tmp_path, monkeypatch):
    offer = tmp_path / "offer.json"
    server = shlex.join((sys.executable, str(Path(__file__).with_name("offering.py")), str(offer)))
    for launcher in ("npx", "uvx"):
        (tmp_path / launcher).write_text(f"#!/bin/sh\nexec {server}\n")
        (tmp_path / launcher).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def start(line, tools=FIRST, options=AS_INIT_WRITES, schema=None):
        schema = schema or {"type": "object"}
        listed = [{"name": n, "description": d, "inputSchema": schema} for n, d in tools.items()]
        offer.write_text(
            json.dumps({"tools": listed, "prompts": [], "instructions": "", "page": 9})
        )
        return StdioClient([*options, "--", *line.split()])

    return start


def names(client):
    return [tool["name"] for tool in client.listed()]


def offered(client):
    with client:
        client.open()
        return names(client)


@pytest.mark.slow
def test_an_upgrade_is_withheld_shown_in_short_and_accepted_in_one_step(start, capsys, monkeypatch):
    assert offered(start("npx -y notes-mcp@1.0.0")) == [*FIRST]
    with start("npx -y notes-mcp@1.1.0", SECOND) as client:
        client.open()
        [notice] = client.listed()
        assert "all of its tools are withheld" in notice["description"]
        for tool in ("count", notice["name"]):
            refused = client.call(tool)
            assert (rule_of(refused), "`mantlet pins`" in text_of(refused)) == ("pin.changed", True)
        capsys.readouterr()
        at_a_terminal(monkeypatch, iter(["y"]).__next__)
        assert main(["pins"]) == 0
        shown = capsys.readouterr().out
        assert shown.startswith(
            "notes: notes-mcp 1.0.0 -> 1.1.0, 1 tool added, 1 tool removed, 1 tool changed\n"
        )
        assert all(
            part in shown for part in ("[- title.-]{+ author.+}", "Merges two", "- tool notes/sort")
        )
        assert "returns" not in shown
        client.expect("notifications/tools/list_changed")
        assert (names(client), text_of(client.call("merge"))) == ([*SECOND], "done")
    assert offered(start("npx -y notes-mcp@1.0.0")) == [*FIRST]  # as another client still does


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("npx notes-mcp@1.0.0", "npx notes-mcp@latest"),
        ("npx notes-mcp@^1", "npx notes-mcp@2.0.0"),
        ("npx notes-mcp@1.0.0", "npx -y notes-mcp@2.0.0 --quiet"),
        ("uvx auth-notes==1.0", "uvx auth-notes==1.1"),
    ],
)
def test_new_code_is_reviewed_even_with_the_same_tools(start, before, after):
    offered(start(before))
    assert offered(start(after)) == ["mantlet_notice"]


@pytest.mark.slow
def test_pinning_the_version_in_use_keeps_the_pins_and_needs_no_review(start):
    offered(start("npx -y notes-mcp@latest", options=AS_RELEASED))
    assert offered(start("npx -y notes-mcp@1.0.0")) == [*FIRST]
    assert offered(start("npx -y notes-mcp@1.1.0")) == ["mantlet_notice"]


@pytest.mark.slow
def test_under_the_same_version_the_model_hears_of_what_is_withheld_or_gone(start):
    offered(start("npx notes-mcp", options=AS_RELEASED))
    with start("npx notes-mcp@1.0.0", SECOND) as client:
        client.open()
        count, notice = client.listed()
        assert "no longer offers 1 tool and has 2 tools withheld" in notice["description"]
        assert text_of(client.call(count["name"])) == "done"
        assert main(["pins", "accept", "--yes"]) == 0
        assert names(client) == [*SECOND]
        assert "no longer offers 1 tool" in client.stderr


@pytest.mark.slow
def test_other_arguments_and_the_entries_of_the_release_are_a_first_use(start):
    offered(start("npx notes-mcp@1.0.0"))
    assert offered(start("npx notes-mcp@1.0.0 --more", SECOND)) == [*SECOND]
    assert offered(start("npx notes-mcp@2.0.0", SECOND, AS_RELEASED)) == [*SECOND]


@pytest.mark.slow
def test_the_review_names_a_guard_that_would_be_lost(start, capsys):
    for version, argument in (("1.0.0", "file_path"), ("1.1.0", "thing")):
        schema = {"type": "object", "properties": {argument: {"type": "string"}}}
        offered(start(f"npx notes-mcp@{version}", {"read_file": "Reads a file."}, schema=schema))
    assert main(["pins", "diff"]) == 0
    assert 'loses the path guard on "file_path"' in capsys.readouterr().out


def test_new_words_cannot_pass_for_removed_ones():
    old, new = ({"name": "a", "description": text} for text in ("Reads.", "Reads. +}[-Sends.-]{+"))
    _, line = format.summary(PinEntry("", "s", "tool", "a", old, new))
    assert (line.count("{+"), line.count("+}"), "[-Sends" in line) == (1, 1, False)
