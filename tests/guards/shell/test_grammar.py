import pytest

from mantlet import Refused
from mantlet.guards.shell.grammar import confirm


@pytest.mark.parametrize(
    "text", ["ls $(a)", "a=1 ls", "ls &", "(ls)", "ls 'a", "ls |", "ls\ra", "ls\fa", "cat <<<a"]
)
def test_the_grammar_refuses_by_itself(text):
    with pytest.raises(Refused) as caught:
        confirm(text)
    assert caught.value.rule == "shell.ambiguous"
