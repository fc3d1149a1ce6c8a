"""A name inside a repository: a revision, a branch, or a file that is not on this disk."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from mantlet.guards.contract import Check, GuardSettings, ServerScope, lifted
from mantlet.guards.path import rules
from mantlet.model import Refused, Resource

MESSAGES = {
    "path.invalid": "a name must be text of at most 4095 characters, with no control character.",
    "path.option_like": (
        "a name that starts with - could be read as an option. Write a file as ./-name, and a "
        "branch in full, as refs/heads/-name."
    ),
    "path.outside_root": "the name holds a .. step. Name the file from the repository's top.",
    "path.credential": rules.MESSAGES["path.credential"],
}
LIFTABLE = frozenset({"path.option_like", "path.credential"})

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_STEP = re.compile(r"[/\\:]")  # git writes a file in a revision as REVISION:FILE


class NameArgument(GuardSettings, frozen=True, kw_only=True, tag="name"):
    """The name guard checks a revision, a branch, or the name of a file in a remote repository."""

    def checker(self, scope: ServerScope) -> Check:
        guard = NameGuard(lift=self.lift)
        return lambda name, beside: (name, guard.check(name))


class NameGuard:
    """Accepts a name that is no option, no credential, and has no `..` step."""

    def __init__(self, *, lift: Iterable[str] = ()) -> None:
        self._lifted = lifted(lift, LIFTABLE)

    def check(self, name: object) -> list[Resource]:
        """A name says nothing of where its repository is, so it touches nothing that we know."""
        if type(name) is not str or len(name) > rules.MAX_PATH_BYTES or _CONTROL.search(name):
            raise _refusal("path.invalid")
        steps = _STEP.split(unquote(name))  # it may end up in a URL
        folded = tuple(rules.fold(step) for step in steps if step not in ("", "."))
        broken = {
            "path.option_like": name.lstrip().startswith("-"),
            "path.outside_root": ".." in steps,
            "path.credential": bool(folded) and rules.names_credential(folded, is_folder=False),
        }
        for rule, is_broken in broken.items():
            if is_broken and rule not in self._lifted:
                raise _refusal(rule)
        return []


def _refusal(rule: str) -> Refused:
    return Refused(rule, MESSAGES[rule])
