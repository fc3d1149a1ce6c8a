"""Whether a client's hook is installed, and whether the client really runs it."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from mantlet.admin.clients import ClientConfig, hooks
from mantlet.admin.clients.hooks import Installed
from mantlet.admin.clients.reading import decode, read_settings, value_at
from mantlet.admin.doctor.findings import RUN, Diagnosis, some_of
from mantlet.config import Config
from mantlet.config.hooks import load_for_hooks, user_config
from mantlet.controls.policy.stage import PolicyStage
from mantlet.hooks.client import ANSWER_SECONDS
from mantlet.hooks.fired import last_fired
from mantlet.model import SetupError, object_at
from mantlet.sandbox.probing import Probe
from mantlet.store import StoreError, is_unmade, open_store

_UNGUARDED = "its own shell, file and web tools bypass Mantlet"
_FILTER = (
    "Without `mantlet exec`, hooks are a filter, not a sandbox: a script or program that the agent "
    "runs can read your credentials and reach the network unseen."
)


async def check_hooks(file: ClientConfig, sandbox: Probe | None) -> list[Diagnosis]:
    """`file` is where the client keeps its hooks, and `sandbox` the tier that `exec` uses."""
    installed = hooks.find(file, file.text)
    init = (shlex.join(("mantlet", "init", "--client-config", file.file)),)
    if not installed:
        # Not "fix": hooks are a choice, and a set-up that needed no action still needs none.
        message = f"{file.client.name} has no hook of Mantlet's, so {_UNGUARDED}."
        return [Diagnosis("note", "hook.missing", message, RUN, init)]
    is_by_init = all(hook.is_by_init for hook in installed)
    remedy = RUN if is_by_init else "Take out the entries for it that you wrote, and run:"
    problems = [
        *(Diagnosis("fix", *found, remedy, init) for found in _broken(file, installed)),
        *_switched_off(file, installed),
        *_untrusted(file, installed),
    ]
    try:
        config = load_for_hooks(_config_of(installed[0]))
        PolicyStage(config)  # the helper does not start unless the policy loads
        findings = problems or [_firing(file, await _last_fired(file, config))]
    except (SetupError, StoreError) as error:
        message = "The hook denies every call, since its config, policy or state cannot be used."
        return [*problems, Diagnosis("fix", "hook.config", message, str(error))]
    if config.settings.hooks.exec and sandbox and sandbox.status == "unavailable":
        message = "Every command of the agent fails, since `mantlet exec` cannot start its sandbox."
        return [*findings, Diagnosis("fix", "hook.exec", message, f"The cause: {sandbox.detail}")]
    if config.settings.hooks.exec:
        message = "The hook has the agent's commands run under `mantlet exec`."
        return [*findings, Diagnosis("ok", "hook.exec", message)]
    if sandbox and sandbox.status == "unavailable":  # with `exec`, every command would fail
        fix = "`mantlet exec` needs the namespace sandbox, which does not start here."
        return [*findings, Diagnosis("note", "hook.filter", _FILTER, fix)]
    file_to_edit = config.file or user_config()
    fix = f"To confine its commands, which then lose your logins too, add to {file_to_edit}:"
    return [*findings, Diagnosis("note", "hook.filter", _FILTER, fix, ("[hooks]", "exec = true"))]


def _broken(file: ClientConfig, installed: list[Installed]) -> Iterator[tuple[str, str]]:
    settings = hooks.settings_of(file.client)
    covered = {hook.event for hook in installed if hook.sees_all}
    if missing := [event for event in settings.events if event not in covered]:
        yield "hook.partial", f"The hook does not see all of these events: {some_of(missing)}."
    for program in dict.fromkeys(hook.executable for hook in installed):
        if "$" not in program and not shutil.which(os.path.expanduser(program)):
            yield "hook.no_mantlet", f"The Mantlet that the hook starts is not there: {program}."
    least = (ANSWER_SECONDS + 1) * settings.units_per_second
    if any("timeout" in hook.written and not hooks.is_patient(hook, least) for hook in installed):
        message = f"The hook may take {ANSWER_SECONDS} seconds, and the client gives up earlier."
        yield "hook.timeout", message


def _switched_off(file: ClientConfig, installed: list[Installed]) -> Iterator[Diagnosis]:
    settings = hooks.settings_of(file.client)
    documents = dict(_document(file, name) for name in settings.switch_files)
    off = f"{file.client.name} does not run the hook, so {_UNGUARDED}."
    for key, value in settings.off_switches.items():
        path = tuple(key.split("."))
        values = ((place, value_at(document, path)) for place, document in documents.items())
        place, strongest = next((pair for pair in values if pair[1] is not None), ("", None))
        if strongest is value:
            yield Diagnosis("fix", "hook.disabled", off, f"Remove {key} from {place}.")
    names = [hook.written.get("name") or hook.written["command"] for hook in installed]
    for place, document in documents.items():
        listed = value_at(document, (*settings.off_list.split("."),))
        if isinstance(listed, list) and any(name in listed for name in names):
            fix = f"Take it out of {settings.off_list} in {place}."
            yield Diagnosis("fix", "hook.disabled", off, fix)


def _untrusted(file: ClientConfig, installed: list[Installed]) -> Iterator[Diagnosis]:
    """Only that a trust is noted can be seen. Whether it is for this very text shows by firing."""
    if not (name := hooks.settings_of(file.client).trust_file):
        return
    states = object_at(object_at(_document(file, name)[1], "hooks"), "state")
    trusted = {
        (os.path.realpath(key.rsplit(":", 3)[0]), *key.rsplit(":", 3)[1:])
        for key, state in states.items()
        if "\0" not in key
        and value_at(state, ("trusted_hash",))
        and value_at(state, ("enabled",)) is not False
    }
    real = os.path.realpath(file.file)
    if events := [hook.event for hook in installed if (real, *_position(hook)) not in trusted]:
        message = f"The hook is not trusted, or is off, for {some_of(events)}."
        yield Diagnosis("fix", "hook.untrusted", message, hooks.how_to_trust(file.client))


def _position(hook: Installed) -> tuple[str, ...]:
    event = re.sub(r"(?<=.)(?=[A-Z])", "_", hook.event).lower()
    return event, *(str(step) for step in hook.path if isinstance(step, int))


async def _last_fired(file: ClientConfig, config: Config) -> float | None:
    if is_unmade(config.state):
        return None
    with contextlib.closing(open_store(config.state, create=False)) as store:
        return await last_fired(store, hooks.settings_of(file.client).word)


def _firing(file: ClientConfig, fired: float | None) -> Diagnosis:
    fix = f"Restart {file.client.name}, have it use a tool, and run this again."
    fix = " ".join(filter(None, (hooks.how_to_trust(file.client), fix)))
    if fired is None:
        message = "The hook is installed, but has never fired."
        return Diagnosis("note", "hook.silent", message, fix)
    when = f"{datetime.fromtimestamp(fired, UTC):%Y-%m-%d %H:%M} UTC"
    if fired < os.path.getmtime(file.file):
        message = f"The hook was last seen to fire at {when}, and not since this file was changed."
        return Diagnosis("note", "hook.silent", message, fix)
    return Diagnosis("ok", "hook.firing", f"The hook is installed, and last fired at {when}.")


def _config_of(hook: Installed) -> str | None:
    named = re.match(r"(?:-c|--config)[\0=]?([^\0]+)", "\0".join(hook.options))
    return named and os.path.expandvars(named[1])


def _document(file: ClientConfig, name: str) -> tuple[str, Any]:
    """Another of the client's settings files. One that cannot be read sets nothing."""
    folder = "." if name.startswith("./") else os.path.dirname(file.file)
    place = os.path.abspath(os.path.join(folder, name))
    try:
        read = read_settings(place, file.client)
    except SetupError:
        return place, {}
    return place, decode(read.text, read.syntax)
