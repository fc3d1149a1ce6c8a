"""Split text into tokens as SQLite and MySQL do, and refuse it where that is in doubt.

sqlglot's own tokenizer never sees the text. It knows comments, quotes and white space that the
databases do not, and whatever it took for a comment or a string would escape every later check.
"""

import re

from sqlglot.dialects.mysql import MySQL
from sqlglot.dialects.sqlite import SQLite
from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from mantlet.guards.sql.quoting import LETTER, PART, escaped, quoted, scanner
from mantlet.guards.sql.rules import refusal
from mantlet.guards.sql.sqlite_mysql.words import MYSQL_VARIABLES, WORDS, Dialect

MAX_TOKENS = 50_000
MAX_PARENTHESES = 25
"""sqlglot spends about 25 Python frames on each level, out of the usual 1,000."""

_NUMBER = r"0x[0-9a-fA-F]++|(?:[0-9]++(?>\.[0-9]*+|)|\.[0-9]++)(?>[eE][-+]?[0-9]++|)"
_BLOCK = r"(?:[^*/]|\*(?!/)|/(?!\*)|)*+\*/"
_LINE = r"[^\r\n\x85\u2028\u2029]*+(?=\r?\n|\Z)"
_OPERATORS = r"->>|->|<<|>>|<=|>=|<>|!=|\|\||-(?!-)|/(?!\*)|[(),;.+*%&|~<>=]"


# Each pattern matches only what the database reads in one way under every setting.
_SQLITE = {
    "word": rf"(?![xX]')[{LETTER}]{PART}*+",
    "operator": rf"(?!\.[0-9])(?:==|{_OPERATORS})",
    "number": rf"(?:{_NUMBER})(?!{PART}|\.)|[xX]'[0-9a-fA-F]*+'(?!')",
    "string": quoted("'"),
    "name": "|".join([quoted('"'), quoted("`"), r"\[[^\]]*+\](?!\])"]),
    "comment": rf"--{_LINE}|/\*{_BLOCK}",
    "parameter": rf"\?[0-9]*+(?!{PART})|[:@$]{PART}++(?![(:])",
}
_MYSQL = {
    "word": rf"(?![xXbBnN]')(?:[{LETTER}]|(?!0[xXbB])[0-9]++(?![eE])[{LETTER}]){PART}*+",
    "operator": rf"(?!\.[0-9])(?:<=>|&&|{_OPERATORS}|[!^])",
    "number": rf"(?:0b[01]++|{_NUMBER})(?!{PART}|\.)|[xXbB]'[0-9a-fA-F]*+'(?!')",
    "string": "[nN]?" + quoted("'"),
    "name": "|".join([quoted('"'), quoted("`")]),
    "comment": rf"(?:#|--(?=[ \t\r\n]|\Z)){_LINE}|/\*(?![!+]|[mM]!){_BLOCK}",
    "parameter": rf"\?(?!{PART})",
    "variable": rf"@@(?i:session\.|global\.)?{PART}++(?!\.)",
}
_WITH_ESCAPES = re.compile("[nN]?" + escaped("'") + "|" + escaped('"'), re.DOTALL)
_SCANNERS = {"sqlite": scanner(_SQLITE), "mysql": scanner(_MYSQL)}
_MYSQL_WITH_ESCAPES = scanner(
    _MYSQL | {"string": "[nN]?" + escaped("'"), "name": escaped('"') + "|" + quoted("`")}
)
_UNSENDABLE = re.compile(r"[\x00\ud800-\udfff]")

# Why nothing matched: the first row whose pattern fits the text at that point.
_TROUBLE = [
    (re.compile(pattern), rule, what)
    for pattern, rule, what in [
        (r"/\*([!+]|[mM]!)", "sql.ambiguous", "an executable comment or a hint"),
        (r"/\*", "sql.ambiguous", "a nested or unterminated comment"),
        (r"--[^ \t]", "sql.ambiguous", "`--` without a space after it"),
        (r"--|#", "sql.ambiguous", "a comment that may not end with its line"),
        (r"[{}]", "sql.ambiguous", "a brace"),
        (r"[\[\]]", "sql.ambiguous", "a square bracket that does not quote a name"),
        (r"[xXbB]'", "sql.ambiguous", "a malformed binary literal"),
        (r"[nN]?['\"`]", "sql.syntax", "a quote is not closed"),
        (r"[0-9.]", "sql.ambiguous", "a number that runs into a name"),
        (r"[:@$]\w+[(:]|[$?]", "sql.ambiguous", "a parameter that runs into other text"),
        (r"@|:=", "sql.construct", "a variable"),
        (r"[\x00-\x1f\x7f]", "sql.ambiguous", "a control character"),
        (r"", "sql.syntax", "a character that is not SQL"),
    ]
]

# What an operator computes, and how tightly it binds, has no bearing on what a statement touches.
# So every binary operator that is not listed is shown to sqlglot as a division.
_PUNCTUATION = {
    "(": T.L_PAREN,
    ")": T.R_PAREN,
    ",": T.COMMA,
    ";": T.SEMICOLON,
    ".": T.DOT,
    "*": T.STAR,
    "+": T.PLUS,
    "-": T.DASH,
    "~": T.DASH,
    "!": T.DASH,
    "=": T.EQ,
}
_KEYWORDS: dict[Dialect, dict[str, T]] = {
    "sqlite": {word: SQLite.Tokenizer.KEYWORDS[word] for word in WORDS["sqlite"].keywords},
    "mysql": {word: MySQL.Tokenizer.KEYWORDS[word] for word in WORDS["mysql"].keywords}
    | {"BINARY": T.DASH},
}


def statements(text: str, dialect: Dialect, assume_escapes: bool = False) -> list[list[Token]]:
    """Return each statement's tokens. Bare ASCII words come in upper case, names unquoted.

    `assume_escapes` reads MySQL's backslashes as its default `sql_mode` does, and in no other way.
    """
    if _UNSENDABLE.search(text):
        raise refusal("sql.ambiguous", "a NUL or a character that is not valid Unicode")
    keywords = _KEYWORDS[dialect]
    found: list[list[Token]] = [[]]
    depth = 0
    pattern = _MYSQL_WITH_ESCAPES if assume_escapes and dialect == "mysql" else _SCANNERS[dialect]
    for count, match in enumerate(pattern.finditer(text)):
        if count > MAX_TOKENS:
            raise refusal("sql.too_large", f"more than {MAX_TOKENS} tokens")
        kind = match.lastgroup or "other"
        start, end = match.span(kind)
        written = text[start:end]
        if kind == "word" and written.isascii():
            written = written.upper()
            token_type = keywords.get(written, T.VAR)
        elif kind == "operator":
            token_type = _PUNCTUATION.get(written, T.SLASH)
            depth += (written == "(") - (written == ")")
            if depth > MAX_PARENTHESES:
                raise refusal("sql.too_deep", f"more than {MAX_PARENTHESES} levels of parentheses")
            if depth < 0 or (depth and written == ";"):
                break
            if written == ";":
                found.append([])
                continue
        elif kind in ("comment", "end"):
            continue
        elif kind == "other":
            raise next(refusal(rule, what) for at, rule, what in _TROUBLE if at.match(text, start))
        else:
            token_type, written = _value(kind, written, dialect)
        found[-1].append(Token(token_type, written, start=start, end=end - 1))
    if depth:
        raise refusal("sql.syntax", "the parentheses do not match")
    return [tokens for tokens in found if tokens]


def _value(kind: str, written: str, dialect: Dialect) -> tuple[T, str]:
    """Numbers, parameters and variables are all shown to sqlglot as zero."""
    if kind == "word":
        # To the databases, a no-break space is a letter. To a reader it separates two words.
        if not ("_" + written.replace("$", "")).isidentifier():
            raise refusal("sql.ambiguous", "Unicode white space or a symbol outside quotes")
        # As a quoted name it is never compared with a keyword, which upper-casing could turn it to.
        return T.IDENTIFIER, written
    if kind == "variable" and written[2:].rpartition(".")[2].lower() not in MYSQL_VARIABLES:
        raise refusal("sql.construct", written)
    if kind not in ("string", "name"):
        return T.NUMBER, "0"
    mark = written[-1]
    escapes = dialect == "mysql" and mark != "`" and "\\" in written
    if escapes and not _WITH_ESCAPES.fullmatch(written):
        raise refusal("sql.ambiguous", "a backslash before a quote")
    # Double quotes make a name or a string, by the catalog in SQLite and by ANSI_QUOTES in MySQL.
    # A string touches nothing, so reading them as a name covers both.
    inner = written[written.index("[" if mark == "]" else mark) + 1 : -1].replace(mark * 2, mark)
    return (T.STRING if kind == "string" else T.IDENTIFIER), inner
