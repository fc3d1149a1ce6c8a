"""Finds private values by their form, their checksum and their context, in linear time."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from operator import itemgetter

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import Span, context, examples, fields, ids, rules, secret_rules, tokens, wording
from mantlet.dlp.candidates import DetectionRule, Ranges
from mantlet.dlp.json_rows import listed
from mantlet.dlp.plain import Plain, unmasked
from mantlet.dlp.scanner import PatternSet, ranges, unanchored
from mantlet.dlp.spans import Found, disjoint, within_strings

_BY_MODEL = frozenset({"name", "place"})
_SHORTEST_LITERAL = 6
"""Anything shorter turns up in ordinary text by chance."""
_MOST_LEARNED = 256
_LONGEST_FIELD = 256
_SEVEN_DIGITS = r"\d(?:[ ./()-]{0,2}\d){6}"
_HINTS = 3
_FEW_CELLS, _CELLS_AT_ONCE = 4, 256
_MARKS = f'{tokens.MARK}|"blob"'
"""A token, or text that cannot be judged until it is decoded."""
_NAMES_A_VALUE = re.compile(r"[:=\n\\\[]|[^\x00-\u2000]")
_VERSION_RANGE = re.compile(rb"(?:[~^]|[<>]=?)?\d{1,3}\.\d{1,3}\.\d{1,3}")
"""A lock file lists packages such as `auth-token` with their versions."""


class _Plan:
    """The patterns for one choice of kinds. Each set is compiled when it is first used."""

    def __init__(self, settings: DlpSettings, kinds: frozenset[str]) -> None:
        if unknown := kinds - settings.all_actions.keys():
            known = ", ".join(sorted(settings.all_actions))
            raise ValueError(f"Unknown kind {min(unknown, key=str)!r}. Use one of: {known}.")
        every = (
            *(
                DetectionRule("secret", rule.pattern, partial(_secret, rule), True)
                for rule in secret_rules.RULES
            ),
            *(
                DetectionRule(kind, pattern, _as_it_is, True)
                for kind, pattern in settings.patterns.items()
            ),
            *rules.RULES,
        )
        self.rules = [rule for rule in every if rule.kind in kinds]
        numeric = [hint for kind, hint in fields.HINTS.items() if kind in kinds - {"secret"}]
        other = [
            fields.hint(names) for kind, names in settings.fields.items() if kind in kinds and names
        ]
        other += [fields.HINTS["secret"]] if "secret" in kinds else []
        self.hint = _any_of(numeric + other)
        self._hints = _any_of(other), _any_of(numeric), _SEVEN_DIGITS

    @cached_property
    def in_text(self) -> PatternSet:
        return PatternSet([*(rule.pattern for rule in self.rules), *self._hints])

    @cached_property
    def in_message(self) -> PatternSet:
        return PatternSet(
            [*(unanchored(rule.pattern) for rule in self.rules), *self._hints, _MARKS]
        )

    def has_fields(self, matching: list[int]) -> bool:
        first = len(self.rules)
        return first in matching or (first + 1 in matching and first + 2 in matching)

    def has_found_all_fields(self, matching: list[int], data: bytes, found: list[Found]) -> bool:
        """Whether only numbers are named, and every number that a name could give away is found.

        One look at the rest of the text then saves reading each key and each row.
        """
        if len(self.rules) in matching or not found:
            return False
        rest, done = [], 0
        for kind, start, end in sorted(found, key=itemgetter(1)):
            if end > done and kind != "secret":  # which may yet be cut short
                rest.append(data[done:start])
                done = end
        return not _number_left().matching(b"\0".join([*rest, data[done:]]))


class Detector:
    """Safe to share between threads."""

    def __init__(self, settings: DlpSettings, secrets: Iterable[str] = ()) -> None:
        """`secrets` are credentials that Mantlet holds. `exceptions` does not apply to them."""
        self._plan = lru_cache(maxsize=256)(partial(_Plan, settings))
        self._own = {
            fields.key(name): kind for kind, names in settings.fields.items() for name in names
        }
        self._kind_of = lru_cache(maxsize=4096)(partial(fields.kind_of, self._own))
        self._exceptions = [exception.casefold().split("*") for exception in settings.exceptions]
        self._allows_examples = settings.allow_test_data
        self._has_exceptions = bool(self._exceptions) or self._allows_examples
        if self._allows_examples:  # or a password of `postgres` would hide that word everywhere
            secrets = [
                one
                for one in secrets
                if not examples.is_example("secret", one.encode(errors="replace"))
            ]
        self._held = tuple({form for secret in secrets for form in _spellings(secret)})
        self._learned: dict[bytes, None] = {}
        self._literals = self._held
        self._learning = threading.Lock()

    def prepare(self, kinds: frozenset[str]) -> None:
        """Raises SetupError now if these kinds need an extra that is not installed."""
        self._plan(kinds)
        if self.is_slow(kinds):
            from mantlet.dlp import names

            names.load()

    def is_slow(self, kinds: frozenset[str]) -> bool:
        return not _BY_MODEL.isdisjoint(kinds)

    def learn(self, secret: str) -> None:
        """Finds `secret` from now on, until many others have been learned. A repeat is cheap."""
        with self._learning:
            forms = _spellings(secret)
            is_known = forms <= self._learned.keys()
            for form in forms:
                self._learned.pop(form, None)
                self._learned[form] = None
            if not is_known:
                self._learned = dict.fromkeys(list(self._learned)[-_MOST_LEARNED:])
                self._literals = (*self._held, *self._learned)

    def kind_of_field(self, name: str) -> str | None:
        return self._kind_of(name) if 0 < len(name) <= _LONGEST_FIELD else None

    def may_hold(self, data: bytes, kinds: frozenset[str]) -> bool:
        """False only if this serialized JSON holds no token, and nothing that `find` reports."""
        if not _BY_MODEL.isdisjoint(kinds):
            return True
        if b"\\" in data or not data.isascii():
            # Where a string itself holds a backslash, its escapes and the message's run together.
            if b"\\\\" in data:
                return True
            data = unmasked(data)
        if self._literals and "secret" in kinds and any(map(data.__contains__, self._literals)):
            return True
        plan = self._plan(kinds)
        if not (matching := plan.in_message.matching(data)):
            return False
        hints = range(len(plan.rules), len(plan.rules) + _HINTS)
        return any(index not in hints for index in matching) or plan.has_fields(matching)

    def find(self, text: str, kinds: frozenset[str], field: str = "") -> list[Span]:
        """`field` is the JSON key or the column that `text` stands in."""
        plain = Plain(text)
        found = self._by_rule(plain, kinds, field)
        if field and (kind := self.kind_of_field(field)) in kinds:
            whole = self._under(field, kind, plain.data, 0, len(plain.data))
        else:
            whole = []
        if found:
            found = within_strings(plain, found)
        if found or whole:
            found += [(kind, *plain.raw_range(a, b)) for kind, a, b in whole]
            if self._has_exceptions:
                found = [
                    hit
                    for hit in found
                    if not self._is_excepted(hit[0], plain.raw[hit[1] : hit[2]])
                ]
        if self._literals and "secret" in kinds:
            found += self._held_in(plain)
        if found and len(plain.raw) != len(text):
            at = plain.characters(offset for hit in found for offset in hit[1:])
            found = [(kind, at[start], at[end]) for kind, start, end in found]
        if self.is_slow(kinds):
            found += self._by_model(text, kinds)
        return disjoint(found) if found else []

    def find_in_column(
        self, cells: Sequence[str], kinds: frozenset[str], field: str = ""
    ) -> Iterator[list[Span]]:
        """What `find` gives for each cell, less the cards that the other cells show to be ids."""
        found = self._in_cells(cells, kinds, field)
        if "card" not in kinds or len(cells) < _FEW_CELLS or self.kind_of_field(field) == "card":
            yield from found
            return
        column_ids = cache(partial(ids.in_column, cells))
        for cell, spans in zip(cells, found, strict=True):
            for span in spans:
                if span.kind == "card" and cell[span.start : span.end] in column_ids():
                    spans = [other for other in spans if other is not span]
            yield spans

    def _in_cells(
        self, cells: Sequence[str], kinds: frozenset[str], field: str
    ) -> Iterator[list[Span]]:
        """One look at many cells says which rules they need at all."""
        kind = self.kind_of_field(field)
        kind = kind if kind in kinds else None
        for first in range(0, len(cells), _CELLS_AT_ONCE):
            some = cells[first : first + _CELLS_AT_ONCE]
            needed = None if kind == "secret" else self._rules_for(some, kinds)
            if needed == [] and not kind:
                yield from ([] for _ in some)
                continue
            if needed and self._are_all_values(some, needed[0], field):
                yield from ([Span(needed[0].kind, 0, len(cell))] for cell in some)
                continue
            for cell in some:
                if (
                    needed is not None
                    and (whole := self._kind_of_all(cell, needed, field, kind))
                    and not self._is_doubtful(whole, cell, field)
                ):
                    yield [Span(whole, 0, len(cell))]
                else:
                    yield self.find(cell, kinds, field)

    def _rules_for(self, cells: Sequence[str], kinds: frozenset[str]) -> list[DetectionRule] | None:
        """The only rules that can match in these cells. `None` if each needs a look of its own.

        That is so if any may hold a secret, which counts for more than a value around it.
        """
        if len(cells) < _FEW_CELLS or self.is_slow(kinds):
            return None
        plan, plain = self._plan(kinds), Plain("\n".join(cells))
        matching = plan.in_message.matching(plain.data)
        needed = [plan.rules[index] for index in sorted(matching) if index < len(plan.rules)]
        if any(rule.kind == "secret" for rule in needed) or any(self._held_in(plain)):
            return None
        # A name says something about a value only with a mark or a line between the two.
        has_names = plan.has_fields(matching) and any(map(_NAMES_A_VALUE.search, cells))
        return None if has_names else needed

    def _are_all_values(self, cells: Sequence[str], rule: DetectionRule, field: str) -> bool:
        """Whether the rule takes each cell from end to end. One match then does for them all."""
        data = "\n".join([*cells, ""]).encode(errors="replace")
        lines = data.split(b"\n")[:-1]
        if rule.grouped or len(lines) != len(cells) or b'"' in data or unmasked(data) != data:
            return False
        if not ranges(rf"\A(?:(?:{rule.pattern})\n)+\z", data):
            return False
        check = rule.check
        if not all((0, len(line)) in check(line, 0, len(line)) for line in lines):
            return False
        may_doubt = self._has_exceptions or rule.kind == "card"
        return not (may_doubt and any(self._is_doubtful(rule.kind, cell, field) for cell in cells))

    def _kind_of_all(
        self, cell: str, needed: list[DetectionRule], field: str, kind: str | None
    ) -> str | None:
        """The cell's kind, if it is one value from end to end. `kind` is that of its field."""
        data = cell.encode("utf-8", "replace")
        if '"' in cell or (("\\" in cell or not cell.isascii()) and unmasked(data) != data):
            return None
        whole = 0, len(data)
        for rule in needed:
            for start, end in ranges(rule.pattern, data, rule.grouped):
                if whole in rule.check(data, start, end):
                    return rule.kind
        return kind if kind and (kind, *whole) in self._under(field, kind, data, *whole) else None

    def _is_doubtful(self, kind: str, cell: str, field: str) -> bool:
        """Whether a cell that is one value of this kind may yet be an id or an exception."""
        if kind == "card" and ids.names_ids(field):
            return True
        return self._has_exceptions and self._is_excepted(kind, cell.encode(errors="replace"))

    def _by_rule(self, plain: Plain, kinds: frozenset[str], field: str) -> list[Found]:
        plan, data = self._plan(kinds), plain.data
        matching = plan.in_text.matching(data)
        found: list[Found] = []
        if not matching:
            return found
        for index in sorted(matching):
            if index < len(plan.rules):
                rule = plan.rules[index]
                kind, check = rule.kind, rule.check
                found += [
                    (kind, first, last)
                    for start, end in ranges(rule.pattern, data, rule.grouped)
                    for first, last in check(data, start, end)
                ]
        cards = {hit[1:] for hit in found if hit[0] == "card"}
        if cards and (not_cards := ids.in_text(plain, field, cards)):
            found = [hit for hit in found if hit[0] != "card" or hit[1:] not in not_cards]
        if plan.has_fields(matching) and not plan.has_found_all_fields(matching, data, found):
            found += self._by_context(plain, kinds, ranges(plan.hint, data), found)
        return [hit for hit in found if hit[0] != "secret" or not _is_version(data, *hit[1:])]

    def _by_context(
        self, plain: Plain, kinds: frozenset[str], hints: Ranges, found: list[Found]
    ) -> Iterator[Found]:
        known = {hit[1]: hit for hit in found}

        @lru_cache(maxsize=256)
        def wanted(name: bytes) -> tuple[str, str] | None:
            field = name.decode(errors="replace")
            kind = self.kind_of_field(field)
            return (field, kind) if kind in kinds else None

        for (field, kind), start, end in chain(
            context.keyed(plain, hints, wanted),
            context.tabled(plain.data, hints, wanted),
            listed(plain.data, wanted),
        ):
            if known.get(start) != (kind, start, end):
                yield from self._under(field, kind, plain.data, start, end)

    def _under(self, field: str, kind: str, data: bytes, start: int, end: int) -> list[Found]:
        value = data[start:end]
        if not value.strip():
            return []
        if self._own and fields.own_kind(self._own, field):
            return [(kind, start, end)]
        if kind == "secret":
            text = value.decode(errors="replace")
            is_secret = secret_rules.is_secret_value(text) and not wording.is_wording(text, field)
            return [(kind, start, end)] if is_secret else []
        return [(kind, *span) for span in rules.named(kind, data, start, end)]

    def _held_in(self, plain: Plain) -> Iterator[Found]:
        for literal in self._literals:
            for start in _occurrences(literal, plain.data):
                yield "secret", *plain.raw_range(start, start + len(literal))
            if plain.raw is not plain.data:  # its edge may have been read as part of an escape
                for start in _occurrences(literal, plain.raw):
                    yield "secret", start, start + len(literal)

    def _by_model(self, text: str, kinds: frozenset[str]) -> list[Found]:
        from mantlet.dlp import names

        found = names.find_names(text, kinds & _BY_MODEL)
        return [
            hit
            for hit in found
            if not self._is_excepted(hit[0], text[hit[1] : hit[2]].encode(errors="replace"))
        ]

    def _is_excepted(self, kind: str, raw: bytes) -> bool:
        data = unmasked(raw)
        if self._allows_examples and examples.is_example(kind, data):
            return True
        if not self._exceptions:
            return False
        value = data.decode(errors="replace").casefold()
        return any(_fits(value, parts) for parts in self._exceptions)


@cache
def _number_left() -> PatternSet:
    """A number, or what may be more of one beside a NUL, which stands for a value that is found."""
    between = "(?:[ ./()+-]|x|ext)*"
    return PatternSet([_SEVEN_DIGITS, rf"[\d(+]{between}\x00|\x00{between}[\d\x00]"])


def _as_it_is(data: bytes, start: int, end: int) -> Ranges:
    return ((start, end),)


def _secret(rule: secret_rules.SecretRule, data: bytes, start: int, end: int) -> Ranges:
    if rule.accept and not rule.accept(data[start:end].decode(errors="replace")):
        return ()
    is_wording = rule.may_be_wording and wording.stands_in_wording(data, start, end)
    return () if is_wording else ((start, end),)


def _is_version(data: bytes, start: int, end: int) -> bool:
    return _VERSION_RANGE.fullmatch(data, start, end) is not None


def _any_of(patterns: list[str]) -> str:
    return f"(?i){'|'.join(patterns)}" if patterns else r"\b\B"


def _spellings(secret: str) -> set[bytes]:
    raw = secret.strip().encode(errors="replace")
    return {form for form in (raw, unmasked(raw)) if len(form) >= _SHORTEST_LITERAL}


def _occurrences(literal: bytes, data: bytes) -> Iterator[int]:
    start = data.find(literal)
    while start >= 0:
        yield start
        start = data.find(literal, start + len(literal))


def _fits(value: str, parts: list[str]) -> bool:
    """Whether `value` is these parts in order, with any text between them."""
    if len(parts) == 1 or not value.startswith(parts[0]):
        return [value] == parts
    rest = value[len(parts[0]) :]
    for part in filter(None, parts[1:-1]):
        _, present, rest = rest.partition(part)
        if not present:
            return False
    return rest.endswith(parts[-1])
