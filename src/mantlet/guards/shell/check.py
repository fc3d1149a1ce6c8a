"""The guard's walk through one command line. Whatever is in doubt is refused."""

import os
import re
from typing import NamedTuple

from mantlet.guards.path.protected import Protected
from mantlet.guards.shell import builtins, globs, programs
from mantlet.guards.shell.arguments import ArgumentChecks
from mantlet.guards.shell.expand import MANY, OUTPUT, is_pattern, is_untold, plain
from mantlet.guards.shell.files import TouchedFiles, note_program_writes
from mantlet.guards.shell.folders import enter
from mantlet.guards.shell.reading import UNKNOWN
from mantlet.guards.shell.rules import refusal, shown
from mantlet.guards.shell.scanner import NAME
from mantlet.guards.shell.state import Call, Outcome, State
from mantlet.guards.shell.tree import Redirection, Script
from mantlet.guards.shell.walk import Walker
from mantlet.guards.totals import note_writes
from mantlet.model import Resource

_TEXTS = frozenset({"<<", "<<-", "<<<"})
_READS = frozenset({"<", "0<"})
_WRITES = frozenset({">", ">>", ">|", "1>", "1>>", "1>|", "2>", "2>>", "2>|", "&>", "&>>"})
_COPIES = frozenset({">&", "1>&", "2>&"})
_OPENED_BY_BASH = re.compile(r"/dev/(?:tcp|udp|fd|std)")
_EXPORTED = re.compile(rf"({NAME})=(.*)", re.DOTALL)
_PLAIN_VALUE = re.compile(r"(?![/:])(?!.*\.\.)[ -~]*")


class Limits(NamedTuple):
    """What a guard was set up with."""

    allowed: tuple[str, ...]
    lifted: frozenset[str]
    protected: Protected
    root: str


class Check(Walker):
    """Lives for one check, and adds what it finds to `files`."""

    step = 400  # Each command costs the guard a look at the disk.

    def __init__(self, limits: Limits, files: TouchedFiles) -> None:
        super().__init__()
        self._limits, self._files = limits, files
        self._turn = self._programs = 0
        self._searches: list[tuple[int, globs.Search]] = []
        self._writes: list[tuple[int, str]] = []
        self._detaches = self._changes_state = False

    def script(self, script: Script, start: list[State]) -> None:
        self.walk(script, start)
        globs.check_settled(self._searches, self._writes)
        if self.saw_braces:  # a POSIX shell takes braces for text
            self.expands_braces, self._searches, self._writes = False, [], []
            self.walk(script, start)
            globs.check_settled(self._searches, self._writes)
        if self._detaches and self._changes_state:  # a POSIX shell reads &> as & and then >
            raise refusal("shell.cd", "or an assignment cannot go with &> (write > FILE 2>&1)")

    def doubt(self, rule: str, what: str) -> None:
        raise refusal(rule, what)

    def assign(self, state: State, name: str, value: str) -> State:
        if builtins.changes_the_shell(name):
            raise refusal("shell.assignment", f"setting {shown(name)}")
        if (
            name in os.environ
            or f"export {name}" in state
            or builtins.can_steer(name, is_given=False)
        ):
            self._give(name, value, state)
        return super().assign(state, name, value)

    def matches(self, argument: str, state: State) -> list[str]:
        _need_told([argument])
        found, searches = globs.expand([argument], state.cwd, self._files)
        self._turn += 1
        self._searches += [(self._turn, search) for search in searches]
        return [word.text for word in found]

    def run(self, call: Call) -> Outcome:
        self._turn += 1
        known, state = len(self._files.resources), call.state
        match call.words:
            case []:
                self._changes_state |= bool(call.assigned)
                outcome = Outcome([state], [state])
            case ["cd", *arguments]:
                outcome = Outcome(self._cd(arguments, state), [state])
            case ["export", *settings] if (
                "export" not in self._limits.allowed and not call.assigned
            ):
                state = self._export(settings, state)
                outcome = Outcome([state], [state])
            case ["[", *arguments, "]"]:
                outcome = self.program(call._replace(words=["test", *arguments]))
            case _:
                outcome = self.program(call)
        for redirection, target in call.redirections:
            self._redirect(redirection, target, call.state.cwd)
        new = self._files.resources[known:]
        self._writes += [(self._turn, file.name) for file in new if file.action == "write"]
        return outcome

    def program(self, call: Call) -> Outcome:
        (allowed, lifted, protected, root), files = self._limits, self._files
        (name, *words), state, cwd = call.words, call.state, call.state.cwd

        # 1. The program, exactly as listed. A relative path names another file in another folder.
        _need_told([name])
        moved = "/" in name and not os.path.isabs(name) and cwd != root
        if name not in allowed or moved:
            what = shown(name) + (" in another folder" if moved else "")
            raise refusal("shell.program", what, plain(name), accepted=", ".join(allowed))
        known_as = programs.known_as(name)
        if "shell.launcher" not in lifted and programs.is_launcher(known_as):
            raise refusal("shell.launcher", name)
        files.resources.append(Resource("program", name, "run"))
        for variable, value in call.assigned.items():
            self._give(variable, value, state)

        # 2. The arguments that it gets, and what they mean to it.
        _need_told(words, only_shown=name == "echo")
        arguments, searches = globs.expand(words, cwd, files)
        self._searches += [(self._turn, search) for search in searches]
        known = len(files.resources)
        checks = ArgumentChecks(files, protected, lifted, cwd)
        if rules := programs.rules_for(known_as):
            checks.by_rules(rules, arguments, piped=call.is_piped)
        else:
            checks.without_rules(arguments)
        written = [file.name for file in files.resources[known:] if file.action == "write"]
        self._programs += 1
        is_first = self._programs == 1 and not call.runs_beside
        texts = [word.text for word in arguments]
        note_program_writes(known_as, texts, cwd, written, is_first=is_first)

        # 3. What a builtin may have done to the shell.
        if name in ("break", "continue"):
            self.jumps.append(state)
        if programs.changes_its_shell(name) or (name == "printf" and "".join(texts)[:2] == "-v"):
            state = state.with_({"untold *": "yes"})
        state = state.with_({variable: UNKNOWN for variable in call.assigned if variable in state})
        return Outcome([state], [state], builtins.printed(call))

    def _cd(self, arguments: list[str], state: State) -> list[State]:
        _need_told(arguments)
        if len(arguments) != 1 or is_pattern(arguments[0]) or arguments[0][:1] in ("", "-"):
            raise refusal("shell.cd", "needs exactly one folder, without options or patterns")
        self._changes_state = True
        folders = sorted(enter(state.cwd, arguments[0], self._files))
        return [state.with_({".": folder, "PWD": folder}) for folder in folders]

    def _export(self, settings: list[str], state: State) -> State:
        self._changes_state = True
        for setting in settings or [""]:
            if not (found := _EXPORTED.fullmatch(setting)) or is_pattern(setting):
                raise refusal("shell.assignment", "export without NAME=VALUE")
            state = self.assign(state.with_({f"export {found[1]}": "yes"}), found[1], found[2])
        return state

    def _give(self, name: str, value: str, state: State) -> None:
        """A variable that programs get. One such as PAGER or PYTHONPATH makes them run others."""
        if not builtins.can_steer(name, is_given=True) and _PLAIN_VALUE.fullmatch(value):
            return
        if "shell.launcher" not in self._limits.lifted:
            raise refusal("shell.launcher", f"a program that gets the variable {shown(name)}")
        for path in value.split(":"):
            if not is_untold(path):
                self._files.suspect(state.cwd, path, "read")

    def _redirect(self, redirection: Redirection, target: str, cwd: str) -> None:
        operator, root = redirection.descriptor + redirection.operator, self._limits.root
        _need_told([target], only_shown=operator in _TEXTS)
        if operator in _TEXTS or (operator in _COPIES and target in ("1", "2")):
            return
        if operator not in _READS and operator not in _WRITES:
            raise refusal("shell.redirection", f"this use of {operator[-4:]}", plain(target))
        if is_pattern(target):
            raise refusal("shell.glob", "is the target of a redirection", plain(target))
        if _OPENED_BY_BASH.match(target):
            raise refusal("shell.redirection", "a connection or descriptor under /dev", target)
        self._detaches |= operator.startswith("&")
        real = self._files.use(cwd, target, "write" if operator in _WRITES else "read")
        if operator in _WRITES and real != "/dev/null":
            note_writes(changed=[real])
            listed = (os.path.join(root, name) for name in self._limits.allowed if "/" in name)
            if real in map(os.path.realpath, listed):
                raise refusal("shell.redirection", "writing to an allowed program", real)


def _need_told(words: list[str], *, only_shown: bool = False) -> None:
    """Text that is only shown may hold an exit status or a command's output, but no secret."""
    for word in filter(is_untold, words):
        if UNKNOWN in word or MANY in word or is_pattern(word):
            raise refusal("shell.expansion", "a variable ($) that the command does not set")
        if not only_shown:
            rule = "shell.substitution" if OUTPUT in word else "shell.expansion"
            raise refusal(rule, "a command's output or status as an argument")
