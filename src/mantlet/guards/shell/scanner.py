"""The lower half of the parser: blanks, words, quotes and here-documents. It never goes back."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from mantlet.guards.shell.rules import MAX_DEPTH, MAX_TOKENS, MAX_WORDS, refusal
from mantlet.guards.shell.tree import (
    HOLE,
    Computed,
    Part,
    Redirection,
    Script,
    Substitution,
    Variable,
    Word,
)

NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
_PARAMETER = rf"(?:{NAME}|[0-9@*#?$!-])"
_BLANKS = re.compile(r"(?:[ \t]++|\\\n|)*+")
_SPLIT_OPERATOR = re.compile(r"(?<=[<>&|;()])(?>(?:\\\n)+)[<>&|;()-]")
_COMMENT = re.compile(r"#[^\n]*+")
_BARE = re.compile(r"""[^ \t\n|&;()<>'"\\`$]++""")
_SINGLE = re.compile(r"'([^']*+)'")
_ANSI = re.compile(r"\$'((?:[^'\\]++|\\.|)*+)'", re.DOTALL)
_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|.)", re.DOTALL)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.|)*+)`", re.DOTALL)
_VARIABLE = re.compile(rf"\$(?:({_PARAMETER})|\{{({_PARAMETER})\}})")
_SPLIT_VARIABLE = re.compile(rf"\$(?:\(|{NAME}(?=\\\n[\w\\])|)\\\n")
_DEFAULT = re.compile(rf"\$\{{({NAME}|[1-9]):-")
_QUOTED_TEXT = re.compile(r'[^"\\`$]++')
_INNER_TEXT = re.compile(r"""[^'"\\`$(){}\[\]<>]++""")
_ARRAY_START = re.compile(rf"{NAME}\+?=")
_LINE = re.compile(r"[^\n]*+")
_CONTINUED_LINE = re.compile(r"(?:[^\\\n]++|\\.?|)*+", re.DOTALL)


class Scanner:
    """Reads as bash does. If `strict`, it refuses what other shells would read in another way."""

    def __init__(self, text: str, *, strict: bool, outer: Self | None = None) -> None:
        self.text, self.at, self.strict = text, 0, strict
        self.top: Scanner = outer.top if outer else self
        self.depth = self.tokens = self.commands = 0  # Those of `top` count for all.
        self.documents: list[Redirection] = []  # Their text starts after the next line break.
        self._substitutions = 0

    def script(self, *ends: str) -> Script:
        raise NotImplementedError

    def unusual(self, rule: str, what: str = "") -> None:
        if self.strict:
            raise refusal(rule, what, self.text[self.at :])

    def count(self) -> None:
        self.top.tokens += 1
        if self.top.tokens > (most := MAX_WORDS if self.strict else MAX_TOKENS):
            raise refusal("shell.too_large", f"{most} words")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.top.depth += 1
        if self.top.depth > MAX_DEPTH:
            raise refusal("shell.too_large", f"{MAX_DEPTH} levels of nesting")
        yield
        self.top.depth -= 1

    def sees(self, *starts: str) -> bool:
        return self.text.startswith(starts, self.at)

    def take(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.at)
        self.at += len(expected) * found
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def skip_blanks(self, *, comments: bool = True) -> None:
        if _SPLIT_OPERATOR.match(self.text, self.at):
            raise refusal("shell.ambiguous", "a line continuation inside an operator")
        self.match(_BLANKS)
        if comments:
            self.match(_COMMENT)

    def skip_lines(self) -> None:
        self.skip_blanks()
        while self.take("\n"):
            for document in self.documents:
                document.target = self._document(document)
            self.documents = []
            self.skip_blanks()

    def word(self) -> Word | None:
        """The word that starts here, if one does."""
        shape: list[str] = []
        parts: list[Part] = []
        while True:
            if bare := self.match(_BARE):
                if re.search(r"\s", bare[0]):
                    self.unusual("shell.ambiguous", "an unquoted Unicode space")
                shape.append(bare[0])
            elif self.take("\\\n"):
                if not self.sees(" ", "\t"):
                    self.unusual("shell.ambiguous", "a line continuation inside a word")
            elif self.sees("(") and _ARRAY_START.fullmatch("".join(shape)):
                _add(self._array(), shape, parts)
            elif found := self._parts():
                for part in found:
                    _add(part, shape, parts)
            elif self.take("$"):
                if not self.sees(*" \t\n|&;<>)/") and self.at < len(self.text):
                    self.unusual("shell.expansion", "a $ that starts no variable")
                shape.append("$")
            elif shape:
                self.count()
                return Word("".join(shape), tuple(parts))
            else:
                return None

    def arithmetic(self, *, is_quoted: bool = False) -> Computed:
        """What follows `((`."""
        self.unusual("shell.expansion", "arithmetic")
        inner = self._enclosed("(", ")")
        if not self.take(")"):
            raise refusal("shell.ambiguous", "(( that is not arithmetic (write `( (`)")
        return Computed((inner,), is_quoted, is_arithmetic=True)

    def _parts(self) -> list[Part]:
        """Whatever starts here that is more than bare text."""
        if single := self.match(_SINGLE):
            return [single[1]]
        if self.sees("$'", '$"'):
            self.unusual("shell.expansion", "a $'...' or $\"...\" string")
            if ansi := self.match(_ANSI):
                return [_decode(ansi[1])]
            self.at += 1
        if self.take('"'):
            return self._quoted('"') or [""]
        if self.sees("'"):
            raise refusal("shell.syntax", "an unfinished quote or escape")
        if self.take("\\"):
            if self.at == len(self.text):
                self.unusual("shell.syntax", "an unfinished quote or escape")
            else:
                self.at += 1
            return [self.text[self.at - 1]]
        if self.take("<(") or self.take(">("):
            self.unusual("shell.substitution", "a process substitution")
            return [Substitution(self._substitution(), is_quoted=True, is_pipe=True)]
        expansion = self._expansion(is_quoted=False)
        return [expansion] if expansion else []

    def _quoted(self, end: str) -> list[Part]:
        """Up to the closing double quote, or for a here-document, to the end of the text."""
        parts: list[Part] = []
        text: list[str] = []
        while not (self.take(end) if end else self.at == len(self.text)):
            if plain := self.match(_QUOTED_TEXT):
                text.append(plain[0])
            elif self.at == len(self.text):
                raise refusal("shell.syntax", "an unfinished quote or escape")
            elif expansion := self._expansion(is_quoted=True, escaped=end):
                parts += ["".join(text), expansion] if text else [expansion]
                text = []
            elif not self.take("\\\n"):
                self.at += self.sees("\\$", "\\`", "\\\\", '\\"' if end else "\\$") + 1
                text.append(self.text[self.at - 1])
        return [*parts, "".join(text)] if text else parts

    def _expansion(self, *, is_quoted: bool, escaped: str = "") -> Part | None:
        if not self.sees("$", "`"):
            return None
        if _SPLIT_VARIABLE.match(self.text, self.at) and not self.sees("$(\\\n "):
            raise refusal("shell.ambiguous", "a line continuation after $")
        if variable := self.match(_VARIABLE):
            self.count()
            return Variable(variable[1] or variable[2], is_quoted, has_braces=not variable[1])
        if self.take("$(("):
            return self.arithmetic(is_quoted=is_quoted)
        if self.take("$("):
            return Substitution(self._substitution(), is_quoted)
        if self.sees("`"):
            self.unusual("shell.substitution", "a command substitution in backticks")
            if not (ticks := self.match(_BACKTICKS)):
                raise refusal("shell.syntax", "an unfinished quote or escape")
            inner = re.sub(rf"\\([$`\\{escaped}])|\\\n", r"\1", ticks[1])
            return Substitution(self._inner(inner).script(""), is_quoted)
        if not self.sees("${", "$["):
            return None
        self.unusual("shell.expansion", "arithmetic, or ${...} with more than a name,")
        if self.sees("${ ", "${\t", "${\n", "${|", "${("):
            raise refusal("shell.ambiguous", "${ without a name")
        if self.take("$["):
            return Computed((self._enclosed("[", "]"),), is_quoted, is_arithmetic=True)
        if default := self.match(_DEFAULT):
            return Variable(default[1], is_quoted, True, self._enclosed("", "}"))
        self.at += 2
        return Computed((self._enclosed("", "}"),), is_quoted)

    def _enclosed(self, opening: str, closing: str) -> Word:
        """The inside of `${...}` or of arithmetic, where blanks and operators end nothing."""
        shape: list[str] = []
        parts: list[Part] = []
        level = 0
        self.count()
        with self.nested():
            while level or not self.take(closing):
                start = self.at
                if start == len(self.text):
                    raise refusal("shell.syntax", f"no closing {closing}")
                if self.match(_INNER_TEXT):
                    shape.append(self.text[start : self.at])
                elif not (opening and self.sees("<", ">")) and (found := self._parts()):
                    # Here single quotes hide these from some passes of the shell, but not from all.
                    source = self.text[start : self.at]
                    if source.startswith(("'", "$'")) and re.search(r"\$[({]|`", str(found[0])):
                        raise refusal("shell.ambiguous", "a quoted substitution inside ${ or ((")
                    for part in found:
                        _add(part, shape, parts)
                else:
                    level += (self.text[start] == opening) - (self.text[start] == closing)
                    shape.append(self.text[start])
                    self.at += 1
        return Word("".join(shape), tuple(parts))

    def _substitution(self) -> Script:
        waiting, self.documents, start = self.documents, [], self.at
        self._substitutions += 1
        self.count()
        script = self.script(")")
        self._substitutions -= 1
        if self.documents or (waiting and self.text.find("\n", start, self.at) >= 0):
            raise refusal("shell.ambiguous", "a here-document that crosses a substitution")
        self.documents = waiting
        self.at += 1
        return script

    def _array(self) -> Computed:
        self.unusual("shell.assignment", "an array")
        self.at += 1
        words = []
        with self.nested():
            self.skip_lines()
            while word := self.word():
                words.append(word)
                self.skip_lines()
        if not self.take(")") or any(w.shape[0] == "[" and "]" not in w.shape for w in words):
            raise refusal("shell.syntax", "an unfinished array")
        return Computed(tuple(words), is_quoted=True)

    def _document(self, document: Redirection) -> Word:
        shape, quoted = document.target
        if not all(isinstance(part, str) for part in quoted):
            raise refusal("shell.ambiguous", "an expansion in a here-document's end marker")
        pieces = enumerate(shape.split(HOLE))
        marker = "".join(str(quoted[int(piece)]) if at % 2 else piece for at, piece in pieces)
        lines = []
        while self.at < len(self.text):
            start = self.at
            self.match(_LINE if quoted else _CONTINUED_LINE)
            whole = self.text[start : self.at].replace("\\\n", "")
            if len(whole) < self.at - start and (not whole.strip() or marker in whole):
                self.unusual("shell.ambiguous", "a line continuation in an end marker")
            self.take("\n")
            line = whole.lstrip("\t") if document.operator == "<<-" else whole
            if marker in (line, whole):
                break
            if self._substitutions and re.search(r"""[()'"`]""", line):
                self.unusual("shell.ambiguous", "quotes or parentheses in $(cat <<...)")
                if line.startswith(marker) and ")" in line:
                    raise refusal("shell.ambiguous", "a ) on the line that ends a here-document")
            lines.append(line + "\n")
        body = "".join(lines)
        if not quoted and ("$(" in body or "`" in body):  # some shells read past the end marker
            self.unusual("shell.substitution", "a command substitution in a here-document")
        parts = [body] if quoted else self._inner(body)._quoted("")
        return Word("".join(f"{HOLE}{at}{HOLE}" for at in range(len(parts))), tuple(parts))

    def _inner(self, text: str) -> Self:
        self.count()
        return type(self)(text, strict=self.strict, outer=self)


def _add(part: Part, shape: list[str], parts: list[Part]) -> None:
    shape.append(f"{HOLE}{len(parts)}{HOLE}")
    parts.append(part)


def _decode(text: str) -> Part:
    """The value of `$'...'`, unless it depends on the locale or is cut short by a NUL."""
    pieces = _ANSI_ESCAPE.split(text)
    for at in range(1, len(pieces), 2):
        escape = pieces[at]
        if escape[0] in "01234567" or len(escape) > 1:
            code = int(escape[1:], 16) if escape[0] in "xu" else int(escape, 8)
            if not 0 < code < 128:
                return Computed((), is_quoted=True)
            pieces[at] = chr(code)
        elif escape in "cUx":
            return Computed((), is_quoted=True)
        else:
            pieces[at] = _ANSI_LETTERS.get(escape, "\\" + escape)
    return "".join(pieces)
