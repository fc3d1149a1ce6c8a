"""Turns the words of one command into its arguments, in one state of a walk."""

import re
from typing import Protocol

from mantlet.guards.shell import expand, tree
from mantlet.guards.shell.expand import MANY, NUMBER, OUTPUT, is_untold
from mantlet.guards.shell.parser import ASSIGNMENT
from mantlet.guards.shell.reading import UNKNOWN
from mantlet.guards.shell.scanner import NAME
from mantlet.guards.shell.state import Call, Outcome, State
from mantlet.guards.shell.tree import Computed, Node, Part, Word

DECLARES = frozenset({"export", "declare", "typeset", "local", "readonly"})
_ASSIGNS = re.compile(r"(?<![=!<>])=(?![=~])|<<=|>>=|\+\+|--")
_HAS_ARITHMETIC = re.compile(r"\[[^@*]|:[^-=+?]|@P|^!")  # in `${...}`: an index, an offset...


class _Walker(Protocol):
    """What an expansion needs of `walk.Walker`."""

    expands_braces: bool
    saw_braces: bool

    def doubt(self, rule: str, what: str) -> None: ...

    def evaluate(self, text: str, state: State) -> None: ...

    def spend(self, work: int) -> None: ...

    def walk(self, node: Node, states: list[State]) -> Outcome: ...


class Expansion:
    """Expands the words of one command. An expansion can assign, and so change `state`."""

    def __init__(self, walker: _Walker, state: State) -> None:
        self._walker = walker
        self.state = state
        self._has_split = False

    def command(self, words: list[Word]) -> list[str]:
        arguments = []
        for word in words:
            if words[0].shape in DECLARES and ASSIGNMENT.match(word.shape):
                arguments.append("=".join(self.assignment(word)))
            else:
                arguments += self.arguments(word)
        return arguments

    def redirect(self, call: Call, redirections: list[tree.Redirection]) -> Call:
        opened = []
        for redirection in redirections:
            descriptor, operator, word = (
                redirection.descriptor,
                redirection.operator,
                redirection.target,
            )
            is_text, self._has_split = operator.startswith("<<"), False
            targets = [self.text(word)] if is_text else self.arguments(word)
            if self._has_split or len(targets) != 1:
                self._walker.doubt("shell.redirection", "a target that is not exactly one word")
            opened += [(redirection, target) for target in targets]
            if descriptor == "0" or (operator[0] == "<" and not descriptor):
                call = call._replace(stdin=targets[0] if is_text else None, is_piped=False)
        return call._replace(state=self.state, redirections=tuple(opened))

    def arguments(self, word: Word) -> list[str]:
        walker, arguments = self._walker, []
        shapes = list(expand.braces(word, walker.spend)) if "{" in word.shape else [word.shape]
        walker.saw_braces |= shapes != [word.shape]
        for shape in shapes if walker.expands_braces else [word.shape]:
            if shape is None:
                walker.doubt("shell.expansion", "this use of braces")
                self.text(word)
                arguments.append(MANY)
                continue
            fields = expand.Fields()
            found = ASSIGNMENT.match(shape) if "~" in shape else None
            if found and re.search("[=:]~", shape):  # bash expands this, and other shells do not
                walker.doubt("shell.expansion", "a ~ after = in an argument")
            if found := found if shape == word.shape and found and not found[2] else None:
                fields.add_quoted(found[0])
                shape = shape[found.end() :]
            for part, is_bare in expand.pieces(shape, word.parts, self._home, is_value=bool(found)):
                value = self.part(part)
                if is_bare:
                    fields.add_unquoted(value)
                elif isinstance(part, str) or part.is_quoted:
                    fields.add_quoted(value)
                else:
                    self._has_split |= bool(re.search(r"\s", value))
                    if OUTPUT in value:
                        walker.doubt("shell.substitution", "a command's output as arguments")
                    fields.add_unquoted(MANY if "IFS" in self.state else value)
            arguments += fields.finish()
        return arguments

    def text(self, word: Word, start: int = 0) -> str:
        """A word where the shell neither splits nor matches it."""
        pieces = expand.pieces(word.shape[start:], word.parts, self._home, is_value=start > 0)
        return "".join([self.part(part) for part, _ in pieces]).replace(expand.BREAK, " ")

    def assignment(self, word: Word) -> tuple[str, str]:
        found = ASSIGNMENT.match(word.shape)
        assert found  # noqa: S101
        name, index, appends = found.groups()
        value = self.text(word, found.end())
        if index or appends:
            self._walker.doubt("shell.assignment", "an assignment with += or an index")
        if index:
            self.part(Computed((Word(index, word.parts),), is_arithmetic=True))
            return name, UNKNOWN
        return name, self.state.value(name) + value if appends else value

    def part(self, part: Part) -> str:
        match part:
            case str():
                value = part
            case tree.Variable(name, _, _, default):
                value = self.state.value(name)
                if default is not None:
                    self.text(default)
                    value = value if value and not is_untold(value) else UNKNOWN
            case tree.Substitution(script, _, is_pipe):
                printed = self._walker.walk(script, [self.state]).printed
                value = "/dev/fd/63" if is_pipe else printed.rstrip("\n").replace(UNKNOWN, OUTPUT)
            case Computed():
                value = self._computed(part)
        self._walker.spend(len(value))
        return value

    def _computed(self, part: Computed) -> str:
        text = " ".join([self.text(word) for word in part.words])
        is_arithmetic = part.is_arithmetic or _HAS_ARITHMETIC.search(text)
        if is_arithmetic:
            self._walker.evaluate(text, self.state)
            # Arithmetic also evaluates the values of the variables that it names.
            names = set(re.findall(NAME, text))
            values = [self.state.get(name, "") for name in names]
            self._walker.spend(sum(map(len, values)))
            text = " ".join([text, *values])
        if _ASSIGNS.search(text):  # as `${a:=b}` and `((a++))` do
            names = set(re.findall(NAME if is_arithmetic else rf"^({NAME}):?=", text))
            self._walker.spend(len(self.state))
            self.state = self.state.with_(dict.fromkeys(sorted(names), UNKNOWN))
        return NUMBER if part.is_arithmetic else MANY if "@" in text else UNKNOWN

    def _home(self, user: str) -> str:
        variable = {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(user)
        if user:
            self._walker.doubt("shell.expansion", "another user's home folder (~name)")
        return self.state.value(variable) if variable else self.state.get(f"~{user}", UNKNOWN)
