"""Hold the tree against the tokens: sqlglot is lenient, and a name that it drops must not pass."""

from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from mantlet.guards.sql.rules import refusal
from mantlet.guards.sql.sqlite_mysql.functions import MYSQL_NEEDS_NO_SPACE
from mantlet.guards.sql.sqlite_mysql.parse import word
from mantlet.guards.sql.sqlite_mysql.words import WORDS, Dialect, words

_BEFORE_A_TABLE = words("FROM INTO JOIN STRAIGHT_JOIN TABLE UPDATE")
_BEFORE_A_VALUE = {
    *(T.L_PAREN, T.COMMA, T.EQ, T.PLUS, T.DASH, T.STAR, T.SLASH, T.AND, T.OR, T.NOT, T.IS, T.LIKE),
    *(T.SELECT, T.DISTINCT, T.ALL, T.WHERE, T.HAVING, T.ON, T.SET, T.RETURNING, T.BETWEEN),
    *(T.GROUP_BY, T.ORDER_BY, T.PARTITION_BY, T.CASE, T.WHEN, T.THEN, T.ELSE),
}
_PHRASES = words("""
    NOT:LIKE NOT:GLOB NOT:REGEXP NOT:MATCH NOT:INDEXED NOT:MATERIALIZED (:WITH
    ON:CONFLICT ON:DUPLICATE OR:IGNORE OR:REPLACE
""")
"""Keywords that sqlglot takes for syntax only where they cannot be a column."""


class Names:
    """The words of one statement. The walk ticks off each one that it finds in the tree."""

    def __init__(self, tokens: list[Token], text: str, dialect: Dialect) -> None:
        self._tokens = tokens
        self._text = text
        self._words = WORDS[dialect]
        self._at = {token.start: index for index, token in enumerate(tokens)}
        self._seen: set[int] = set()
        self.with_clauses = 0
        self.replaces = any(t.token_type is T.INSERT and t.text == "REPLACE" for t in tokens)

    def as_written(self, node: Any) -> str:
        """The name of a table or a column, unquoted and in its own case."""
        if not isinstance(node, exp.Identifier) or (index := self._tick(node)) is None:
            raise refusal("sql.syntax", "a name is missing")
        token = self._tokens[index]
        if token.token_type is T.STRING:
            raise refusal("sql.ambiguous", "a name in single quotes")
        self._require_name(index)
        written = self._text[token.start : token.end + 1]
        return token.text if written[0] in '"`[' else written

    def label(self, node: exp.Expr) -> None:
        """Tick off a word that names no data, such as an alias, a window or a type."""
        if not isinstance(node, exp.Identifier | exp.Var):
            raise refusal("sql.syntax", "a name is missing")
        index = self._tick(node)
        if index is not None and isinstance(node, exp.Identifier):
            self._require_name(index)

    def is_bare(self, node: Any, text: str) -> bool:
        return isinstance(node, exp.Identifier) and not node.quoted and node.name == text

    def function(self, node: exp.Expr) -> tuple[str, str]:
        """The schema, if any, and the name that stand before a call's parenthesis."""
        index = self._tick(node)
        if index is None or word(self._tokens, index + 1) != "(":
            raise refusal("sql.syntax", "a function's name is missing")
        qualified = word(self._tokens, index - 1) == "."
        return self._tokens[index - 2].text if qualified else "", self._tokens[index].text

    def require_built_in(self, node: exp.Expr) -> None:
        """Refuse the spellings that make MySQL look for a stored function of the same name."""
        index = self._at[node.meta["start"]]
        name, parenthesis = self._tokens[index : index + 2]
        if name.token_type is T.IDENTIFIER:
            raise refusal("sql.ambiguous", "a function's name in quotes")
        if name.end + 1 != parenthesis.start and name.text.lower() in MYSQL_NEEDS_NO_SPACE:
            raise refusal("sql.ambiguous", f"a space between {name.text} and its parenthesis")

    def finish(self) -> set[str]:
        """Refuse if a name is not in the tree. Return the keywords that could also be columns."""
        doubtful, with_clauses = set(), 0
        for index, token in enumerate(self._tokens):
            text, kind = token.text, token.token_type
            if index in self._seen or kind in (T.STRING, T.NUMBER):
                continue
            if kind is T.WITH:
                with_clauses += self._opens_ctes(index)
            if kind is not T.IDENTIFIER:
                is_word = kind is T.VAR or text.isalpha()
                if not is_word or text in self._words.reserved:
                    continue
            before = word(self._tokens, index - 1)
            if kind is T.IDENTIFIER or text not in self._words.soft or before in _BEFORE_A_TABLE:
                raise refusal("sql.construct", text)
            in_value = index and self._tokens[index - 1].token_type in _BEFORE_A_VALUE
            if in_value and f"{before}:{text}" not in _PHRASES:
                doubtful.add(text)
        # sqlglot merges one WITH into the next, which changes what their names refer to.
        if with_clauses != self.with_clauses:
            raise refusal("sql.ambiguous", "one WITH directly inside another")
        return doubtful

    def _opens_ctes(self, index: int) -> bool:
        ahead = word(self._tokens, index + 1), word(self._tokens, index + 2)
        is_rollup = ahead[0] == "ROLLUP" and ahead[1] not in ("AS", "(")
        return not is_rollup and ahead != ("QUERY", "EXPANSION")

    def _tick(self, node: exp.Expr) -> int | None:
        index = self._at.get(node.meta.get("start", -1))
        if index is not None:
            self._seen.add(index)
        return index

    def _require_name(self, index: int) -> None:
        token = self._tokens[index]
        if token.token_type in (T.IDENTIFIER, T.STRING):
            return
        is_word = token.token_type is T.VAR or token.text.isalpha()
        if not is_word or token.text in self._words.reserved:
            raise refusal("sql.syntax", f"near {token.text} (quote it if it is a name)")
