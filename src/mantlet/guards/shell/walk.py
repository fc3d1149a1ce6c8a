"""Follows a tree as the shell would, along every path, without running anything.

A `cd` can fail and a branch can be skipped, so the shell is always in a set of possible states.
The guard and the reader each say what a simple command does, and what to do when in doubt.
"""

from mantlet.guards.shell import tree
from mantlet.guards.shell.expand import MANY, is_pattern
from mantlet.guards.shell.reading import UNKNOWN
from mantlet.guards.shell.rules import MAX_DEPTH, MAX_FOLDERS, MAX_WORK, refusal
from mantlet.guards.shell.state import Call, Outcome, State, joined
from mantlet.guards.shell.tree import Computed, Node
from mantlet.guards.shell.words import Expansion


class Walker:
    """Lives for one command line."""

    expands_braces = True
    step = 100
    """The work that one word or command counts for, besides its characters."""

    def __init__(self) -> None:
        self.jumps: list[State] = []  # Where `break`, `continue` or `return` has stood.
        self.functions: dict[str, dict[int, Node]] = {}
        self.saw_braces = False
        self._work = self._depth = self._pipelines = 0

    def run(self, call: Call) -> Outcome:
        raise NotImplementedError

    def doubt(self, rule: str, what: str) -> None:
        """Something cannot be told. If this returns, the walk goes on without knowing it."""
        raise NotImplementedError

    def assign(self, state: State, name: str, value: str) -> State:
        self.spend(len(state))
        return state.with_({name: value})

    def matches(self, argument: str, state: State) -> list[str]:
        """What a loop's variable holds for an argument that is a pattern."""
        return [argument]

    def evaluate(self, text: str, state: State) -> None:
        """The shell takes this for arithmetic, in which an array's index can run a command."""

    def spend(self, work: int) -> None:
        self._work += work + self.step
        if self._work > MAX_WORK:
            raise refusal("shell.too_large", "a moment's work in its loops and expansions")

    def walk(self, node: Node, states: list[State], stdin: str | None = None) -> Outcome:
        self._depth += 1
        if self._depth > 4 * MAX_DEPTH:  # a level of nesting is up to four nodes deep
            raise refusal("shell.too_large", f"{MAX_DEPTH} levels of nesting")
        outcome = self._node(node, self._few(states), stdin)
        self._depth -= 1
        return Outcome(
            self._unique(outcome.succeeded), self._unique(outcome.failed), outcome.printed
        )

    def _unique(self, states: list[State]) -> list[State]:
        if len(states) < 2:
            return states
        self.spend(sum(len(state) + 8 for state in states))
        return list(dict.fromkeys(states))

    def _few(self, states: list[State]) -> list[State]:
        """Too many states become one, which knows only what they agree on."""
        self.spend(sum(map(len, states)))
        states = self._unique(states)
        if len(states) <= MAX_FOLDERS:
            return states
        self.doubt("shell.too_large", f"{MAX_FOLDERS} folders or sets of values to run with")
        return [_common(states)]

    def _node(self, node: Node, states: list[State], stdin: str | None) -> Outcome:
        match node:
            case tree.Simple():
                return joined([self._simple(node, state, stdin) for state in states])
            case tree.Pipeline():
                return self._pipeline(node, states, stdin)
            case tree.Chain():
                return self._chain(node, states, stdin)
            case tree.Script(commands):
                outcome = Outcome(states, [], "")
                for command in commands:  # what follows `exit` is read all the same
                    outcome = self.walk(command, states := outcome.either or states, stdin)
                return outcome if len(commands) < 2 else outcome._replace(printed=UNKNOWN)
            case tree.Subshell(body):
                self.walk(body, states, stdin)
            case tree.If(branches, otherwise):
                outcomes = []
                for condition, branch in branches:
                    tested = self.walk(condition, states, stdin)
                    outcomes.append(self.walk(branch, tested.succeeded or states, stdin))
                    states = tested.failed or states
                outcomes.append(self.walk(otherwise, states, stdin))
                return joined(outcomes)._replace(printed=UNKNOWN)
            case tree.For():
                states = [end for state in states for end in self._for(node, state, stdin)]
            case tree.Repeat(steps):
                states = self._repeat([({}, step) for step in steps], states, stdin)
            case tree.Case(subject, branches):
                states = self.walk(subject, states).either
                for branch in branches:
                    states = self._few(states + self.walk(branch, states, stdin).either)
            case tree.Function(name, body):
                self.functions.setdefault(name, {})[id(body)] = body
                states = [state.with_({f"{name}()": "yes"}) for state in states]
            case tree.Redirected(body, redirections):
                return joined([self._redirected(body, redirections, s, stdin) for s in states])
            case Computed():
                expansions = [Expansion(self, state) for state in states]
                for expansion in expansions:
                    expansion.part(node)
                states = [expansion.state for expansion in expansions]
        return Outcome(states, states)

    def _chain(self, chain: tree.Chain, states: list[State], stdin: str | None) -> Outcome:
        outcome = self.walk(chain.links[0][1], states, stdin)
        for joiner, pipeline in chain.links[1:]:
            succeeded, failed = self._few(outcome.succeeded), self._few(outcome.failed)
            ran = self.walk(pipeline, (succeeded if joiner == "&&" else failed) or states, stdin)
            skipped = Outcome([], failed) if joiner == "&&" else Outcome(succeeded, [])
            outcome = joined([ran, skipped])
        return outcome

    def _pipeline(self, pipeline: tree.Pipeline, states: list[State], stdin: str | None) -> Outcome:
        first, *rest = pipeline.commands
        self._pipelines += bool(rest)
        outcome = self.walk(first, states, stdin)
        for command in rest:
            if isinstance(command, tree.Simple):
                text = outcome.printed
                outcome = joined([self._simple(command, s, text, is_piped=True) for s in states])
            else:
                outcome = self.walk(command, states, outcome.printed)
        self._pipelines -= bool(rest)
        if rest:  # some shells run the last command themselves, so that its `cd` lasts
            outcome = Outcome(states + outcome.either, states + outcome.either)
        return Outcome(outcome.failed, outcome.succeeded) if pipeline.is_negated else outcome

    def _for(self, loop: tree.For, state: State, stdin: str | None) -> list[State]:
        expansion = Expansion(self, state)
        values = [value for word in loop.words for value in expansion.arguments(word)]
        states = [self.assign(expansion.state, loop.name, UNKNOWN)]
        if any(is_pattern(value) or MANY in value for value in values):
            found = [name for value in values for name in self.matches(value, state)]
            return self._repeat([({loop.name: name}, loop.body) for name in found], states, stdin)
        left: list[State] = []
        for value in values:
            before = len(self.jumps)
            starts = [start.with_({loop.name: value}) for start in states]
            states = self.walk(loop.body, starts, stdin).either + self.jumps[before:] or states
            left += self.jumps[before:]
        return states + left

    def _repeat(
        self, steps: list[tuple[dict[str, str], Node]], states: list[State], stdin: str | None
    ) -> list[State]:
        """Take the steps, each with its variables, in any order until nothing new can come."""
        seen, fresh = dict.fromkeys(states), states
        while fresh:
            before, ends = len(self.jumps), []
            for variables, step in steps:
                outcome = self.walk(step, [state.with_(variables) for state in fresh], stdin)
                ends += outcome.either
            forgotten = dict.fromkeys(steps[0][0], UNKNOWN)
            ends = [end.with_(forgotten) for end in ends + self.jumps[before:]]
            fresh = [end for end in dict.fromkeys(ends) if end not in seen]
            if fresh and len(seen) + len(fresh) > MAX_FOLDERS:
                fresh = [state for state in self._few([*seen, *fresh]) if state not in seen]
            seen |= dict.fromkeys(fresh)
        return list(seen)

    def _redirected(
        self, body: Node, redirections: list[tree.Redirection], state: State, stdin: str | None
    ) -> Outcome:
        call = Expansion(self, state).redirect(Call([], state, {}, stdin), redirections)
        self.run(call)
        outcome = self.walk(body, [call.state], call.stdin)
        return Outcome(outcome.succeeded, [*outcome.failed, call.state])

    def _simple(
        self, command: tree.Simple, state: State, stdin: str | None, *, is_piped: bool = False
    ) -> Outcome:
        # 1. The words and redirections, which do not yet see the command's own assignments.
        expansion = Expansion(self, state)
        words = expansion.command(command.words)
        call = Call(words, state, {}, stdin, (), is_piped, self._pipelines > 0)
        call = expansion.redirect(call, command.redirections)

        # 2. The assignments, which last only if there is no program.
        for word in command.assignments:
            name, value = expansion.assignment(word)
            call.assigned[name] = value
            expansion.state = self.assign(expansion.state, name, value)
        if call.assigned and call.redirections and not words:  # bash assigns first in this case
            self.doubt("shell.assignment", "an assignment with a redirection but no program")
            self.run(expansion.redirect(call, command.redirections))
        outcome = self.run(call if words else call._replace(state=expansion.state))

        # 3. If a redirection fails, nothing runs.
        if not call.redirections:
            return outcome
        keeps_output = all(r.operator.startswith("<<") for r in command.redirections)
        printed = outcome.printed if keeps_output else UNKNOWN
        return Outcome(outcome.succeeded, [*outcome.failed, call.state], printed)


def _common(states: list[State]) -> State:
    values: dict[str, set[str | None]] = {key: set() for state in states for key in state}
    for key, found in values.items():
        found.update(state.get(key) for state in states)
    return State({k: states[0][k] if len(found) == 1 else UNKNOWN for k, found in values.items()})
