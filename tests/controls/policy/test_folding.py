"""A `forbid` where the file system takes several spellings for one.

Linux has no such file system without a mount, so the one probe is mocked, unless
MANTLET_TEST_CASELESS names a folder on a file system that ignores case.
"""

import os
import tempfile
from pathlib import Path

import pytest

from mantlet.cli import main
from mantlet.controls.policy import folding
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import Caller, Resource
from tests.support.configs import scripted, write_config

ALL = "permit (principal, action, resource);\n"
SECRET = 'resource in Folder::"p/secret"'
CASES = [
    (SECRET, "p/SECRET/a.txt"),
    (SECRET, "p/Secret/new/b.txt"),
    ('resource in Folder::"p/SECRET"', "p/secret/a.txt"),
    ('resource in Folder::"p/secret/inner"', "p/SECRET"),
    ('resource in Folder::"p/empty/later"', "p/empty/LATER/a"),
    ('resource == File::"p/Notes.md"', "p/notes.MD"),
    ('resource in Folder::"p/\xe4"', "p/\xc4/a"),
    ('resource.name like "*.pem"', "p/KEY.PEM"),
    ('resource.name like "*/Keys/*"', "p/keys/a"),
]


def forbidding(condition):
    return f"{ALL}forbid (principal, action, resource is File) when {{ {condition} }};"


def outcome(folder, text, path):
    (folder / "p/secret").mkdir(parents=True, exist_ok=True)
    (folder / "p/empty").mkdir(exist_ok=True)
    (folder / "p/secret/a.txt").touch()
    policy = Policy(text, str(folder / "policy.cedar"))
    return policy.verdict(Caller("1", "u"), Resource("file", str(folder / path), "write")).outcome


@pytest.fixture
def caseless(tmp_path, monkeypatch):
    if real := os.environ.get("MANTLET_TEST_CASELESS"):
        with tempfile.TemporaryDirectory(dir=real) as folder:
            yield Path(folder).resolve()
    else:
        monkeypatch.setattr(folding, "ignores", lambda _, name, twin: twin("a") != "a")
        yield tmp_path


@pytest.mark.parametrize(("condition", "path"), CASES)
def test_a_forbid_stops_every_spelling(caseless, condition, path):
    assert outcome(caseless, forbidding(condition), path) == "deny"
    assert outcome(caseless, forbidding(condition), "p/Public/a.txt") == "allow"


@pytest.mark.parametrize(("condition", "path"), [*CASES, ('resource == File::"\xe4"', "a\u0308")])
def test_elsewhere_another_spelling_is_another_file(tmp_path, condition, path):
    assert outcome(tmp_path, forbidding(condition), path) == "allow"
    assert not list(tmp_path.rglob(".mantlet*"))


def test_two_folders_that_differ_by_case_stay_apart(tmp_path):
    (tmp_path / "p/SECRET").mkdir(parents=True)
    assert outcome(tmp_path, forbidding(SECRET), "p/SECRET/a.txt") == "allow"


def test_no_permit_grows_and_a_hold_stays_a_hold(caseless):
    permit = 'permit (principal, action, resource in Folder::"p/secret");'
    assert outcome(caseless, permit, "p/SECRET/a.txt") == "deny"
    assert outcome(caseless, forbidding(f"{SECRET} && !context.approved"), "p/SECRET/a") == "hold"


def test_a_file_system_may_ignore_only_the_unicode_form(tmp_path, monkeypatch):
    monkeypatch.setattr(folding, "ignores", lambda _, name, twin: twin("a") == "a")
    text = forbidding('resource in Folder::"p/\xe4"')
    assert outcome(tmp_path, text, "p/a\u0308/x") == "deny"
    assert outcome(tmp_path, text, "p/\xc4/x") == "allow"


def test_a_long_rule_is_folded_whole(caseless):
    text = forbidding(" || ".join(f'resource.name like "*.k{n}"' for n in range(70)))
    policy = Policy(text, str(caseless / "policy.cedar"))
    files = (Resource("file", str(caseless / f"a.K{n}"), "read") for n in range(71))
    outcomes = [policy.verdict(Caller("1", "u"), file).outcome for file in files]
    assert outcomes == ["deny"] * 70 + ["allow"]


NESTED = forbidding(
    "".join(f'if resource.name like "*.e{n}" then true else ' for n in range(62)) + "false"
)


def test_a_rule_too_deep_to_fold_works_where_spellings_differ(tmp_path):
    assert outcome(tmp_path, NESTED, "p/a.txt") == outcome(tmp_path, NESTED, "p/a.E7") == "allow"
    assert outcome(tmp_path, NESTED, "p/a.e7") == "deny"


def test_a_rule_too_deep_to_fold_refuses_where_they_do_not(caseless):
    assert outcome(caseless, NESTED, "p/a.E7") == "deny"


@pytest.mark.parametrize(("text", "is_named"), [(NESTED, True), (forbidding("false"), False)])
def test_check_names_a_rule_too_deep_to_fold(tmp_path, capsys, text, is_named):
    config = write_config(tmp_path, {"s": scripted("handshake")}, policy=text)
    assert main(["check", "-c", str(config)]) == 0
    assert ("policy.cedar:2: this rule is nested too deeply" in capsys.readouterr().out) is is_named
