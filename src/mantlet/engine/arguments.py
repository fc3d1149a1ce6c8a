"""Finds a guarded argument in a call, and puts the checked value in its place."""

from collections.abc import Callable, Sequence
from typing import Any

from mantlet.guards.path.steps import counted_together, other_names_written
from mantlet.guards.spelling import check_spelling
from mantlet.model import Call, Finding, Json, Refused, Resource, object_at

Checked = tuple[Any, list[Resource]]
"""What to forward in an argument's place, and what that touches."""
Guard = Callable[[Any, Json], Checked]
"""Takes an argument and the object that it stands in. It may raise `Refused`."""
Hold = Callable[[str, list[Resource], Sequence[str]], Finding | None]
"""Takes a tool's name, what an argument touches, and the other names of the files written."""


class GuardedArgument:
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

    def check(self, call: Call) -> None:
        known = len(call.resources)
        with other_names_written() as aliases:
            # Copies are edited, so the client's request stays as it was sent.
            arguments = self._within(call.arguments, self._keys, self._schema, call.resources)
        call.params = {**call.params, "arguments": arguments}
        found = self._hold and self._hold(call.name, call.resources[known:], aliases)
        if found and all(hold.rule != found.rule for hold in call.holds):
            call.holds.append(found)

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
