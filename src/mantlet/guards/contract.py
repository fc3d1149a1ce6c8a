"""What the config and the engine ask of every guard."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar, Literal

from msgspec import Struct

from mantlet.guards.totals import Writes, note_writes
from mantlet.model import Finding, Held, Json, Refused, Resource

Checked = tuple[Any, list[Resource]]
"""What to forward in an argument's place, and what that touches."""
Check = Callable[[Any, Json], Checked]
"""Takes a value and the object that it stands in. It may raise `Refused`."""
Hold = Callable[[str, list[Resource], Writes], Finding | None]
"""Takes a tool's name, what an argument touches, and what else is known of its writes."""
Values = Sequence[tuple[Any, Json]]
"""Each value of one argument in a call, with the object that it stands in."""
LookAgain = Callable[[Values], list[Resource]]
Exposure = Literal["string", "integer", "boolean", "decimal", "strings", "domains"]


class ServerScope(Struct, frozen=True, kw_only=True):
    """What a guard is told about its server. The first four are the server's own keys."""

    roots: tuple[str, ...] = ()
    cwd: str | None = None
    egress: tuple[str, ...] | None = None
    profile: str | None = None
    protected: Sequence[str] = ()
    """Mantlet's own files and folders."""
    shares_home: bool = False
    """Whether the server is known to have the gateway's own home folder."""
    command: tuple[str, ...] = ()
    builtin: str | None = None
    infer: bool = False
    """Whether its profile is `auto`, which switches on the checks that the first release lacked."""


class GuardSettings(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="guard"
):
    """One entry of a tool's `args`. Each guard has a subclass, whose tag is the guard's name.

    Its fields are the entry's keys, and its docstrings describe them to users. Only `checker` must
    be written. Every start imports the subclass, so a parser is imported inside a method.
    """

    optional: bool = False
    """Whether a call may leave the argument out when the tool's schema shows no default that the
    guard could check."""
    lift: tuple[str, ...] = ()
    """The ids of the guard's rules to switch off for this argument. Not every rule can be
    lifted."""
    restore: tuple[str, ...] = ()
    """The kinds of private data, such as `"email"`, whose tokens may be turned back into their
    values in this argument once a person approves."""
    expose: Exposure | None = None
    """The type as which the policy reads this argument, in `context.args`. A call with a value of
    another type is refused. `"domains"` is the set of domains in one or more e-mail addresses."""

    takes_list: ClassVar[bool] = False
    """Whether a list is one value to this guard. Otherwise each item is checked by itself."""

    def checker(self, scope: ServerScope) -> Check:
        """Build the check for this argument. A bad setting raises `ValueError`."""
        raise NotImplementedError

    def validate(self, scope: ServerScope) -> None:
        """Raise `ValueError` if a config that has this entry should not load."""
        self.checker(scope)

    def hold(self, scope: ServerScope, siblings: Sequence["GuardSettings"]) -> Hold | None:
        """What asks for approval of an accepted value. `siblings` are all the tool's guards."""
        return None

    def may_add_labels(self, scope: ServerScope) -> bool:
        """If not, `labels` is never asked."""
        return type(self).labels is not GuardSettings.labels

    def labels(self, scope: ServerScope, value: Any, beside: Json) -> frozenset[str]:
        """The labels that this value adds to its tool's, for one call."""
        return frozenset()

    def look_again(self, scope: ServerScope, values: Values) -> list[Resource]:
        """Apply the rules that report mode never lifts, to an argument that drew an objection.

        The values may have any type. What they write goes to `hold`, and is not recorded.
        """
        return []


def lifted(lift: Iterable[str], liftable: Collection[str]) -> frozenset[str]:
    """Return the rule ids in `lift`, or raise `ValueError` if one cannot be switched off."""
    rules = frozenset([lift] if isinstance(lift, str) else lift)
    if wrong := rules.difference(liftable):
        raise ValueError(
            f"cannot lift {', '.join(sorted(map(repr, wrong)))}. "
            f"The rules that can be lifted are: {', '.join(sorted(liftable))}."
        )
    return rules


def refusing(rule: str, message: str) -> Check:
    """For a profile's guard that lacks what it needs: the server starts, but this call fails."""

    def check(value: Any, beside: Json) -> Checked:
        raise Refused(rule, message)

    return check


def settle(objections: Iterable[Refused]) -> None:
    """Raise the first denial. Holds are noted for `noted_hold`, so that the checks go on."""
    for objection in objections:
        if not isinstance(objection, Held):
            raise objection
        note_writes(holds=[objection.finding])


def noted_hold(tool: str, resources: list[Resource], writes: Writes) -> Finding | None:
    """The `Hold` of a guard that calls `settle`. One approval covers all, so it gives each rule."""
    first: dict[str, Finding] = {}
    for hold in sorted(writes.holds, key=lambda hold: hold.rule != "path.client_settings"):
        first.setdefault(hold.rule, hold)
    message = " Also, ".join(hold.message for hold in first.values())
    return next((Finding(hold.rule, message, hold.detail) for hold in first.values()), None)


def listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def exact_paths(paths: Iterable[str]) -> frozenset[str]:
    """An `allow_paths`. Links are not followed, or whoever makes one could open another file."""
    found = [os.path.expanduser(path) for path in paths]
    if not all(map(os.path.isabs, found)):
        raise ValueError("allow_paths takes full paths. Start each with / or ~.")
    return frozenset(map(os.path.normpath, found))
