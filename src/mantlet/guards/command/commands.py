"""Commands that are objected to for what they are, whichever files they name."""

import re
from collections.abc import Iterator

from mantlet.guards.shell.reader import UNKNOWN, Reading
from mantlet.model import Held, Refused

_GAP = r"""["',\s\[(]+"""
"""Between two words: on a command line, or in a list in a program."""
_DECIDING = (
    rf"(?:approvals{_GAP}(?:approve|deny|revoke|show|secret|\0)"
    # With no action, it offers to accept what waits.
    rf"|pins(?!{_GAP}(?:(?:-c|--config)(?:=|{_GAP})\S+{_GAP})?(?:list|diff|export)\b)"
    rf"|callers{_GAP}(?:reset|restore|suspend|\0)|audit{_GAP}(?:prune|checkpoint|\0)"
    rf"|keys{_GAP}(?:create|revoke|\0)"
    rf"|allow|doctor(?:{_GAP}\S+)*?{_GAP}(?:--f(?:ix?)?|\S*\0)"
    rf"|encryption(?:{_GAP}\S+)*?{_GAP}(?:--r[a-z]*|\S*\0)"
    # `run` and `serve` take a person's answer from whoever talks to them.
    r"|login|logout|init|console|hook|exec|run|serve)(?![\w./-])(?! (?:--help|-h|--dry-run)\s*\Z)"
)
_MANTLET = r"mantlet(?:\.exe|\.cli|\.__main__|[@=\[]\S*)?"
_RUNS_MANTLET = re.compile(
    rf"{_MANTLET}{_GAP}(?:-- )?{_DECIDING}|(?:^|-m ?|uvx ){_MANTLET} \S*\0"
    r"|^\S* (?:approvals (?:approve|deny)|pins accept|callers (?:reset|restore))"  # by any name
    r"|(?:import|from) mantlet\.(?:cli|admin|store|controls|hooks)\b|from mantlet import cli"
    rf"|\b(?:uninstall|tool (?:install|upgrade)) (?:\S+ )*?{_MANTLET}(?!\S)"
)
_ONLY_QUOTES = re.compile(r"(?:git|gh) (?!-c |alias )")
"""Programs that cannot be read in full, but whose words are often prose."""

_APPROVABLE = ("agent.destructive", "agent.runs_later", "agent.too_many_files", "agent.unreadable")

_OWN = "it would run one of Mantlet's deciding commands, or remove it. Ask the user to do that."
_SHOWS = "it would print credentials. Ask the user for what you need."
_LATER = "it would change what is run later."
_UNHOOKED = "it would start an agent without its hooks."
_ERASES = "it would erase a disk."

_COMMANDS: dict[tuple[type[Refused], str, str], tuple[str, ...]] = {
    (Refused, "path.credential", _SHOWS): (
        r"gh auth (?:token|status .*(?:-t|--show-token))",
        r"git credential(?:-\S+)? (?:.* )?(?:fill|get)",
        r"aws (?:.* )?configure (?:export-credentials|get \S*(?:secret|token)\S*)",
        r"gcloud (?:.* )?print-(?:access|identity)-token",
        r"p?npm config get \S*_(?:auth|password)\S*",
        r"az account get-access-token",
        r"kubectl config view .*--raw",
        r"gpg2? (?:.* )?--export-secret\S*",
        r"security (?:find-\w+-password|dump-keychain)",
        r"secret-tool (?:lookup|search)",
    ),
    (Held, "agent.runs_later", _LATER): (
        r"crontab(?! -l\Z)",
        r"systemctl (?:.* )?(?:enable|edit|link)",
        r"launchctl (?:load|bootstrap|submit)",
        r"(?:claude|codex|gemini) (?:mcp|plugins?|extensions?|hooks|config|features) "
        r"(?:add\S*|remove|install|uninstall|link|enable|disable|set)",
    ),
    (Held, "agent.runs_later", _UNHOOKED): (
        r"claude .*(?:disableAllHooks|--bare|--setting-sources)\S*",
        r"codex .*(?:--disable[ =]\w*hooks|hooks ?= ?false)",
    ),
    (Held, "agent.destructive", _ERASES): (r"mkfs\S*|wipefs|blkdiscard|diskutil erase\w+",),
}
"""By objection, how the commands start that it is raised to."""
_COMPILED = {
    objection: re.compile(rf"(?:{'|'.join(starts)})(?!\S)")
    for objection, starts in _COMMANDS.items()
}


def objections(reading: Reading, texts: list[str]) -> Iterator[Refused]:
    """`texts` are the commands as they were sent, with any code that a program is given."""
    for command in reading.commands:
        line = command.line
        may_run_it = command.is_opaque and not _ONLY_QUOTES.match(line)
        if (may_run_it or command.program == "mantlet") and _RUNS_MANTLET.search(line):
            yield Refused("agent.own_command", _OWN)
        elif may_run_it and texts:
            if any(_RUNS_MANTLET.search(text.replace(UNKNOWN, "")) for text in texts):
                yield Refused("agent.own_command", _OWN)
            texts = []
        for (kind, rule, message), starts in _COMPILED.items():
            if starts.match(line):
                yield kind(rule, message)


def once_approved(objections: list[Refused]) -> list[Refused]:
    """Those that remain against a command which the config has approved word for word."""
    return [found for found in objections if found.rule not in _APPROVABLE]
