"""Finds the guards' rules in their source, and loads the guards so that each can be switched off.

No file is changed. Every `raise` of a refusal is wrapped as it is imported, and asks a `Switch`
whether to go through with it.
"""

import ast
import builtins
import re
import sys
from collections import Counter
from importlib.machinery import PathFinder, SourceFileLoader
from typing import NamedTuple

from tests.support.programs import ROOT

SOURCE = ROOT / "src" / "mantlet"
PATTERNS = (
    "guards/**/*.py",
    "egress/*.py",
    "engine/arguments.py",
    "engine/server_rules.py",
)
_RULE = re.compile(r"[a-z]+\.[a-z_]+")
_MAKES_A_REFUSAL = re.compile(r"Refused|_?refusal|refusing")
_WRAPPER = "try: pass\nexcept Exception:\n if __goes_through__({!r}): raise"


class Mutant(NamedTuple):
    """Switches off one `raise`, or one rule id wherever it is raised in `place`."""

    place: str
    rule: str = ""

    def __str__(self):
        return f"{self.place} rule {self.rule}".strip() if self.rule else self.place

    def covers(self, site, rule):
        if self.rule:
            return rule == self.rule and site.startswith(self.place)
        return site == self.place


class Switch:
    def __init__(self):
        self.off = None
        self.reached = set()

    def goes_through(self, site):
        rule = getattr(sys.exception(), "rule", "")
        self.reached.add((site, rule))
        return not (self.off and self.off.covers(site, rule))


class Module(ast.NodeTransformer):
    """One source file. A `raise` is named by its function and its words, which outlast a line."""

    def __init__(self, path):
        self._file = path.relative_to(SOURCE).as_posix()
        self._function, self._catches_refusal, self._seen = "", False, Counter()
        self._sites, self._listed, self._given = [], set(), set()
        self.code = compile(self.visit(ast.parse(path.read_text())), path, "exec")

    @property
    def mutants(self):
        # A guard with a table and raises of its own, as for names, may share its ids with another.
        place = self._file if self._listed and self._sites else ""
        rules = sorted(self._listed | self._given)
        return [*map(Mutant, self._sites), *(Mutant(place, rule) for rule in rules)]

    def visit_FunctionDef(self, node):
        outer, self._function = self._function, node.name
        self.generic_visit(node)
        self._function = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ExceptHandler(self, node):
        outer = self._catches_refusal
        self._catches_refusal = node.type is not None and "Refused" in ast.unparse(node.type)
        self.generic_visit(node)
        self._catches_refusal = outer
        return node

    def visit_Assign(self, node):
        if ast.unparse(node.targets[0]) == "MESSAGES":
            self._listed |= _rules_among(node.value.keys)
        return self.generic_visit(node)

    def visit_Call(self, node):
        if _MAKES_A_REFUSAL.fullmatch(ast.unparse(node.func)):
            self._given |= _rules_among(node.args[:1])
        return self.generic_visit(node)

    def visit_Raise(self, node):
        self.generic_visit(node)
        if not (self._catches_refusal if node.exc is None else _may_refuse(node.exc)):
            return node
        site = f"{self._file} {self._function}: {ast.unparse(node.exc or node)}"
        self._seen[site] += 1
        self._sites.append(site if self._seen[site] == 1 else f"{site} #{self._seen[site]}")
        [wrapper] = ast.parse(_WRAPPER.format(self._sites[-1])).body
        for part in ast.walk(wrapper):
            ast.copy_location(part, node)
        wrapper.body = [node]
        return wrapper


def _rules_among(nodes):
    texts = (str(node.value) for node in nodes if isinstance(node, ast.Constant))
    return set(filter(_RULE.fullmatch, texts))


def _may_refuse(raised):
    """Python's own exceptions tell of a mistake in the setup, or of a missing file."""
    name = ast.unparse(getattr(raised, "func", raised))
    return not hasattr(builtins, name) and name != "Unreachable"  # nor is a host that is down


def install(switch):
    """Call this before the guards are imported. Returns every mutant."""
    paths = sorted(path for pattern in PATTERNS for path in SOURCE.glob(pattern))
    modules = {str(path): Module(path) for path in paths}

    class Loader(SourceFileLoader):
        def exec_module(self, module):
            module.__goes_through__ = switch.goes_through
            exec(modules[self.path].code, vars(module))

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            spec = super().find_spec(name, path, target) if name.startswith("mantlet.") else None
            if spec is None or spec.origin not in modules:
                return None
            spec.loader = Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(0, Finder)
    return list(dict.fromkeys(it for module in modules.values() for it in module.mutants))
