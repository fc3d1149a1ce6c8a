"""Guards on the variables of a server's URI templates, as on the arguments of its tools."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from mantlet.config import resources
from mantlet.config.settings import ResourceSettings
from mantlet.guards.name import NameArgument, NameGuard
from mantlet.guards.record import record
from mantlet.guards.spelling import check_spelling
from mantlet.model import Json, Refused, Request, Resource, object_at

MAX_URI_LENGTH = 8192

_REDIRECTING = re.compile(r"[\x00-\x1f\\]|/\.\.?(?:[/?]|\Z)")
"""What a server's URL parser may turn into another URI."""


class ResourceRules:
    """Once a template has a guard, every URI of its scheme must fit a declared template."""

    def __init__(self, declared: Mapping[str, ResourceSettings]) -> None:
        self._declared = declared
        self._guarded = {resources.scheme_of(key) for key, entry in declared.items() if entry.args}
        self.has_guards = bool(self._guarded)

    def covers(self, uri: str) -> bool:
        """Whether the config has decided on a URI, or on a template."""
        return resources.scheme_of(uri) in self._guarded or bool(self._fitting(uri))

    def labels(self, uri: str) -> set[str]:
        return {label for entry, _ in self._fitting(uri) for label in entry.labels}

    def check(self, request: Request) -> list[Resource]:
        """The records that a request names. Raises `Refused` if a guard objects."""
        if request.kind in ("resource", "subscription"):
            return self.touched_by(request.name)
        if not (entry := self._completed(request)):
            return []
        # The variables that are already filled in say where the server looks.
        check_spelling(request.params, ("context", "argument"))
        check_spelling(object_at(request.params, "context"), ("arguments",))
        check_spelling(object_at(request.params, "argument"), ("name",))
        filled: Json = object_at(object_at(request.params, "context"), "arguments")
        return _touched(entry, [pair for pair in filled.items() if pair[1] != ""])

    def touched_by(self, uri: str) -> list[Resource]:
        """The records that a URI names. Raises `Refused` if a guard objects."""
        if resources.scheme_of(uri) not in self._guarded:
            return []
        fitting = self._fitting(uri, as_template=False)
        found = [resource for entry, values in fitting for resource in _touched(entry, values)]
        for entry, values in fitting:
            for name in entry.args.keys() - dict(values).keys():
                if not entry.args[name].optional:
                    raise Refused("schema.guarded_missing", f"the URI must give {name!r}.")
        if not fitting or _REDIRECTING.search(unquote(uri)):
            raise self._unknown(uri)
        return found

    def guards_completion(self, request: Request) -> bool:
        entry = self._completed(request)
        return bool(entry and str(object_at(request.params, "argument").get("name")) in entry.args)

    def touched_by_completion(self, request: Request, value: object) -> list[Resource]:
        """The same, for a value that the server suggests."""
        entry, name = self._completed(request), object_at(request.params, "argument").get("name")
        return _touched(entry, [(str(name), value)]) if entry else []

    def _completed(self, request: Request) -> ResourceSettings | None:
        is_completion = request.kind == "resource_completion"
        if not is_completion or resources.scheme_of(request.name) not in self._guarded:
            return None
        if request.name not in self._declared:
            raise self._unknown(request.name)
        return self._declared[request.name]

    def _fitting(
        self, uri: str, as_template: bool = True
    ) -> list[tuple[ResourceSettings, list[tuple[str, str]]]]:
        """The server may choose any template that fits, but a fixed URI comes before them all."""
        if uri in self._declared and (as_template or "{" not in uri):
            return [(self._declared[uri], [])]
        return [
            (entry, values)
            for key, entry in self._declared.items()
            if len(uri) <= MAX_URI_LENGTH
            and (values := resources.parsed(key).values_in(uri)) is not None
        ]

    def _unknown(self, uri: str) -> Refused:
        scheme = resources.scheme_of(uri)
        known = ", ".join(key for key in self._declared if resources.scheme_of(key) == scheme)
        return Refused(
            "schema.unknown_uri",
            f"the URI cannot be checked. With no . or .. step, it must fit one of: {known}.",
            "if the server has another template, declare it in the server's `resources` table",
        )


def _touched(entry: ResourceSettings, values: Iterable[tuple[str, object]]) -> list[Resource]:
    found = []
    for name, value in values:
        if isinstance(argument := entry.args.get(name), NameArgument):
            NameGuard(lift=argument.lift).check(value)
        elif argument is not None:
            found.append(record(argument.type, value, argument.access))
    return found
