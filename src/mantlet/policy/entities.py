"""Callers and resources as Cedar entities. Names travel as JSON data, never as Cedar text."""

from collections.abc import Callable

from mantlet.model import Caller, Json, Resource


def uid(kind: str, name: str) -> Json:
    return {"type": kind, "id": name}


def of_caller(caller: Caller) -> Json:
    return {
        "uid": uid("User", caller.subject),
        "attrs": {"scopes": sorted(caller.scopes), "client": caller.client},
        "parents": [uid("Team", team) for team in sorted(caller.teams)],
    }


def of_resource(resource: Resource) -> list[Json]:
    """The resource's entity, then any ancestor that has attributes or parents of its own."""
    return _BY_KIND[resource.kind](resource.name)


def tool(server: str, name: str) -> Resource:
    return Resource("tool", f"{server}/{name}", "call")


def _tool(name: str) -> list[Json]:
    # A tool's name may hold a slash, but a server's cannot.
    server, _, own = name.partition("/")
    return [{"uid": uid("Tool", name), "attrs": {"name": own}, "parents": [uid("Server", server)]}]


_BY_KIND: dict[str, Callable[[str], list[Json]]] = {"tool": _tool}
