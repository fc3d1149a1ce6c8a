"""How the shell's own commands change its state, and which variables steer a program. No I/O."""

import posixpath
import re

from mantlet.guards.shell.expand import BREAK, MANY, is_pattern, is_untold
from mantlet.guards.shell.reading import UNKNOWN
from mantlet.guards.shell.scanner import NAME
from mantlet.guards.shell.state import Call, Outcome, State
from mantlet.guards.shell.words import DECLARES

_ASSIGNS_UNTOLD = frozenset({"read", "mapfile", "readarray", "getopts", "let", "unset", "wait"})
EVALUATES = DECLARES | _ASSIGNS_UNTOLD | {"test", "[", "printf"}
"""These take names of variables, in which an array's index is arithmetic."""
NAMES = EVALUATES | {"cd", "pushd", "popd", "echo", "pwd", "true", "false", ":", "set", "exit"}

_HARMLESS = re.compile(
    r"LANG|LANGUAGE|LC_[A-Z]+|TZ|CI|TERM|COLUMNS|LINES|(?:NO|FORCE)_COLOR|DEBUG|VERBOSE|NODE_ENV"
    r"|RUST_(?:LOG|BACKTRACE)|PYTHON(?:UNBUFFERED|IOENCODING|HASHSEED|DONTWRITEBYTECODE|UTF8)"
)
_CHANGES_THE_SHELL = re.compile(
    r"(?:|CD|F)PATH|(?:|cd|f)path|HOME|IFS|(?:|OLD)PWD|ENV|BASH.*|SHELL.*|PS[0-4]|PROMPT.*|ZDOTDIR"
    r"|(?:GLOB|EXEC)IGNORE|POSIXLY_CORRECT|(?:LD|DYLD|GIT)_.*"
)
_OFTEN_EXPORTED = re.compile(
    r"(?i).*(?:[a-z]path|home|opts|options?|flags|config.*|proxy|pager|editor|browser|askpass)"
    r"|visual|tmpdir|less.*|(?:xdg|ssh|ssl|python|node|perl|ruby|npm|pip|cargo).*_.*|python.*"
)
_DECLARED = re.compile(rf"({NAME})(?:=(.*))?", re.DOTALL)


def changes_the_shell(name: str) -> bool:
    """Whether setting it changes which program a name stands for, or how words are read."""
    return bool(_CHANGES_THE_SHELL.fullmatch(name))


def can_steer(name: str, *, is_given: bool) -> bool:
    """Whether setting it may make a program do more than its arguments say.

    A variable that the command does not give to the program still reaches it if the shell got it
    from its own environment.
    """
    if not name.isidentifier() or _HARMLESS.fullmatch(name) or name == "IFS":
        return False
    return is_given or changes_the_shell(name) or bool(_OFTEN_EXPORTED.fullmatch(name[:200]))


def printed(call: Call) -> str:
    """The output of the few commands for which it can be told."""
    name, *arguments = call.words
    if name == "pwd" and not arguments:
        return call.state.cwd + "\n"
    if name == "cat" and not arguments and call.stdin is not None:
        return call.stdin
    text = " ".join(arguments)
    if name == "echo" and not (text.startswith("-") or "\\" in text or is_pattern(text)):
        return text + "\n"
    return UNKNOWN


def environment(assigned: dict[str, str]) -> dict[str, str]:
    return assigned | {f"export {name}": "yes" for name in assigned}


def inherited(call: Call) -> State:
    """The state of a shell that the command starts."""
    state = call.state.with_(environment(call.assigned))
    kept = (".", "PWD", "shopt used")
    return State(
        {
            key: value
            for key, value in state.items()
            if key in kept
            or key.startswith(("export ", "~"))
            or state.get(f"export {key}") == "yes"
        }
    )


def _is_parameter(key: str) -> bool:
    return key == "@" or (key.isdigit() and key != "0")


def with_parameters(state: State, values: list[str] | None) -> State:
    """With `$1`, `$@` and so on. None stands for values that cannot be told."""
    kept = State({key: value for key, value in state.items() if not _is_parameter(key)})
    if not values:
        return kept
    if any(MANY in value or is_pattern(value) for value in values):
        return kept.with_({"@": BREAK.join(values)})
    numbered = {str(at): value for at, value in enumerate(values[:9], 1)}
    return kept.with_(numbered | {"@": BREAK.join(values)})


def after_function(end: State, call: Call) -> State:
    """The caller gets its own parameters back. What was local may have any earlier value."""

    def is_own(key: str) -> bool:
        return _is_parameter(key) or key.startswith("local ") or key == "in function"

    lost = [key[6:] for key in end if key.startswith("local ")] + list(call.assigned)
    return State(
        {key: value for key, value in end.items() if not is_own(key)}
        | {key: value for key, value in call.state.items() if is_own(key)}
        | dict.fromkeys(lost, UNKNOWN)
    )


def run(call: Call) -> Outcome | None:
    """What a builtin does to the state, if it does anything."""
    (name, *arguments), state = call.words, call.state
    if name in ("cd", "pushd", "popd"):
        return Outcome([_moved(call)], [state])
    if name == "exit" and len(arguments) < 2 and MANY not in "".join(arguments):
        return Outcome([], [])
    if name in DECLARES:
        state = _declared(call)
    elif name in _ASSIGNS_UNTOLD or (name == "printf" and "".join(arguments)[:2] == "-v"):
        text = " ".join(arguments)
        names = re.findall(NAME, text) + re.findall(rf"-[a-z]({NAME})", text)
        names += [f"{found}()" for found in names if name == "unset"]
        is_told = not is_untold(text) or name in ("wait", "printf")
        state = state.with_(dict.fromkeys(names if is_told else ["untold *"], UNKNOWN))
    elif name == "shift" or (
        name == "set" and re.search(r"(?:\A| )(?:--|[^-+])", " ".join(arguments))
    ):
        state = with_parameters(state, None)
    elif name == "shopt":
        state = state.with_({"shopt used": "yes"})
    else:
        return None
    return Outcome([state], [state])


def _moved(call: Call) -> State:
    (name, *arguments), state = call.words, call.state.with_(call.assigned)
    operands = [word for word in arguments if word not in ("--", "-L")]
    default = state.value("HOME") if name == "cd" else UNKNOWN
    target = state.value("OLDPWD") if operands == ["-"] else operands[-1] if operands else default
    searches = "CDPATH" in state and not target.startswith(("/", "./", "../"))
    if searches or name == "popd" or target.startswith(("-", "+")) or "-n" in operands:
        target = UNKNOWN
    folder = target if is_untold(target[:1]) else posixpath.join(state.cwd, target)
    if not is_untold(folder) and "-P" not in operands:  # the shell takes `..` from the spelling
        folder = "/" + posixpath.normpath(folder).lstrip("/")
    return call.state.with_({".": folder, "PWD": folder, "OLDPWD": state.cwd})


def _declared(call: Call) -> State:
    (name, *arguments), changes = call.words, {}
    options = "".join(word[1:] for word in arguments if word.startswith(("-", "+")))
    is_local = name not in ("export", "readonly") and "in function" in call.state
    is_plain = name != "readonly" and not options.strip("-xg") and (is_local or name != "local")
    for word in arguments:
        found = _DECLARED.fullmatch(word)
        if "n" in options or not (found or word.startswith(("-", "+"))):
            changes["untold *"] = "yes"
        elif found:
            variable, value = found.groups()
            if value is not None or is_local:
                changes[variable] = UNKNOWN if value is None else value
            if name == "export" or "x" in options:
                changes[f"export {variable}"] = "yes"
            if is_local:
                changes[f"local {variable}"] = "yes"
            if not is_plain:  # read-only, or with an attribute that changes what is assigned
                changes[f"untold {variable}"] = "yes"
    return call.state.with_(changes)
