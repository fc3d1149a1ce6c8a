"""Prints the public surface of the Mantlet that it imports, as JSON.

python surface.py everything   on the release, whose internals it reads
python surface.py used FILE    runs that program, and prints the arguments that it passed
python surface.py NAME...      the signatures of these names, on any version
"""

import ast
import functools
import inspect
import json
import pkgutil
import runpy
import sys

MODULES = ["mantlet", "mantlet.guards", "mantlet.dlp", "mantlet.middleware", "mantlet.sandbox"]
IN_THE_MANUAL = ["mantlet.egress:EgressProxy", "mantlet.model:SetupError"]
# Nobody imports these, but public functions hand them out.
HANDED_OUT = [
    "mantlet.egress.proxy:EgressDecision",
    "mantlet.guards.path:Entry",
    "mantlet.guards.path:Listing",
    "mantlet.guards.url:Target",
    "mantlet.model:Caller",
    "mantlet.model:Finding",
    "mantlet.sandbox.library:BlockingSandbox",
]
find = pkgutil.resolve_name


def members(thing):
    if not inspect.isclass(thing):
        return []
    return [name for name in vars(thing) if not name.startswith("_")]


def public_names():
    names = [f"{module}:{name}" for module in MODULES for name in find(module).__all__]
    names += IN_THE_MANUAL
    return names + [f"{name}.{member}" for name in names for member in members(find(name))]


def signature(thing):
    """By parameter: its position, if it can be given by one, and its default."""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        parameter.name: {
            "position": None if parameter.kind is parameter.KEYWORD_ONLY else position,
            "default": _default(parameter.default),
        }
        for position, parameter in enumerate(parameters)
        if parameter.name != "self"
    }


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, str | int | float | None) else "optional"


def used(program):
    """Python functions are watched. What is built in C, as a struct is, is read from the text."""
    passed = {}

    def watch(owner, attribute, name):
        function = getattr(owner, attribute)

        @functools.wraps(function)
        def watched(*args, **kwargs):
            if sys._getframe(1).f_code.co_filename == program:
                given = inspect.signature(function).bind(*args, **kwargs).arguments
                passed.setdefault(name, []).extend(given)
            return function(*args, **kwargs)

        setattr(owner, attribute, watched)

    with open(program, encoding="utf-8") as file:
        calls = [node for node in ast.walk(ast.parse(file.read())) if isinstance(node, ast.Call)]
    for name in public_names():
        module, _, path = name.partition(":")
        owner, _, last = path.rpartition(".")
        thing = find(name)
        if inspect.isfunction(thing):
            watch(find(f"{module}:{owner}"), last, name)
        elif inspect.isclass(thing) and inspect.isfunction(thing.__init__):
            watch(thing, "__init__", name)
        else:
            own = [call for call in calls if getattr(call.func, "id", None) == last]
            passed[name] = [keyword.arg for call in own for keyword in call.keywords]
    runpy.run_path(program, run_name="__main__")
    return passed


def commands(parser):
    """By command: every spelling of each flag, and each word that may be chosen."""
    words = []
    for action in parser.arguments:
        if action.dest != "help" and not isinstance(action.choices, dict):
            words += [*action.option_strings, *(action.choices or ())]
    found = {parser.prog: words} if words or not parser.commands else {}
    for command in parser.commands.values():
        found |= commands(command)
    return found


def everything():
    from mantlet.app.expectations_file import Expectation
    from mantlet.console.server import application
    from mantlet.relay.fronts import http

    from mantlet.cli import COMMANDS, parser_for
    from mantlet.config.auth import AuthSettings
    from mantlet.identity import challenge

    texts = [getattr(node, "value", 0) for node in ast.walk(ast.parse(inspect.getsource(http)))]
    auth = AuthSettings(issuer="https://id.example.com", audience="https://mcp.example.com/mcp")
    return {
        "names": {name: signature(find(name)) for name in public_names()},
        "attributes": [
            *(member for name in HANDED_OUT for member in members(find(name))),
            *vars(find("mantlet:Refused")("rule", "message")),
        ],
        "commands": commands(parser_for(list(COMMANDS))),
        "policy test keys": Expectation.__struct_fields__,
        "routes": [
            *(text for text in texts if isinstance(text, str) and text.startswith("/")),
            *challenge.ProtectedResource(auth).metadata_paths,
        ],
        "console routes": [
            [route.method, route.resource.canonical]
            for route in application(None, None).router.routes()
        ],
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["everything"]:
            print(json.dumps(everything()))
        case ["used", program]:
            print(json.dumps(used(program)))
        case names:
            print(json.dumps({name: signature(find(name)) for name in names}))
