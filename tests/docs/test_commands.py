"""Runs the command lines of the manual, in the demo's folder and an empty home."""

import json
import os
import re
import shlex
import urllib.request
from pathlib import Path

import pytest

from mantlet.cli import COMMANDS, main, parser_for
from tests.docs.manual import PAGES, blocks, commands, each, exceptions, prose
from tests.support.client_configs import save_servers
from tests.support.clients import StdioClient
from tests.support.configs import audit_records
from tests.support.processes import announced
from tests.support.programs import MANTLET

NOT_RUN = exceptions("not_run")
RUN_ELSEWHERE = "examples/documents/README.md"  # by tests/test_examples.py, on its own servers
MAY_SAY_NO = ("doctor",)
PARSER = parser_for(list(COMMANDS))


def is_run(command):
    return not any(re.fullmatch(it, " ".join(command.words)) for it in NOT_RUN)


@each(blocks("sh"))
def test_every_line_is_ours_and_parses_or_has_a_reason(block):
    for command in commands(block):
        if command.words[0] == "mantlet":
            assert PARSER.parse_args(command.words[1:]).run
        else:
            assert not is_run(command) or block.page == RUN_ELSEWHERE


def test_no_reason_has_outlived_its_line():
    lines = [" ".join(it.words) for block in blocks("sh") for it in commands(block)]
    assert [it for it in NOT_RUN if not any(re.fullmatch(it, line) for line in lines)] == []


@pytest.mark.parametrize("page", PAGES)
def test_a_command_in_the_text_exists_with_its_options(page):
    for line in re.findall(r"`mantlet ([a-z][^`]*)`", prose(page)):
        parser, words = PARSER, shlex.split(line.partition(" -- ")[0])
        while parser.commands and words:
            parser = parser.commands[words.pop(0)]
        known = {flag for it in parser.arguments for flag in it.option_strings}
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(words))) <= known, line


@pytest.fixture
def reader(tour, monkeypatch):
    """Someone who has the files that the examples name, and says yes at a terminal."""
    for file in (".mcp.json", "FILE"):
        save_servers(file, notes={"command": "notes-server"})
    Path("tools.json").write_text(json.dumps({"tools": [{"name": "a", "description": "Adds."}]}))
    monkeypatch.setattr("builtins.input", lambda _: "y")
    # Trying each sandbox tier takes seconds, and tests/doctor does it.
    monkeypatch.setenv("PATH", os.devnull)


def run(words, capsys, monkeypatch):
    if words[0] == "run":
        with StdioClient(words[1:]) as client:
            assert client.open()["capabilities"]
    elif words[0] == "serve":
        with announced([*MANTLET, *words, "--port", "0"]) as server:
            assert urllib.request.urlopen(server.url.replace("/mcp", "/healthz")).status == 200
    else:
        for stream in ("stdin", "stdout"):
            monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
        assert main(words) in ((0, 1) if words[0] in MAY_SAY_NO else (0,)), capsys.readouterr()
    return capsys.readouterr().out


@pytest.mark.slow
@each([it for it in blocks("sh") if it.page != RUN_ELSEWHERE and any(map(is_run, commands(it)))])
def test_the_lines_work_in_their_order(block, reader, capsys, monkeypatch):
    for command in filter(is_run, commands(block)):
        words = [os.path.expanduser(it) for it in command.words[1:]]
        if "3fa9" in words:
            words[words.index("3fa9")] = next(it["id"] for it in audit_records() if "id" in it)[:8]
        printed = run(words, capsys, monkeypatch)
        if command.output:
            with open(*command.output) as file:
                file.write(printed)
