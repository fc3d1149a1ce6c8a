import pytest

from mantlet.engine.contact import Contact
from mantlet.model import Caller, Held, Token

REMOTE, LOCAL = Caller("1", "ana", token=Token("", 0)), Caller("2", "ana")
COMMAND = "it has changed. Review it with `mantlet pins diff -c '/etc/a. b/m.toml'` or so"


@pytest.mark.parametrize(
    ("contact", "text", "told"),
    [
        (None, COMMAND, "it has changed. The user can ask the operator of this gateway for help."),
        ("Ben", COMMAND, "it has changed. The user can ask Ben for help."),
        ("Ben", "Run `mantlet login`.", "The user can ask Ben for help."),
        ("Ben", "a.md is too large.", "a.md is too large. The user can ask Ben for help."),
        (None, "a.md is too large.", "a.md is too large."),
    ],
)
def test_only_a_remote_caller_is_sent_to_the_contact(contact, text, told):
    reworded = Contact(contact).refusal(REMOTE, Held("a.rule", text))
    assert (reworded.outcome, reworded.rule, reworded.message) == ("hold", "a.rule", told)
    assert Contact(contact).text(REMOTE, told) == told
    assert Contact(contact).text(LOCAL, text) == text
