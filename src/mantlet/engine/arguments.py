"""Finds the guarded arguments in a call, and puts the checked values in their place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.config.tools import Destructive
from mantlet.guards.contract import Check, GuardSettings, Hold, LookAgain, listed
from mantlet.guards.fitting import fit
from mantlet.guards.spelling import check_spelling
from mantlet.guards.totals import counted_together, gathering_writes
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import NOTHING, Finding, Held, Json, Refused, Request, Resource, object_at


class Guarded(Struct, frozen=True):
    """What the schema and the guards have found in a request's arguments."""

    request: Request
    """With the values that were checked."""
    resources: tuple[Resource, ...] = ()
    objections: tuple[Refused, ...] = ()
    destinations: Sequence[str] = ()
    """Those that the arguments of an outward tool name."""
    exposed: Mapping[str, Any] = NOTHING
    """What the policy may read of the arguments."""


class GuardedArgument:
    """One argument of one tool, with its guard."""

    def __init__(
        self,
        name: str,
        schema: Json,
        guard: Check,
        *,
        optional: bool,
        hold: Hold | None = None,
        look_again: LookAgain | None = None,
        labeller: Callable[[Any, Json], frozenset[str]] | None = None,
    ) -> None:
        self.labeller = labeller
        """Set if a value can add to its tool's labels, as a command that connects out does."""
        self.name = name
        # A dot reaches into an object, unless the tool really has an argument of that name.
        self._keys = [name] if name in object_at(schema, "properties") else name.split(".")
        self._schema = schema
        self._guard = guard
        self._optional = optional
        self._hold = hold
        self._look_again = look_again

    def check(self, request: Request, touched: list[Resource]) -> tuple[Request, Finding | None]:
        """The request to forward, and any reason to hold it. It adds to what is `touched`."""
        known, hold = len(touched), None
        if self._hold is None:
            arguments = self._within(request.arguments, self._keys, self._schema, touched)
        else:
            with gathering_writes() as writes:
                arguments = self._within(request.arguments, self._keys, self._schema, touched)
            hold = self._hold(request.name, touched[known:], writes)
        return replace(request, params={**request.params, "arguments": arguments}), hold

    def look_again(self, request: Request) -> Finding | None:
        """Apply what report mode never lifts, since `check` stopped at its first objection."""
        values = list(_values(request.arguments, self._keys, self._schema))
        with gathering_writes() as writes:
            touched = self._look_again(values) if self._look_again else []
        return self._hold(request.name, touched, writes) if self._hold else None

    def labels(self, request: Request) -> Iterator[str]:
        """Those that this call's values add."""
        for value, beside in _values(request.arguments, self._keys, self._schema):
            if self.labeller and value is not None:
                yield from self.labeller(value, beside)

    def _within(self, parent: Any, keys: list[str], schema: Json, found: list[Resource]) -> Any:
        if type(parent) is list:
            items = object_at(schema, "items")
            with counted_together():
                return [self._within(item, keys, items, found) for item in parent]
        if type(parent) is not dict:
            # Such as JSON inside a string, which some servers decode after we have looked.
            raise Refused("schema.guarded_type", f"{self.name!r} must stand inside a JSON object.")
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
                f"the argument {self.name!r} is missing or empty, and the server's default for "
                "it cannot be checked. Pass it explicitly.",
            )
        if deeper:
            return {**parent, key: self._within(value, deeper, member, found)}
        checked, resources = self._guard(value, parent)
        found.extend(resources)
        return {**parent, key: checked}


def _values(parent: Any, keys: list[str], schema: Json) -> Iterator[tuple[Any, Json]]:
    """Each value of an argument with the object that it stands in, past whatever is malformed."""
    key, *deeper = keys
    member = object_at(object_at(schema, "properties"), key)
    if type(parent) is list:
        for item in parent:
            yield from _values(item, keys, object_at(schema, "items"))
    elif type(parent) is dict:
        check_spelling(parent, (key,))
        value = member.get("default") if parent.get(key) is None else parent[key]
        yield from _values(value, deeper, member) if deeper else [(value, parent)]


def destructive_hold(destructive: Destructive, request: Request) -> Held | None:
    """The hold on a call that its tool's `destructive` key describes."""
    if not isinstance(destructive, dict):
        message = f"{request.name[:128]!r} can destroy data, so a person must approve each call."
        return Held("tool.destructive", message) if destructive else None
    schema = object_at(request.definition or {}, "inputSchema")
    for name, values in destructive.items():
        keys = [name] if name in object_at(schema, "properties") else name.split(".")
        for given, _ in _values(request.arguments, keys, schema):
            words = {str(one).strip().casefold() for one in listed(given)}
            for value in values:
                if str(value).casefold() in words:
                    return Held(
                        "tool.destructive",
                        f"{request.name[:128]!r} can destroy data when {name!r} is {value!r}, "
                        "so a person must approve this call.",
                    )
    return None


def guarded_arguments(
    entries: Mapping[str, GuardSettings | PlainArgument],
    schema: Json,
    server: ServerSettings,
    protected: Sequence[str],
) -> list[GuardedArgument]:
    """A tool's guarded arguments, in the order to check them."""
    guards = {name: entry for name, entry in entries.items() if isinstance(entry, GuardSettings)}
    scope = server.scope(protected)
    # Many tools have "" as the default of a URL. An empty path, in contrast, names a folder.
    urls = {name for name, guard in guards.items() if isinstance(guard, UrlArgument)}
    labellers = {
        name: partial(guard.labels, scope)
        for name, guard in guards.items()
        if guard.may_add_labels(scope)
    }
    return [
        GuardedArgument(
            name,
            schema,
            _unless_empty(check) if optional and name in urls else check,
            optional=optional,
            hold=hold,
            look_again=look_again,
            labeller=labellers.get(name),
        )
        for name, optional, check, look_again, hold in fit(guards, scope)
    ]


def _unless_empty(check: Check) -> Check:
    return lambda value, beside: (value, []) if value == "" else check(value, beside)
