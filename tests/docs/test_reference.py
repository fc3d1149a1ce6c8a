"""The generated pages are up to date, and leave nothing out."""

import json
import re
import sys

import pytest

from mantlet import rules
from mantlet.cli import COMMANDS, parser_for
from mantlet.cli.common.failures import report
from mantlet.config import json_schema
from mantlet.model import SetupError
from scripts import reference
from tests.docs.manual import PAGES


def text_of(name):
    return PAGES[f"docs/reference/{name}.md"]


@pytest.mark.slow
@pytest.mark.parametrize("name", reference.PARTS)
def test_a_generated_page_is_up_to_date(name):
    if name == "limits" and sys.platform != "linux":
        pytest.skip("the rows of limits need Linux")
    assert text_of(name) == reference.page(name), "run .venv/bin/python scripts/reference.py"


def test_a_change_in_the_code_changes_the_page(monkeypatch):
    monkeypatch.setitem(rules.table(), "path.added", rules.RuleHelp("A | b <c>.", "Use `*`."))
    assert "| `path.added` | A \\| b \\<c>. | Use `*`. |\n" in reference.page("rules")


@pytest.mark.slow
def test_the_terminal_s_width_changes_nothing(monkeypatch):
    wide = reference.page("commands")
    monkeypatch.setenv("COLUMNS", "30")
    assert reference.page("commands") == wide


@pytest.mark.slow
def test_every_flag_stands_under_its_command():
    sections = dict(re.findall(r"(?ms)^#+ `([^`]+)`$(.*?)(?=^#)", text_of("commands")))
    parsers = list(parser_for(list(COMMANDS)).commands.values())
    for parser in parsers:
        parsers += parser.commands.values()
        flags = {flag for argument in parser.arguments for flag in argument.option_strings}
        shown = re.findall(r"(?m)^\| `(-[\w-]+)(?:, (-[\w-]+))?", sections[parser.prog])
        assert {flag for pair in shown for flag in pair} - {"", "--"} == flags - {"-h", "--help"}


@pytest.mark.slow
def test_every_config_key_has_a_row():
    keys = set()
    json.loads(
        json_schema.text(), object_hook=lambda node: keys.update(node.get("properties", ())) or node
    )
    assert set(re.findall(r"(?m)^\| `(\w+)` ", text_of("config"))) == keys - {"guard"}


@pytest.mark.parametrize(
    ("error", "words"),
    [(SetupError("x"), "a mistake"), (KeyError(), "a fault"), (BrokenPipeError(), "has left")],
)
def test_the_exit_statuses_are_those_of_the_code(error, words):
    assert re.search(rf"(?m)^\| {report(error)} \| .*{words}", text_of("commands"))
