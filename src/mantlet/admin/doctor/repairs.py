"""What `doctor --fix` does. It only adds protection, and none that is known to stop ordinary work.

A mode, a secret, a sandbox for a server of unknown needs, and hooks that were left out are the
user's own decisions.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from mantlet.admin.clients import versions
from mantlet.admin.clients.locations import project_of
from mantlet.admin.config_edit import FileEdit, Key, value_at, with_value
from mantlet.admin.doctor.findings import RUN, Diagnosis, Subject
from mantlet.admin.doctor.guarded import GuardedServer
from mantlet.admin.unstarted import load_unstarted
from mantlet.config.hooks import is_user_config
from mantlet.config.text import drafted
from mantlet.model import SetupError

Guarded = Sequence[tuple[Subject, GuardedServer]]

_MENDED_BY_INIT = ("server.bypass", "server.outdated", "server.no_mantlet", "package.unpinned")
_HOOKS_MENDED_BY_INIT = ("hook.partial", "hook.timeout", "hook.no_mantlet")


def init_options(subjects: Sequence[Subject], client_files: Sequence[str]) -> list[list[str]]:
    """The options of each run of `mantlet init` that would mend something."""
    runs = []
    for file in dict.fromkeys(subject.file for subject in subjects if subject.file):
        own = [subject for subject in subjects if subject.file == file]
        checks = {
            finding.check
            for subject in own
            for finding in subject.findings
            if _is_for_init(finding)
        }
        # Others may use a project's file, so Mantlet's path goes in only where it is already.
        is_ours = not project_of(file) or any(subject.is_wrapped for subject in own)
        if checks.intersection(_HOOKS_MENDED_BY_INIT):
            runs.append(["--client-config", file])
        elif file in client_files and is_ours and checks.intersection(_MENDED_BY_INIT):
            runs.append(["--client-config", file, "--no-hooks"])
    return runs


def _is_for_init(finding: Diagnosis) -> bool:
    """Not if the user must do something first, or has switched the server off."""
    is_due = finding.level == "fix" or finding.check == "server.outdated"
    return is_due and (finding.fix == RUN or finding.check == "package.unpinned")


def config_edits(guarded: Guarded) -> list[FileEdit]:
    """Only to the user's own config and to one that was named, and only if they then load."""
    edits: dict[str, FileEdit] = {}
    for subject, server in guarded:
        file = server.config.source
        if file is None or not (server.is_asked_for or is_user_config(file)):
            continue
        edit = edits.get(file) or FileEdit.of(file)
        for key, value in _settings(subject, server, edit.after):
            if text := with_value(edit.after, ("servers", server.name, *key), value):
                with suppress(SetupError), drafted({file: text}):
                    load_unstarted(file, server.name)
                    edits[file] = edit = replace(edit, after=text)
    return list(edits.values())


def _settings(subject: Subject, server: GuardedServer, text: str) -> Iterator[tuple[Key, object]]:
    for finding in subject.findings:
        yield from finding.settings
    written = value_at(text, ("servers", server.name, "command"))
    if written and any(finding.check == "package.unpinned" for finding in subject.findings):
        with suppress(versions.NotPinned):
            yield (
                ("command",),
                versions.pinned(written, env=server.settings.env, cwd=server.settings.cwd),
            )
