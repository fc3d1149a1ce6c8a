"""No name from the log can add a rule or a key, or come back as another name."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.admin import quoting
from mantlet.admin.config_edit import edited
from mantlet.admin.learn import cedar
from mantlet.admin.learn.present import PresentPolicy, Terms
from mantlet.admin.learn.uses import Evidence, Use, Who
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import Caller, Resource

pytestmark = pytest.mark.slow

PIECES = ['"', "\\", "\n", "\r", "\0", "\x1b", "\x7f", "\x85", "\u2028", "\u202e", "\U000e0041"]
PIECES += ["//", "#", "*", "'''", "\\u{22}", "] };", "permit (principal, action, resource);"]
names = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)
seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


@seeded
@given(user=names, team=names, name=names)
def test_any_name_survives_in_cedar(user, team, name):
    uses = {
        Use(basis, who, "Program", "run", Terms(), it): Evidence(name, user, 1, {user})
        for basis, it in (("plain", name), ("proposed", f"{name}!"))
        for who in (Who(user), Who(teams=(team,)))
    }
    policy = Policy(cedar.policy(uses, PresentPolicy(None, {}), [name]), "draft.cedar")
    assert policy.rule_count == 2
    assert [policy.mentions(it) for it in ("User", "Team", "Program")] == [{user}, {team}, {name}]
    asked = (Resource("program", it, "run") for it in (name, f"{name}!"))
    assert [policy.verdict(Caller(user, user), it).outcome for it in asked] == ["allow", "deny"]


@seeded
@given(key=names, name=names)
def test_any_name_survives_in_toml(key, name):
    text = edited("[a]\nb = 1 # kept\n", ("a", "c", key), [name])
    assert "# kept" in text
    whole = quoting.comment("#", name) + text
    assert tomllib.loads(whole) == {"a": {"b": 1, "c": {key: [name]}}}
