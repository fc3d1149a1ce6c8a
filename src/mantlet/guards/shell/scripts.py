"""Arguments that are small programs themselves. Each may compute and print, and nothing else."""

import re
from collections.abc import Callable


def _sed_pattern(delimiter: str) -> str:
    """A delimiter inside brackets ends nothing, and a backslash there escapes nothing."""
    brackets = r"\[\^?+\]?+(?:\[:[a-z]++:\]|\[(?![:.=])|[^\[\]\n]|)*+\]"
    return rf"(?:{brackets}|\\[^\n]|(?!{delimiter})[^\\\[\n]|)*+{delimiter}"


def _sed_text(delimiter: str) -> str:
    return rf"(?:\\[^\n]|(?!{delimiter})[^\\\n]|)*+{delimiter}"


_ADDRESS = rf"(?:[0-9]++(?:~[0-9]++)?|\$|/{_sed_pattern('/')}[IM]*+)"
_SED_COMMAND = re.compile(
    rf"""[ \t\n;]*+
    (?>{_ADDRESS}(?>[ ]*+,[ ]*+(?:{_ADDRESS}|[+~][0-9]++)|)|) [ ]*+ (?>![ ]*+|)
    (?: \{{
      | [aic]\\?+[^\\\n]++(?=\n|\Z)
      | [:btT][ ]*+[A-Za-z0-9_]*+(?=[;\n]|\Z)
      | (?: [}}=dDgGhHnNpPxz]
          | [lqQ][ ]*+[0-9]*+
          | s(?P<s>[/|\#,@!%_~;:+]){_sed_pattern("(?P=s)")}{_sed_text("(?P=s)")}[gpiImM0-9]*+
          | y/{_sed_text("/")}{_sed_text("/")}
        ) [ \t]*+(?=[;\n}}]|\Z)
    )""",
    re.VERBOSE,
)


def _sed_only_prints(script: str) -> bool:
    at = 0
    while match := _SED_COMMAND.match(script, at):
        at = match.end()
    return not script[at:].strip(" \t\n;")


def _lacks(pattern: str) -> Callable[[str], bool]:
    search = re.compile(pattern).search
    return lambda script: not search(script)


SCRIPTS: dict[str, tuple[Callable[[str], bool], str]] = {
    "sed": (
        _sed_only_prints,
        "the sed script could run a program, open a file, or is unclear. Use addresses with "
        "commands such as p, d, q and s/OLD/NEW/g, without e, r, R, w, W or comments.",
    ),
    "jq": (
        _lacks(r'(?<![."A-Za-z_])(?:import|include|modulemeta|env|ENV)\b'),
        "the jq filter could load a module or read the environment. Leave out import, include, "
        'modulemeta, env and $ENV; write a key of such a name as .env or "env".',
    ),
    "awk": (
        _lacks(r"system|getline|ENVIRON|ARG[VC]|[@>]|(?<!\|)\|(?!\|)"),
        "the awk program could run a program or open a file.",
    ),
    "printf": (
        _lacks(r"%[-+ #'0-9.*hjlLtz]*+n"),
        "printf's %n assigns a variable. Use conversions such as %s and %d.",
    ),
    "pretty": (
        _lacks(r"%[-+ ]?G|(?:^-?|%\()\*?signature"),
        "a signature placeholder makes git start another program. Leave %G and %(signature) out.",
    ),
    "date": (
        lambda operand: operand.startswith("+"),
        "date would set the clock. Give it a format that starts with +.",
    ),
}
"""By kind: the test that a script must pass, and what to say if it does not."""
