"""Says what a command line may touch, and what cannot be told. It runs and judges nothing.

`parser` makes a tree, `walk` follows it, `usage` sorts each program's arguments by the tables in
`data`, and `effects` turns those into effects. This file follows what runs other commands.
"""

import posixpath
import re
from dataclasses import replace

from mantlet.guards.shell import builtins, programs, usage
from mantlet.guards.shell.effects import Effects
from mantlet.guards.shell.expand import BELOW, MANY, is_pattern, is_untold, plain
from mantlet.guards.shell.parser import parse
from mantlet.guards.shell.reading import UNKNOWN, Command, Effect, Reading
from mantlet.guards.shell.rules import MAX_DEPTH, MAX_TEXT, refusal, shown
from mantlet.guards.shell.scanner import NAME
from mantlet.guards.shell.state import Call, Outcome, State, joined
from mantlet.guards.shell.walk import Walker
from mantlet.model import Refused

__all__ = ["UNKNOWN", "Command", "Effect", "Reading", "read"]

_INVALID = re.compile("[\0\ud800-\udfff]")
_SYSTEM_FOLDERS = (
    "",
    "/bin",
    "/usr/bin",
    "/usr/local/bin",
    "/sbin",
    "/usr/sbin",
    "/opt/homebrew/bin",
)
_ENVIRONMENT = re.compile(rf"({NAME})=(.*)", re.DOTALL)
_NAMES_A_HOST = re.compile(r"(?i)(?!no_proxy)\w*_proxy|GH_HOST")
_NAMES_A_SOURCE = re.compile(r"(?i)\w*(?:_index|_index_url|_registry)|GOPROXY|GIT_CONFIG_VALUE_\d+")
_DESCRIPTOR = re.compile(r"[0-9]*+-?")
_INDEX_RUNS = re.compile(r"\$\(|`")
_IN_THIS_SHELL = ("command", "builtin")
_FEEDS_A_SHELL = ("-", "/dev/stdin", "/dev/fd/0")


def read(text: str, cwd: str, home: str) -> Reading:
    """Read `text` as bash would run it in the folder `cwd`. Both folders are absolute.

    Raises `Refused` if it is not shell, if bash could read it in two ways, or past a limit.
    """
    if len(text) > MAX_TEXT:
        raise refusal("shell.too_large", f"{MAX_TEXT} characters")
    if _INVALID.search(text):
        raise refusal("shell.invalid", "NUL or lone surrogates")
    reader, user = _Reader(home), posixpath.basename(home)
    start = {".": cwd, "PWD": cwd, "HOME": home, f"~{user}": home, "~root": "/root"}
    states = [State(start | {"export HOME": "yes"})]
    reader.walk(parse(text), states)
    for name, bodies in list(reader.functions.items()):  # the shell calls some names by itself
        for body in list(bodies.values()) if name not in reader.called else ():
            reader.walk(body, states)
    return Reading(tuple(reader.commands), tuple(reader.unknown))


class _Reader(Walker):
    def __init__(self, home: str) -> None:
        super().__init__()
        self.commands: dict[Command, None] = {}
        self.unknown: dict[str, None] = {}
        self.called: set[str] = set()
        self._home = home
        self._links: list[tuple[str, str]] = []
        self._wrappers = 0

    def doubt(self, rule: str, what: str) -> None:
        """Whatever is in doubt gets a mark, and is reported if an effect depends on it."""

    def evaluate(self, text: str, state: State) -> None:
        self.spend(len(text) + sum(map(len, state.values())))
        if hidden := [value for value in (text, *state.values()) if _INDEX_RUNS.search(value)]:
            self._untold_code(" ".join(hidden), state, "what an array's index runs")

    def run(self, call: Call) -> Outcome:
        if not call.words:
            self._open(call)
            return Outcome([call.state], [call.state], "")
        name, state = call.words[0], call.state
        outcomes = [self._function(call)] if name in self.functions else []
        if state.get(f"{name}()") != "yes":
            outcomes.append(self._program(call))
        return joined(outcomes)

    def _function(self, call: Call) -> Outcome:
        self._open(call)
        self.called.add(call.words[0])
        start = call.state.with_(builtins.environment(call.assigned))
        start, before = builtins.with_parameters(start, call.words[1:]), len(self.jumps)
        start = State({k: v for k, v in start.items() if not k.startswith("local ")})
        ends = []
        for body in list(self.functions[call.words[0]].values()):
            ends += self.walk(body, [start.with_({"in function": "yes"})], call.stdin).either
        states = [builtins.after_function(end, call) for end in ends + self.jumps[before:]]
        return Outcome(states, states)

    def _program(self, call: Call, *, is_wrapped: bool = False) -> Outcome:
        self.spend(sum(map(len, call.words)) + 4 * len(call.words) + len(call.stdin or ""))
        self._wrappers += 1
        if self._wrappers > MAX_DEPTH:
            raise refusal("shell.too_large", f"{MAX_DEPTH} levels of nesting")
        outcome = self._follow(call, is_wrapped=is_wrapped)
        self._wrappers -= 1
        return outcome

    def _follow(self, call: Call, *, is_wrapped: bool) -> Outcome:
        (path, *arguments), state = call.words, call.state
        folder, _, name = path.rpartition("/")
        is_told = not (is_untold(name) or is_pattern(name) or MANY in path)
        found = usage.read(programs.known_as(name) if is_told else "", arguments)
        effects = self._effects(call)
        effects.is_opaque |= found.is_opaque or folder not in _SYSTEM_FOLDERS
        if folder not in _SYSTEM_FOLDERS:
            effects.add(found, "word", path)
        effects.sends = found.table.sends
        self._environment(call, found, effects)
        is_filter = call.is_piped and found.name == "rg"
        for kind, words in found.meanings:
            for word in words if not (kind == "search" and is_filter) else ():
                effects.add(found, kind, word)
        self._report([name if is_told else UNKNOWN, *arguments], state, effects)

        inner = call._replace(state=state.with_({".": effects.cwd, "PWD": effects.cwd}))
        if path in _IN_THIS_SHELL and (words := found.all("command")):
            return self._program(call._replace(words=words, redirections=()))
        for kind, words in found.meanings:
            self._open_up(kind, words, found, inner)
        if not is_wrapped and (outcome := self._builtin(call)):
            return outcome
        return Outcome([state], [state], builtins.printed(call))

    def _environment(self, call: Call, found: usage.Usage, effects: Effects) -> None:
        """A variable such as PATH, PAGER or https_proxy changes what any program does."""
        self.spend(4 * len(call.state))
        for name, value in (dict(call.state) | call.assigned).items():
            is_given = name in call.assigned or f"export {name}" in call.state
            if name in ("HOME", "PWD", "OLDPWD") and (name != "HOME" or value == self._home):
                continue
            if builtins.can_steer(name, is_given=is_given) and found.name not in builtins.NAMES:
                effects.add(found, "code", value)
                if value and _NAMES_A_HOST.fullmatch(name):
                    effects.host(value)
                elif "://" in value and _NAMES_A_SOURCE.fullmatch(name):
                    effects.url(value)
                elif name == "GH_REPO":
                    effects.add(found, "image", value)

    def _open_up(self, kind: str, words: list[str], found: usage.Usage, call: Call) -> None:
        """Follow a command that a program runs. Nothing that it changes in the shell lasts."""
        if kind == "command":
            self._wrapped(
                _fed(words, found, call.stdin) if found.table.feeds else words, call, found
            )
        elif kind == "each":
            state = call.state
            if not found.seen.isdisjoint({"-execdir", "-okdir"}):
                state = state.with_({".": UNKNOWN, "PWD": UNKNOWN})
            self.spend(len(found.meanings))
            for root in found.all("list", "delete"):
                below = Effects(call.state.cwd, self._home, self.spend).path(root) + BELOW
                self.spend(len(below) * sum(word.count("{}") for word in words))
                each = [word.replace("{}", below) for word in words]
                self._wrapped(each, call._replace(state=state), found)
        elif kind in ("script", "line") or (kind == "program" and _reads_stdin(words[0], found)):
            is_stdin = words[0] in _FEEDS_A_SHELL
            text = (UNKNOWN if call.stdin is None else call.stdin) if is_stdin else " ".join(words)
            self.spend(len(found.meanings))
            parameters = found.all("parameter")[0 if is_stdin else 1 :]
            state = builtins.with_parameters(builtins.inherited(call), parameters)
            if not is_stdin:
                state = state.with_({"0": next(iter(found.all("parameter")), UNKNOWN)})
            self._script(text, state, None if is_stdin else call.stdin)

    def _wrapped(self, words: list[str], call: Call, found: usage.Usage) -> None:
        if found.name in ("sudo", "doas") or (found.name == "env" and found.seen):
            kept = {
                key: call.state[key]
                for key in (".", "PWD", "HOME", "export HOME")
                if key in call.state
            }
            call = call._replace(state=State(kept), assigned={})  # the others may be dropped
        assigned, at = dict(call.assigned), 0
        while at < len(words) and (setting := _ENVIRONMENT.fullmatch(words[at])):
            assigned[setting[1]], at = setting[2], at + 1
        if words[at:]:
            stdin = None if found.table.feeds else call.stdin
            self._program(Call(words[at:], call.state, assigned, stdin), is_wrapped=True)

    def _script(self, text: str, state: State, stdin: str | None) -> Outcome:
        """Text that a shell runs. A part that cannot be told could be any code at all."""
        self.spend(8 * len(text))
        if not (is_untold(text) or is_pattern(text)):
            return self.walk(parse(text), [state], stdin)
        self._untold_code(text, state, "some of the code that a shell is given")
        try:
            script = parse(re.sub(UNKNOWN, "${_}", plain(text)))
        except Refused:
            return Outcome([state], [state])
        return joined([self.walk(script, [state], stdin), Outcome([state], [state])])

    def _untold_code(self, text: str, state: State, what: str) -> None:
        effects = Effects(state.cwd, self._home, self.spend, text)
        effects.is_opaque, self.unknown[what] = True, None
        self._report([""], state, effects)

    def _builtin(self, call: Call) -> Outcome | None:
        (name, *arguments), state = call.words, call.state
        arguments = arguments[1:] if arguments[:1] == ["--"] else arguments
        if name in ("break", "continue", "return"):
            self.jumps.append(state)
        elif name == "eval":
            state = state.with_(builtins.environment(call.assigned))
            outcome = self._script(" ".join(arguments), state, call.stdin)
            states = [end.with_(dict.fromkeys(call.assigned, UNKNOWN)) for end in outcome.either]
            return Outcome(states, states)
        elif name == "trap" and len(arguments) > 1:  # it runs later, in a state that may differ
            for later in (state, state.with_({".": UNKNOWN, "untold *": "yes"})):
                self._script(arguments[0], later, None)
        elif name == "alias":
            for argument in arguments:
                self._script(argument.partition("=")[2] + " $@", state, None)
        elif name in ("source", "."):
            self.unknown["what a sourced file changes in the shell"] = None
        elif name in builtins.EVALUATES:
            names = [word.partition("=")[0] if name != "let" else word for word in arguments]
            if name == "let" or any("[" in plain(word) for word in names):
                self.evaluate(" ".join(names), state)
        return builtins.run(call)

    def _open(self, call: Call) -> None:
        """Redirections that belong to no program."""
        if (effects := self._effects(call)).found:
            self._report([""], call.state, effects)

    def _effects(self, call: Call) -> Effects:
        effects = Effects(call.state.cwd, self._home, self.spend, call.stdin)
        for redirection, target in call.redirections:
            operator = redirection.operator
            is_copy = operator.endswith("&") and _DESCRIPTOR.fullmatch(target)
            if not (is_copy or operator.startswith("<<")):
                effects.redirect(operator, target)
        return effects

    def _report(self, words: list[str], state: State, effects: Effects) -> None:
        name, *arguments = map(plain, words)
        found = [self._settled(effect, state, effects) for effect in effects.found]
        for link, source in self._links:
            self.spend(len(found) * len(link))
            for effect in effects.found:
                if f"{effect.target}/".startswith(link + "/") and effect.action != "connect":
                    behind = Effects(state.cwd, self._home, self.spend)
                    behind.file(effect.action, source + str(effect.target)[len(link) :])
                    found += [
                        replace(
                            effect,
                            target=e.target,
                            partial=e.partial,
                            is_glob=e.is_glob or effect.is_glob,
                        )
                        for e in behind.found
                    ]
        self._links += effects.links
        mentions = tuple(dict.fromkeys(effects.mentions())) if effects.is_opaque else ()
        self.spend(sum(map(len, mentions)) + sum(len(e.target or e.partial) for e in found))
        program = name.strip(UNKNOWN)
        if name == UNKNOWN:
            self.unknown["which program runs"] = None
        for effect in found:
            if effect.target is None:
                verb = "connects to" if effect.action == "connect" else effect.action + "s"
                self.unknown[f"what {shown(program) if program else 'a command'} {verb}"] = None
        cwd = None if is_untold(state.cwd) or is_pattern(state.cwd) else state.cwd
        unique = tuple(dict.fromkeys(found))
        self.commands[
            Command(program, tuple(arguments), cwd, unique, effects.is_opaque, mentions)
        ] = None

    def _settled(self, effect: Effect, state: State, effects: Effects) -> Effect:
        """What only the whole command tells: whether it sends, and whether patterns are usual."""
        if effect.action == "connect" and (effects.sends or effects.is_opaque):
            return replace(effect, sends=True)
        if effect.is_glob and ("shopt used" in state or "GLOBIGNORE" in state):
            return replace(effect, target=None, is_glob=False, partial=effect.target or "")
        return effect


def _reads_stdin(word: str, found: usage.Usage) -> bool:
    return word in _FEEDS_A_SHELL and (
        found.table.operands == "parameter" or found.name in ("source", ".")
    )


def _fed(words: list[str], found: usage.Usage, stdin: str | None) -> list[str]:
    """The command that xargs runs. Its input is told only if that is one plain word."""
    is_told = (
        stdin
        and re.fullmatch(r"[\w./~+-]{1,255}\n?", stdin)
        and not found.seen & {"-a", "-d", "-0"}
    )
    item = stdin.strip() if stdin and is_told else MANY
    if found.seen.isdisjoint({"-I", "-i", "--replace"}):
        return [*words, item]
    placeholder = next(iter(found.all("placeholder")), "{}") or "{}"
    if len(item) * sum(word.count(placeholder) for word in words) > MAX_TEXT:
        item = MANY
    return [word.replace(placeholder, item.replace(MANY, UNKNOWN)) for word in words]
