"""Links lead somewhere, no block escapes its test, the rule ids exist, and it stays short."""

import json
import re

import pytest

from mantlet import rules
from tests.docs.manual import BLOCKS, PAGES, prose
from tests.support.programs import ROOT
from tests.test_rules import NOT_RULES, RULE

TESTED = {"python", "toml", "cedar", "sql", "sh", "json", "text", "console"}


def test_every_block_is_of_a_kind_that_is_tested():
    assert [it for it in BLOCKS if it.language not in TESTED] == []
    assert [page for page in PAGES if re.search("```|~~~", prose(page))] == []


def test_every_page_that_shows_output_is_named_by_a_test():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/docs/test_*.py"))
    pages = {block.page for block in BLOCKS if block.language in ("json", "text", "console")}
    assert [page for page in pages if f'"{page}"' not in tests] == []


def test_the_manual_outside_the_reference_stays_short():
    pages = [page for page in PAGES if not page.startswith(("docs/reference/", "examples/"))]
    words = {page: len(PAGES[page].split()) for page in pages}
    assert len(words) <= 24, pages
    assert sum(words.values()) <= 20_000, words


def links(page):
    """Each relative link, as the file that it leads to and its anchor."""
    for target in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            file = ((ROOT / page).parent / path if path else ROOT / page).resolve()
            shown = file / "README.md" if (file / "README.md").exists() else file
            yield shown.relative_to(ROOT).as_posix(), anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page):
    for file, anchor in links(page):
        assert (ROOT / file).exists()
        assert not anchor or anchors(file).count(anchor) == 1, f"{file}#{anchor}"


def test_every_page_can_be_reached_from_the_readme():
    reached = ["README.md"]
    for page in reached:
        reached += {file for file, _ in links(page) if file in PAGES}.difference(reached)
    assert set(reached) == set(PAGES)


def config_keys():
    schema = json.loads((ROOT / "mantlet.schema.json").read_text())
    tables = schema["properties"].items()
    return {f"{name}.{key}" for name, table in tables for key in table.get("properties", ())}


@pytest.mark.parametrize("page", PAGES)
def test_every_rule_that_a_page_names_exists(page):
    named = set(filter(RULE.fullmatch, re.findall(r"`([^`]+)`", prose(page))))
    assert named - config_keys() - NOT_RULES <= set(rules.table())
