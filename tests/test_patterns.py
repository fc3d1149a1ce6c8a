"""No regular expression in the source has a form that a supported Python gets wrong.

Both faults are in the possessive repeat of a group, such as `(?:ab?c)*+`:

- Before 3.11.5, and so on Debian 12, a round that fails keeps the text it had read (CPython
  gh-100061 and gh-106052). End the group with an empty choice, `(?:ab?c|)*+`, so that no round
  fails. For `++` and `?+`, use an atomic group, `(?>(?:ab?c)+)`, which takes memory for each round.
- In every 3.11, a capture inside the group can raise SystemError (gh-101955).
"""

import ast
import importlib
import re
import warnings
from re import _parser

import pytest

from tests.support.programs import ROOT

SOURCE = ROOT / "src"
ONE_CHARACTER = {_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY}


def nodes(tree):
    """Each (operation, argument) of a parsed pattern, at any depth."""
    if isinstance(tree, _parser.SubPattern):
        for node in tree:
            yield node
            yield from nodes(node[1])
    elif isinstance(tree, list | tuple):
        for part in tree:
            yield from nodes(part)


def repeats_safely(body):
    if any(kind is _parser.SUBPATTERN and group[0] for kind, group in nodes(body)):
        return False
    if len(body) != 1:
        return False
    kind, argument = body[0]
    if kind is _parser.BRANCH:
        # A last choice such as `[^;]` is always tried as well, which puts the position back.
        return [kind for kind, _ in argument[1][-1]] in ([], [_parser.NOT_LITERAL])
    return kind in ONE_CHARACTER


def is_faulty(pattern, flags=0):
    with warnings.catch_warnings(action="ignore"):
        tree = _parser.parse(pattern, flags)
    repeats = (repeat for kind, repeat in nodes(tree) if kind is _parser.POSSESSIVE_REPEAT)
    return not all(repeats_safely(body) for _least, _most, body in repeats)


def compiled_in(value):
    if isinstance(value, re.Pattern):
        yield value.pattern, value.flags
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from compiled_in(part)


def text_of(node, constants):
    """A string as written. A field is filled from the module's constants, or else with a letter."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part, constants) for part in node.values)
    if isinstance(node, ast.FormattedValue):
        value = constants.get(ast.unparse(node.value))
        return value if isinstance(value, str) else "x"
    return node.value


def faults_in(source, constants):
    """Every string is tried, because some patterns are compiled only when a function runs."""
    candidates = set(compiled_in([constants[name] for name in constants if name[:2] != "__"]))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr | ast.Constant):
            text = text_of(node, constants)
            if isinstance(text, str | bytes) and re.search(r"[*+?}]\+", repr(text)):
                candidates.add((text, 0))
    for pattern, flags in candidates:
        try:
            if is_faulty(pattern, flags):
                yield pattern
        except re.error:
            continue  # prose, or a piece of a pattern


def test_the_source_has_no_faulty_pattern():
    faults = {}
    for file in SOURCE.rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        if re.search(r"[*+?}]\+", source):
            name = ".".join(file.relative_to(SOURCE).with_suffix("").parts)
            module = importlib.import_module(name.removesuffix(".__init__"))
            faults[name] = list(faults_in(source, vars(module)))
    assert "mantlet.guards.shell.scanner" in faults
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.parametrize(
    "source",
    [
        r"A = re.compile('(?:ab?c)*+')",
        r"A = re.compile(b'(?:(?!C).)++')",
        r"A = re.compile('x(?=(?:a|bc+){2,}+)')",
        r"A = re.compile('(?:(x)|y|z|)*+')",
        r"A = {'key': [re.compile('(?:ab?c)' + '*+')]}",
        r"A = re.compile('(?:a(?:bc?d)?+|)*+')",
        "PART = '(?:ab?c)'\ndef later(text): return re.match(f'{PART}*+', text)",
        r"def later(mark): return re.compile(f'(?:{mark}b?c)*+')",
    ],
)
def test_a_faulty_pattern_is_found(source):
    constants = {"re": re}
    exec(source, constants)
    assert list(faults_in(source, constants))


@pytest.mark.parametrize(
    ("pattern", "text", "matched"),
    [
        (r"(?:ab?c|)*+", "aca", "ac"),
        (r"(?:(?!C).|)*+", "ABC", "AB"),
        (r"(?:;b?c|[^;])*+", "a;c;b", "a;c"),
        (r"(?>(?:ab?c)+)", "aca", "ac"),
        (r"(?>((x)|y|z)*)", "xyz", "xyz"),
        (r"[ab]*+c?+", "abcc", "abc"),
    ],
)
def test_the_other_forms_are_allowed_and_work_on_this_python(pattern, text, matched):
    assert not is_faulty(pattern)
    assert re.match(pattern, text)[0] == matched
