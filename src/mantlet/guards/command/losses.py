"""Commands that lose work even inside the project. A client asks about these; no server does."""

import os
import re
from collections.abc import Iterator

from mantlet.guards.command import searches
from mantlet.guards.command.places import holds_data, resolved
from mantlet.guards.path.resolve import contains
from mantlet.guards.shell.reader import UNKNOWN, Command, Effect, Reading
from mantlet.guards.sql.statement import harms
from mantlet.model import Held

_BUILD_OUTPUT = re.compile(
    r"node_modules|bower_components|__pycache__|build|_build|dist|out|target|obj|coverage|htmlcov"
    r"|\.?venv|DerivedData|cmake-build-\w+|.*\.(?:egg-info|dist-info|py[co]|o|class|tsbuildinfo)"
    r"|\.(?:cache|coverage|eggs|gradle|hypothesis|next|nox|nuxt|nyc_output|output|parcel-cache|tox"
    r"|svelte-kit|turbo|vite|DS_Store|(?:mypy|pytest|ruff)_cache)"
)
"""Names of what a build or a test run makes again."""

_GIT = r"git (?:-[Cc] \S+ |--\S+ )*"
_COMMANDS = {
    "it would discard work that Git has no copy of.": (
        rf"{_GIT}(?:reset (?:.* )?--hard|stash (?:drop|clear))",
        rf"{_GIT}(?:reflog expire|filter-branch|filter-repo)",
        rf"{_GIT}(?:checkout|switch) (?:.* )?(?:-f|--force|--discard-changes)",
        rf"{_GIT}(?:checkout|restore(?! --staged \S+\Z)) (?:.* )?(?:\./?|:/)",
        rf"{_GIT}branch (?:.* )?-D",
    ),
    "it would overwrite or delete a remote's history.": (
        rf"{_GIT}push (?:.* )?(?:-[uvq]?[fd][uvq]?|--force|--delete|--mirror|--prune|[+:]\S+)",
        r"gh (?:repo|release) delete",
    ),
    "it would delete a database, a volume or something that is deployed.": (
        r"dropdb|mysqladmin (?:.* )?drop|redis-cli (?:.* )?(?i:flushall|flushdb)",
        r"(?:docker|podman) (?:volume (?:rm|prune)|system prune)",
        r"(?:docker|podman)[ -]compose(?=.* down ) (?:.* )?(?:-v|--volumes)",
        r"(?:terraform|tofu|pulumi|cdk) (?:.* )?-?destroy|helm (?:.* )?(?:uninstall|delete)",
        r"(?:kubectl|gcloud|az) (?:.* )?delete|aws (?:.* )?(?:(?:delete|terminate)-\S+|s3 r[bm])",
    ),
    "it would stop the machine.": (r"shutdown|reboot|poweroff|halt",),
}
"""By message, how the commands start."""
_COMPILED = {
    message: re.compile(rf"(?:{'|'.join(starts)})(?!\S)") for message, starts in _COMMANDS.items()
}
_DATABASE_CLIENTS = frozenset({"sqlite3", "psql", "mysql", "mariadb", "duckdb"})
_DRY_RUN = re.compile(
    rf"{_GIT}(?:clean|rm) (?:.* )?(?:-[dfxXr]*n[dfxXr]*|--dry-run|--cached)(?!\S)"
)


def objections(reading: Reading) -> Iterator[Held]:
    """Why a person should see the command first."""
    for command in reading.commands:
        for message, starts in _COMPILED.items():
            if starts.match(command.line):
                yield Held("agent.destructive", message)
        for word in searches.options(command) if command.program in _DATABASE_CLIENTS else ():
            for harm in harms.in_text(word, "any", or_text=True):
                if harm.rule == "sql.destructive":
                    yield Held("agent.destructive", harm.message)
        for effect in command.effects:
            if _deletes_many(command, effect) and not _is_rebuilt(command, effect, reading):
                name = (effect.target or effect.partial).replace(UNKNOWN, "*") or "*"
                message = f"it would delete all of {name}, which is not known to be build output."
                yield Held("agent.destructive", message)


def _deletes_many(command: Command, effect: Effect) -> bool:
    if effect.action != "delete" or command.program in ("mv", "rmdir"):
        return False
    if _DRY_RUN.match(command.line) or command.line.startswith("git mv "):
        return False
    if effect.target is None:
        return True
    if effect.is_glob:
        return effect.recursive or effect.target.endswith(("/*", "/*.*"))
    return effect.recursive and not holds_data(resolved(effect.target))


def _is_rebuilt(command: Command, effect: Effect, reading: Reading) -> bool:
    """Whether all that goes is build output: by its own name, or by what a search looks for."""
    if effect.target is None and not effect.recursive and not searches.folders_of_finds(reading):
        return True  # one file, as in `rm "$log"`
    finders = [run for run in reading.commands if run.program == "find"]
    feeding = [
        finder
        for finder in finders
        if finder == command or effect.target is None or f" {command.program} " in finder.line
    ]
    if feeding and (command in finders or any(UNKNOWN in word for word in command.words)):
        return all(searches.seeks_only(_BUILD_OUTPUT, finder) for finder in feeding)
    if effect.target is None:
        return False
    path = resolved(effect.target).path
    # The project itself may lie in a folder that is called `build`.
    start = os.path.realpath(command.cwd or "/")
    is_below = path != start and contains(start, path) and start != "/"
    names = os.path.relpath(path, start).split(os.sep) if is_below else [path.removesuffix("/*")]
    is_repository = os.path.lexists(os.path.join(path, ".git"))
    return not is_repository and any(_BUILD_OUTPUT.fullmatch(os.path.basename(n)) for n in names)
