"""A program written against the release's library keeps working."""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.promises.versions import RELEASE, lacking
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow
PROGRAM, SURFACE = (Path(__file__).with_name(name) for name in ("program.py", "surface.py"))


def test_the_program_runs(today, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    today.python(PROGRAM)


def test_on_the_release_it_uses_every_name_and_argument(release, released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    passed = json.loads(release.python(SURFACE, "used", PROGRAM))
    nodes = list(ast.walk(ast.parse(PROGRAM.read_text())))
    words = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    names = released["names"]
    assert names.keys() == passed.keys()
    assert {re.split(r"[:.]", name)[-1] for name in names} | {*released["attributes"]} <= words
    assert [
        (name, word) for name in names for word in names[name] if word not in passed[name]
    ] == []


def test_what_the_released_manual_imports_counts_as_public(released):
    pattern = r"from mantlet[a-z_.]* import [A-Za-z_, ]+"
    search = ["git", "grep", "-hoE", pattern, RELEASE, "--", "*.md", "examples"]
    lines = subprocess.check_output(search, cwd=ROOT, text=True).splitlines()
    imports = [ast.parse(line).body[0] for line in lines]
    names = {f"{line.module}:{name.name}" for line in imports for name in line.names}
    assert names <= released["names"].keys()


def test_arguments_keep_their_places_and_defaults(today, released):
    old = released["names"]
    new = json.loads(today.python(SURFACE, *old))
    # Every program of the release passes this argument, so its new default changes none of them.
    optional = ["/mantlet.middleware:protect/config/default was 'required', and is 'None'"]
    assert lacking(old, new) == optional
    added = [(name, word) for name in old for word in new[name].keys() - old[name].keys()]
    assert [(name, word) for name, word in added if new[name][word]["default"] == "required"] == []
