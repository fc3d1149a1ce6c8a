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
from mantlet.guards.shell.tree import Redirection
from mantlet.guards.shell.walk import Call, Outcome, State, Walker, joined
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
_DESCRIPTOR = re.compile(r"[0-9]*+-?")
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
    reader.walk(parse(text), [State(start | {"export HOME": "yes"})])
    return Reading(tuple(reader.commands), tuple(reader.unknown))


class _Reader(Walker):
    def __init__(self, home: str) -> None:
        super().__init__()
        self.commands: dict[Command, None] = {}
        self.unknown: dict[str, None] = {}
        self._home = home
        self._redirections: list[tuple[str, str]] = []  # Those that no command has taken yet.
        self._links: list[tuple[str, str]] = []
        self._wrappers = 0

    def doubt(self, rule: str, what: str) -> None:
        """Whatever is in doubt gets a mark, and is reported if an effect depends on it."""

    def evaluate(self, text: str, state: State) -> None:
        values = " ".join([text, *(state.get(name, "") for name in set(re.findall(NAME, text)))])
        self.spend(len(values))
        if "$(" in values or "`" in values or any("$(" in value for value in state.values()):
            self._untold_code(values, state, "what arithmetic runs through an array's index")

    def redirect(self, redirection: Redirection, target: str, state: State) -> None:
        operator = redirection.operator
        if not (
            operator.startswith("<<") or (operator[-1] == "&" and _DESCRIPTOR.fullmatch(target))
        ):
            self._redirections.append((operator, target))

    def opened(self, state: State) -> None:
        if self._redirections:
            self._report([""], state, self._effects(state, None))

    def run(self, call: Call) -> Outcome:
        if not call.words:
            self.opened(call.state)
            return Outcome([call.state], [call.state], "")
        name, state = call.words[0], call.state
        outcomes = [self._function(call)] if name in self.functions else []
        if state.get(f"{name}()") != "yes":
            outcomes.append(self._program(call))
        return joined(outcomes)

    def _function(self, call: Call) -> Outcome:
        self.opened(call.state)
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
        effects = self._effects(state, call.stdin)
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
            return self._program(call._replace(words=words))
        for kind, words in found.meanings:
            self._open_up(kind, words, found, inner)
        if not is_wrapped and (outcome := self._builtin(call)):
            return outcome
        return Outcome([state], [state], builtins.printed(call))

    def _environment(self, call: Call, found: usage.Usage, effects: Effects) -> None:
        """A variable such as PATH, PAGER or https_proxy changes what any program does."""
        for name, value in (dict(call.state) | call.assigned).items():
            is_given = name in call.assigned or f"export {name}" in call.state
            if name in ("HOME", "PWD", "OLDPWD") and (name != "HOME" or value == self._home):
                continue
            if builtins.can_steer(name, is_given=is_given) and found.name not in builtins.NAMES:
                effects.add(found, "code", value)
                if name.lower().endswith("_proxy") and name.lower() != "no_proxy" and value:
                    effects.host(value)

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
            for root in found.all("list", "delete"):
                below = Effects(call.state.cwd, self._home).path(root) + BELOW
                each = [word.replace("{}", below) for word in words]
                self._wrapped(each, call._replace(state=state), found)
        elif kind in ("script", "line") or (kind == "program" and _reads_stdin(words[0], found)):
            is_stdin = words[0] in _FEEDS_A_SHELL
            text = (UNKNOWN if call.stdin is None else call.stdin) if is_stdin else " ".join(words)
            parameters = found.all("parameter")[0 if is_stdin else 1 :]
            state = builtins.with_parameters(builtins.inherited(call), parameters)
            if not is_stdin:
                state = state.with_({"0": next(iter(found.all("parameter")), UNKNOWN)})
            self._script(text, state, None if is_stdin else call.stdin)

    def _wrapped(self, words: list[str], call: Call, found: usage.Usage) -> None:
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
        effects = Effects(state.cwd, self._home, text)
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
            self._script(arguments[0], state, None)
        elif name == "alias":
            for argument in arguments:
                self._script(argument.partition("=")[2] + " $@", state, None)
        elif name in ("source", "."):
            self.unknown["what a sourced file changes in the shell"] = None
        elif name in builtins.EVALUATES:
            self.evaluate(
                " ".join(word for word in arguments if "[" in plain(word) or name == "let"),
                State({".": state.cwd}),
            )
        return builtins.run(call)

    def _effects(self, state: State, stdin: str | None) -> Effects:
        effects = Effects(state.cwd, self._home, stdin)
        for operator, target in self._redirections:
            effects.redirect(operator, target)
        self._redirections = []
        return effects

    def _report(self, words: list[str], state: State, effects: Effects) -> None:
        name, *arguments = map(plain, words)
        found = [self._settled(effect, state, effects) for effect in effects.found]
        for link, source in self._links:
            self.spend(len(found) * len(link))
            for effect in effects.found:
                if f"{effect.target}/".startswith(link + "/") and effect.action != "connect":
                    behind = Effects(state.cwd, self._home)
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
        if effect.is_glob and ("shopt" in state or "GLOBIGNORE" in state):
            return replace(effect, target=None, is_glob=False, partial=effect.target or "")
        return effect


def _reads_stdin(word: str, found: usage.Usage) -> bool:
    return word in _FEEDS_A_SHELL and (
        found.table.operands == "parameter" or found.name in ("source", ".")
    )


def _fed(words: list[str], found: usage.Usage, stdin: str | None) -> list[str]:
    """The command that xargs runs. Its input is told only if that is one plain word."""
    is_told = (
        stdin and re.fullmatch(r"[\w./~+-]++\n?", stdin) and not found.seen & {"-a", "-d", "-0"}
    )
    item = stdin.strip() if stdin and is_told else MANY
    if found.seen.isdisjoint({"-I", "-i", "--replace"}):
        return [*words, item]
    placeholder = next(iter(found.all("placeholder")), "{}") or "{}"
    return [word.replace(placeholder, item.replace(MANY, UNKNOWN)) for word in words]
