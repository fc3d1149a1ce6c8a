"""Parse one statement's tokens with sqlglot, narrowed so that it is bounded and rewrites nothing.

Every function stays a call under the name that was written, and every name keeps its position.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.mysql import MySQL
from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import ParseError
from sqlglot.parser import Parser
from sqlglot.parsers.mysql import MySQLParser
from sqlglot.parsers.sqlite import SQLiteParser
from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from mantlet.guards.sql.rules import refusal
from mantlet.guards.sql.sqlite_mysql.words import MYSQL_UNITS, WORDS, Dialect, words
from mantlet.model import Refused

_REWINDS_PER_TOKEN = 8
_JOIN_WORDS = {T.NATURAL, T.LEFT, T.RIGHT, T.FULL, T.INNER, T.OUTER, T.CROSS}
_ARGUMENT_WORDS = words(", BOTH FOR FROM LEADING SEPARATOR TRAILING")
_PAIRS = {
    ("GROUP", "BY"): T.GROUP_BY,
    ("ORDER", "BY"): T.ORDER_BY,
    ("PARTITION", "BY"): T.PARTITION_BY,
    ("MEMBER", "OF"): T.SLASH,
    ("SOUNDS", "LIKE"): T.SLASH,
}


def word(tokens: list[Token], index: int) -> str:
    """The keyword, bare word or punctuation at `index`, and nothing for anything quoted."""
    if not 0 <= index < len(tokens) or tokens[index].token_type in (T.STRING, T.IDENTIFIER):
        return ""
    return tokens[index].text


def simplified(tokens: list[Token], dialect: Dialect) -> list[Token]:
    """Settle what takes a look at a token's neighbours, and drop what cannot touch data."""
    table = WORDS[dialect]
    texts = [word(tokens, index) for index in range(-1, len(tokens) + 2)]
    result: list[Token] = []
    skip = 0
    for index, token in enumerate(tokens):
        before, this, after = texts[index : index + 3]
        if skip:
            skip -= 1
            continue
        if "." in (before, after) and (before, this) != (".", "*"):
            if token.token_type is T.STRING:
                raise refusal("sql.ambiguous", "a name in single quotes")
            is_name = token.token_type in (T.IDENTIFIER, T.VAR) or this[-1].isalpha()
            if not is_name or (before != "." and this in table.reserved):
                raise refusal("sql.syntax", "a dot must stand between two names")
            token.token_type = T.IDENTIFIER
        elif (this, after) in _PAIRS:
            token.token_type, token.text, skip = _PAIRS[this, after], f"{this} {after}", 1
        elif this == "COLLATE" or (this, after) == ("INDEXED", "BY"):
            skip = 1 if this == "COLLATE" else 2
            if texts[index + skip + 1] in ("(", ")"):
                raise refusal("sql.syntax", f"{this} needs a name")
            continue
        elif this in table.constants and after != "(":
            token.token_type, token.text = T.NUMBER, "0"
        elif this in table.literal_prefixes and _is_string(tokens, index + 1):
            continue
        elif this == "REPLACE" and (not index or (before, after) == (")", "INTO")):
            token.token_type = T.INSERT
        result.append(token)
    return result


def _is_string(tokens: list[Token], index: int) -> bool:
    return index < len(tokens) and tokens[index].token_type is T.STRING


class _Narrowed(Parser):
    rewinds_left = 0

    def _retreat(self, index: int) -> None:
        # All backtracking passes here, so parsing takes linear time. sqlglot catches only its own
        # errors, and cannot mistake this one for a cue to try another reading.
        self.rewinds_left -= max(self._index - index, 0)
        if self.rewinds_left < 0:
            raise refusal("sql.too_deep", "nesting that takes too long to parse")
        super()._retreat(index)

    def _warn_unsupported(self) -> None:
        raise refusal("sql.statement", self._tokens[0].text)

    def _parse_types(self, *args: Any, **kwargs: Any) -> None:
        """Types occur only in casts, which `_call` reads. Elsewhere `date` is a name."""

    def _parse_constraint(self) -> None:
        """There is no DDL, so in a list of columns `period` is a name."""

    def _parse_join(self, *args: Any, **kwargs: Any) -> exp.Join | None:
        """Read joins as a flat list. sqlglot tries every nesting, and drops a table that fails."""
        start, natural = self._index, False
        if not self._match(T.COMMA):
            while self._match_set(_JOIN_WORDS):
                natural |= self._prev.token_type is T.NATURAL
            if not self._match_set((T.JOIN, T.STRAIGHT_JOIN)):
                self._retreat(start)
                return None
        table = self._parse_table(alias_tokens=kwargs.get("alias_tokens"))
        join = exp.Join(this=table, method="NATURAL" if natural else None)
        while not self._at_upsert():
            if self._match(T.ON):
                join.append("expressions", self._parse_disjunction())
            elif self._next.token_type is T.L_PAREN and self._match(T.USING):
                for column in self._parse_wrapped_csv(self._parse_column):
                    join.append("using", column)
            else:
                break
        return self.expression(join)

    def _at_upsert(self) -> bool:
        ahead = " ".join(word(self._tokens, self._index + offset) for offset in range(3))
        return ahead in ("ON DUPLICATE KEY", "ON CONFLICT (", "ON CONFLICT DO")

    def _parse_interval(self, *args: Any, **kwargs: Any) -> Any:
        if not self._match(T.INTERVAL):
            return None
        amount = self._parse_disjunction()
        unit = self._label() if self._match_texts(MYSQL_UNITS) else None
        return exp.Tuple(expressions=[amount, unit])  # exp.Interval would lose the position.

    def _call(self) -> exp.Expr:
        """Read the arguments of a function that separates them with words, such as CAST."""
        name = self._tokens[self._index - 2]
        parts: list[exp.Expr | None] = []
        if name.text == "EXTRACT" and self._match_texts(MYSQL_UNITS):
            parts.append(self._label())
        if name.text == "POSITION":
            parts.append(self._parse_bitwise())
            self._match(T.IN)
        while self._curr.token_type is not T.R_PAREN:
            if self._match_set((T.ALIAS, T.USING)) or (
                name.text == "CONVERT" and self._match(T.COMMA)
            ):
                parts += self._type_name()
            elif not self._match_texts(_ARGUMENT_WORDS):
                parts.append(self._parse_lambda())
                if parts[-1] is None:
                    self.raise_error("Expected an argument")
        return self.expression(exp.Anonymous(this=name.text, expressions=parts), name)

    def _type_name(self) -> list[exp.Var]:
        labels = []
        while self._curr.token_type is not T.R_PAREN:
            if self._match(T.L_PAREN):
                self._parse_csv(self._parse_number)
                self._match_r_paren()
            elif self._match_set((T.VAR, T.SET)) or self._match_text_seq("BINARY"):
                labels.append(self._label())
            else:
                self.raise_error("Expected a type")
        return labels

    def _label(self) -> exp.Var:
        """The last word, as one that names no data: a type, a unit or a character set."""
        return self.expression(exp.Var(this=self._prev.text), self._prev)


_Table = dict[Any, Callable[..., Any]]
_CASE: _Table = {"CASE": Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}


class _SQLite(_Narrowed, SQLiteParser):
    FUNCTIONS: ClassVar[_Table] = {}
    FUNCTION_PARSERS: ClassVar[_Table] = {"CAST": _Narrowed._call}
    NO_PAREN_FUNCTION_PARSERS: ClassVar[_Table] = _CASE


class _MySQL(_Narrowed, MySQLParser):
    FUNCTIONS: ClassVar[_Table] = {}
    FUNCTION_PARSERS: ClassVar[_Table] = {
        "MATCH": Parser.FUNCTION_PARSERS["MATCH"],
        **dict.fromkeys(
            words("CAST CHAR CONVERT EXTRACT GROUP_CONCAT MID POSITION SUBSTR SUBSTRING TRIM"),
            _Narrowed._call,
        ),
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[_Table] = _CASE


_PARSERS = {"sqlite": (_SQLite, SQLite()), "mysql": (_MySQL, MySQL())}


def parse(tokens: list[Token], text: str, dialect: Dialect) -> exp.Expr:
    parser_class, grammar = _PARSERS[dialect]
    parser = parser_class(dialect=grammar)
    parser.rewinds_left = 1000 + _REWINDS_PER_TOKEN * len(tokens)
    try:
        (tree,) = parser.parse(tokens, text)
    except Refused:
        raise
    except Exception as error:  # Malformed input also trips sqlglot's own assumptions.
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            raise refusal("sql.too_deep", "more nesting than the parser can follow") from None
        near = (
            error.errors[0]["highlight"] if isinstance(error, ParseError) and error.errors else ""
        )
        raise refusal("sql.syntax", f"near {near}" if near else "it is incomplete") from None
    if tree is None:
        raise refusal("sql.syntax", "it is incomplete")
    return tree
