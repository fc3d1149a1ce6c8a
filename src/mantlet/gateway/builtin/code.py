"""The `code` server: runs each piece of Python or shell in a sandbox of its own."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from msgspec import Struct

from mantlet.gateway.builtin.server import BuiltinServer, Tool, success
from mantlet.model import Admission, Json
from mantlet.protocol import strict
from mantlet.sandbox import watching
from mantlet.sandbox.contract import SCRATCH, Job, Kind, Limit, Limits, Run
from mantlet.sandbox.pool import Pool


class _Offer(Struct, frozen=True):
    kind: Kind
    argument: str
    about_argument: str
    summary: str


_OFFERS = {
    "run_python": _Offer(
        "python", "code", "A whole program. Print what you want to see.", "Run a Python program."
    ),
    "run_shell": _Offer("shell", "command", "One or more lines of shell.", "Run a shell command."),
    "run_data_transform": _Offer(
        "transform",
        "code",
        "Python that reads the variable `input_data` and assigns `result`.",
        "Run Python on `input_data`, and return the JSON value of its variable `result`.",
    ),
}
_REMEDIES: dict[Limit, str] = {
    "memory": "Work on less data at a time.",
    "cpu": "Do less in one call.",
    "processes": "Start fewer at once.",
    "output": "The rest was cut off. Print or return less.",
    "time": "Do less in one call.",
    "disk": "Write less, or delete files as you go.",
}
_PATIENCE_SECONDS = 45
"""How long a call waits for its tier to be prepared. Many clients give up after 60 s."""
_INPUT_DATA = {"input_data": {"description": "Any JSON value.", "default": None}}
_RESULT = {"result": {"description": "Null if the run failed."}}
_OUTCOME = {
    "stdout": {"type": "string"},
    "stderr": {"type": "string"},
    "exit_code": {"type": "integer"},
    "limit": {"enum": [*get_args(Limit), None], "description": "The limit that ended the run."},
}


class CodeServer(BuiltinServer):
    """Has a tool for each kind of code, with a pool of sandboxes behind it."""

    def __init__(self, pools: Mapping[str, Pool], held: contextlib.AsyncExitStack) -> None:
        """`pools` has one for each tool, by its name. Closing `held` closes them."""
        super().__init__("mantlet-code", [_tool(name, pools[name]) for name in _OFFERS])
        self._held = held

    async def close(self) -> None:
        await self._held.aclose()


def _tool(name: str, pool: Pool) -> Tool:
    offer, limits = _OFFERS[name], pool.tier.spec.limits
    is_transform = offer.kind == "transform"
    watcher = watching.Watcher(limits)

    async def handler(call: Admission) -> Json:
        call.progress.notes["tier"] = pool.name
        data = call.request.arguments.get("input_data") if is_transform else None
        code: Any = call.request.arguments.get(offer.argument)  # the pool refuses all but text
        try:
            run = await pool.run(Job(offer.kind, code, data), _PATIENCE_SECONDS)
        finally:
            if pool.tier.unenforced:  # known only once the tier is prepared
                call.progress.notes["unenforced"] = " ".join(pool.tier.unenforced)
        call.progress.notes |= watching.notes(run)
        call.progress.findings += watcher.findings(run)
        structured = {field: getattr(run, field) for field in outcome}
        text = "\n".join(_told(run, limits, is_transform=is_transform)) or "(no output)"
        return success(text, structured) | {"isError": _has_failed(run)}

    arguments: Json = {offer.argument: {"type": "string", "description": offer.about_argument}}
    outcome = _OUTCOME | (_RESULT if is_transform else {})
    return Tool(
        name=name,
        description=" ".join(_described(offer, pool)),
        input_schema={
            "type": "object",
            "properties": arguments | (_INPUT_DATA if is_transform else {}),
            "required": [offer.argument],
            "additionalProperties": False,
        },
        output_schema={"type": "object", "properties": outcome, "required": list(outcome)},
        annotations={"readOnlyHint": True, "openWorldHint": False},
        handler=handler,
    )


def _described(offer: _Offer, pool: Pool) -> Iterator[str]:
    spec = pool.tier.spec
    if offer.kind not in pool.tier.kinds:
        yield f"Not available: the {pool.name} sandbox runs only Python. Use run_python."
        return
    yield offer.summary
    yield "Each call gets a fresh sandbox with no network, and nothing is kept for the next."
    yield f"It starts in {SCRATCH}, where it can write."
    if spec.inputs:
        yield f"It can read these folders: {', '.join(spec.inputs)}."
    else:
        yield "It sees none of the user's files."
    if spec.python:
        yield f"Python has the packages installed for {spec.python}; no more can be installed."
    elif pool.name == "wasm":
        yield "Python has part of the standard library, and no packages, threads or processes."
    else:
        yield "Count on Python's standard library only; no package can be installed."
    shown: tuple[Limit, ...] = ("time", "cpu", "memory", "disk", "output")
    yield f"Limits: {', '.join(watching.in_words(limit, spec.limits) for limit in shown)}."


def _has_failed(run: Run) -> bool:
    return bool(run.exit_code or run.limit)


def _told(run: Run, limits: Limits, *, is_transform: bool) -> Iterator[str]:
    """Our own words come first, where a client that shortens the text keeps them."""
    if run.limit:
        value = watching.in_words(run.limit, limits)
        yield f"The run hit its {run.limit} limit: {value}. {_REMEDIES[run.limit]}"
    elif run.exit_code:
        yield f"The run failed with exit code {run.exit_code}."
    elif is_transform:
        yield strict.dumps(run.result).decode()
    if run.stdout:
        yield f"stdout:\n{run.stdout}" if is_transform or _has_failed(run) else run.stdout
    if run.stderr:
        yield f"stderr:\n{run.stderr}"
