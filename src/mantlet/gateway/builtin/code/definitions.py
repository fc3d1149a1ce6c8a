"""What the model is told of each tool: its arguments, its result, and what its sandbox has."""

from collections.abc import Iterator
from typing import get_args

from msgspec import Struct

from mantlet.gateway.builtin.code.inputs import MOST_PROJECT_FILES, NO_ROOTS
from mantlet.guards.path.guard import PathJail
from mantlet.model import Json
from mantlet.sandbox.contract import SCRATCH, Kind, Limit
from mantlet.sandbox.packages.wanted import described
from mantlet.sandbox.pool import Pool
from mantlet.sandbox.watching import in_words


class Offer(Struct, frozen=True):
    """One tool, and the argument that holds its code."""

    kind: Kind
    argument: str
    about_argument: str
    summary: str


OFFERS = {
    "run_python": Offer(
        "python",
        "code",
        "A whole program, or the next cell of a session.",
        "Run Python as in a notebook: you get what it prints and the value of its last "
        "expression, and `await` works at the top level. There are no % or ! commands.",
    ),
    "run_shell": Offer("shell", "command", "One or more lines of shell.", "Run a shell command."),
    "run_data_transform": Offer(
        "transform",
        "code",
        "Python that reads the variable `input_data` and assigns `result`.",
        "Run Python on `input_data`, and return the JSON value of its variable `result`.",
    ),
}
_STRING = {"type": "string"}
_OUTCOME = {
    "stdout": _STRING,
    "stderr": _STRING,
    "exit_code": {"type": "integer"},
    "limit": {"enum": [*get_args(Limit), None], "description": "The limit that ended the run."},
}
_FILE = {"file": _STRING, "size": {"type": "integer"}, "uri": _STRING}
_IF_ANY = {
    "value": _STRING | {"description": "The value of the last expression."},
    "background": _STRING | {"description": "Output of what earlier calls left running."},
    "notes": {"type": "array", "items": _STRING},
    "files": {"type": "array", "items": {"type": "object", "properties": _FILE}},
}


def input_schema(offer: Offer, jail: PathJail | None) -> Json:
    """`jail` holds the project's files, if any are open to this tool."""
    arguments: Json = {offer.argument: _STRING | {"description": offer.about_argument}}
    if offer.kind == "transform":
        arguments["input_data"] = {"description": "Any JSON value.", "default": None}
    else:
        arguments |= _optional_arguments(jail)
    return {
        "type": "object",
        "properties": arguments,
        "required": [offer.argument],
        "additionalProperties": False,
    }


def output_schema(offer: Offer) -> Json:
    """Describes what `results.result_of` returns."""
    if offer.kind == "transform":
        always = _OUTCOME | {"result": {"description": "Null if the run failed."}}
        return {"type": "object", "properties": always, "required": list(always)}
    return {"type": "object", "properties": _OUTCOME | _IF_ANY, "required": list(_OUTCOME)}


def description(offer: Offer, pool: Pool, jail: PathJail | None, idle_seconds: float) -> str:
    """It comes from the config alone, so a client that pins it sees no change between starts."""
    if offer.kind not in pool.tier.kinds:
        return f"Not available: the {pool.name} sandbox runs only Python. Use run_python."
    spec = pool.tier.spec
    shown: tuple[Limit, ...] = ("time", "cpu", "memory", "disk", "output")
    return " ".join(
        [
            offer.summary,
            *_about_keeping(offer, pool, idle_seconds),
            *_about_files(offer, pool, jail),
            _about_packages(pool),
            f"Limits: {', '.join(in_words(limit, spec.limits) for limit in shown)}.",
        ]
    )


def _optional_arguments(jail: PathJail | None) -> Json:
    by_name = {"type": "object", "additionalProperties": _STRING}
    project = f"Not available: {NO_ROOTS}"
    if jail is not None:
        project = (
            f"Paths of files in {' or '.join(jail.roots)} to copy into the working folder. Each "
            "keeps its relative path, such as data/sales.csv. The originals never change."
        )
    return {
        "session": _STRING
        | {"description": "A name that you choose. Calls with one name share variables and files."},
        "end_session": {"type": "boolean", "description": "End the session after this call."},
        "files": by_name
        | {"description": "Text files to put into the working folder, from name to text."},
        "files_base64": by_name | {"description": "The same for bytes, from name to base64."},
        "project_files": {
            "type": "array",
            "items": _STRING,
            "maxItems": MOST_PROJECT_FILES,
            "description": project,
        },
    }


def _about_keeping(offer: Offer, pool: Pool, idle_seconds: float) -> Iterator[str]:
    if offer.kind == "transform" or not pool.tier.has_sessions:
        yield "Each call gets a fresh sandbox with no network, and nothing is kept for the next."
        if offer.kind != "transform":
            yield f"The {pool.name} sandbox has no sessions."
        return
    yield "The sandbox has no network. Without `session`, nothing is kept for the next call."
    yield (
        "With it, variables and files stay until it hits a limit or has no call for "
        f"{idle_seconds:g} s. You are told if a session is new or was lost."
    )


def _about_files(offer: Offer, pool: Pool, jail: PathJail | None) -> Iterator[str]:
    yield f"It starts in {SCRATCH}, where it can write."
    has_files = offer.kind != "transform" and pool.tier.has_files
    if has_files:
        yield (
            "Figures and the PNG or JPEG files that it writes there come back as images, and other "
            "new files as resource links."
        )
    elif offer.kind != "transform":
        yield f"No files go into the {pool.name} sandbox, or come out of it."
    if inputs := pool.tier.spec.inputs:
        yield f"It can read these folders: {', '.join(inputs)}."
    if has_files and jail is not None:
        yield "To work on a file of the project, name it in `project_files`."
    elif not inputs:
        yield "It sees none of the user's files."


def _about_packages(pool: Pool) -> str:
    spec = pool.tier.spec
    if spec.packages:
        return described(spec.packages)
    if spec.python:
        return f"Python has the packages installed for {spec.python}; no more can be installed."
    if pool.name == "wasm":
        return "Python has part of the standard library, and no packages, threads or processes."
    return "Count on Python's standard library only; no package can be installed."
