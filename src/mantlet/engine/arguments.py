"""Finds the guarded arguments in a call, and puts the checked values in their place."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mantlet.guards.spelling import check_spelling
from mantlet.guards.totals import counted_together, other_names_written
from mantlet.model import Finding, Json, Refused, Request, Resource, object_at

Checked = tuple[Any, list[Resource]]
"""What to forward in an argument's place, and what that touches."""
Guard = Callable[[Any, Json], Checked]
"""Takes an argument and the object that it stands in. It may raise `Refused`."""
Hold = Callable[[str, list[Resource], Sequence[str]], Finding | None]
"""Takes a tool's name, what an argument touches, and the other names of the files written."""


class Guarded(Struct, frozen=True):
    """What the schema and the guards have found in a request's arguments."""

    request: Request
    """With the values that were checked."""
    resources: tuple[Resource, ...] = ()
    objections: tuple[Refused, ...] = ()
    holds: tuple[Finding, ...] = ()
    """Reasons for a person to look, in report mode too."""
    destinations: Sequence[str] = ()
    """Those that the arguments of an outward tool name."""


class GuardedArgument:
    """One argument of one tool, with its guard."""

    def __init__(
        self, name: str, schema: Json, guard: Guard, *, optional: bool, hold: Hold | None = None
    ) -> None:
        self._name = name
        # A dot reaches into an object, unless the tool really has an argument of that name.
        self._keys = [name] if name in object_at(schema, "properties") else name.split(".")
        self._schema = schema
        self._guard = guard
        self._optional = optional
        self._hold = hold

    def check(self, request: Request, touched: list[Resource]) -> tuple[Request, Finding | None]:
        """The request to forward, and any reason to hold it. It adds to what is `touched`."""
        known = len(touched)
        with other_names_written() as aliases:
            arguments = self._within(request.arguments, self._keys, self._schema, touched)
        hold = self._hold(request.name, touched[known:], aliases) if self._hold else None
        return replace(request, params={**request.params, "arguments": arguments}), hold

    def _within(self, parent: Any, keys: list[str], schema: Json, found: list[Resource]) -> Any:
        if type(parent) is list:
            with counted_together():
                return [self._within(it, keys, object_at(schema, "items"), found) for it in parent]
        if type(parent) is not dict:
            # Such as JSON inside a string, which some servers decode after we have looked.
            raise Refused("schema.guarded_type", f"{self._name!r} must stand inside a JSON object.")
        key, *deeper = keys
        check_spelling(parent, (key,))
        member = object_at(object_at(schema, "properties"), key)
        value = parent.get(key)
        if value is None:
            value = member.get("default")
        if value is None or value == []:  # to many servers, an empty list means "all"
            if self._optional:
                return parent
            raise Refused(
                "schema.guarded_missing",
                f"the argument {self._name!r} is missing or empty, and the server's default for "
                "it cannot be checked. Pass it explicitly.",
            )
        if deeper:
            return {**parent, key: self._within(value, deeper, member, found)}
        checked, resources = self._guard(value, parent)
        found.extend(resources)
        return {**parent, key: checked}
