"""Tells the model how a run ended. Some clients show it only the text, some only the structure."""

from collections.abc import Iterator

from mantlet.gateway.builtin.code.outputs import Outputs
from mantlet.model import Json
from mantlet.protocol import strict
from mantlet.sandbox.contract import Limit, Limits, Run
from mantlet.sandbox.watching import in_words

_REMEDIES: dict[Limit, str] = {
    "memory": "Work on less data at a time.",
    "cpu": "Do less in one call.",
    "processes": "Start fewer at once.",
    "output": "The rest was cut off. Print or return less.",
    "time": "Do less in one call.",
    "disk": "Write less, or delete files as you go.",
}
# This process cannot know what another had, so every first call says so.
_NEW_SESSION = (
    "This is a new session, which started empty. If you used its name before, those variables and "
    "files are gone: that session has ended, Mantlet was restarted or reconfigured, or another "
    "replica took this call."
)
_ENDED = "The session has ended, because {}. Its variables and files are gone."


def result_of(run: Run, outputs: Outputs, limits: Limits, *, is_transform: bool) -> Json:
    """The result of `tools/call`."""
    about_session = list(_about_session(run))
    about_files = [*run.notes, *outputs.notes]
    files = [{"file": one["name"], "size": one["size"], "uri": one["uri"]} for one in outputs.links]

    structured: Json = {
        "stdout": run.stdout,
        "stderr": run.stderr,
        "exit_code": run.exit_code,
        "limit": run.limit,
        **({"result": run.result} if is_transform else {}),
    }
    optional = {
        "value": run.value,
        "background": run.background,
        "notes": about_session + about_files,
        "files": files,
    }
    structured |= {key: value for key, value in optional.items() if value}

    # Our own words come first, where a client that shortens the text keeps them.
    outcome = list(_outcome(run, limits, is_transform=is_transform)) or ["(no output)"]
    texts = ["\n".join(about_session + outcome)]
    # Before 2025-06-18, MCP has no links, and only this says which URI is which file.
    listed = ["File {file} ({size} bytes): {uri}".format(**file) for file in files]
    if about_files or listed:
        texts.append("\n".join(about_files + listed))
    content = [*({"type": "text", "text": text} for text in texts), *outputs.images, *outputs.links]
    return {"content": content, "isError": _has_failed(run), "structuredContent": structured}


def _has_failed(run: Run) -> bool:
    return bool(run.exit_code or run.limit)


def _about_session(run: Run) -> Iterator[str]:
    if run.is_new_session:
        yield _NEW_SESSION
    if run.session_ended:
        yield _ENDED.format(run.session_ended)


def _outcome(run: Run, limits: Limits, *, is_transform: bool) -> Iterator[str]:
    if run.limit:
        value = in_words(run.limit, limits)
        yield f"The run hit its {run.limit} limit: {value}. {_REMEDIES[run.limit]}"
    elif run.exit_code:
        yield f"The run failed with exit code {run.exit_code}."
    elif is_transform:
        yield strict.dumps(run.result).decode()
    if run.stdout:
        yield f"stdout:\n{run.stdout}" if is_transform or _has_failed(run) else run.stdout
    if run.value:
        yield f"value:\n{run.value}" if run.stdout else run.value
    if run.stderr:
        yield f"stderr:\n{run.stderr}"
    if run.background:
        yield f"printed meanwhile by what earlier calls left running:\n{run.background}"
