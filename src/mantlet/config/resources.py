"""A server's `resources` tables, and the URI templates (RFC 6570) that name them.

A template is read strictly enough that a URI has one reading or none.
"""

import re
from functools import cache
from urllib.parse import unquote

from mantlet.config.flow import ReadLabel
from mantlet.config.section import Section
from mantlet.guards.name import NameArgument
from mantlet.guards.record import RecordArgument

_NAME = r"[\w.-]+"
_VARIABLE = re.compile(rf"\{{([+/]?)({_NAME})(\*?)\}}")
_QUERY = re.compile(rf"\{{[?&]({_NAME}(?:,{_NAME})*)\}}|[?&]({_NAME})=\{{({_NAME})\}}")


class ResourceSettings(Section, frozen=True, kw_only=True):
    """The guards and labels of the resources that fit one URI template."""

    labels: tuple[ReadLabel, ...] = ()
    """What flow control should know about these resources: they hold `"untrusted"` content,
    `"private"` content or both."""
    args: dict[str, NameArgument | RecordArgument] = {}
    """Each entry guards the variable of the URI template that it names."""


class Template:
    """Raises `ValueError` for a template whose variables could not be told apart."""

    def __init__(self, text: str) -> None:
        if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", text):
            raise ValueError('a template starts with its scheme. Write it like "doc://{id}".')
        self.scheme = scheme_of(text)
        self._query: dict[str, str] = {}
        for listed, key, name in _QUERY.findall(text):
            self._query |= {key: name} if key else {word: word for word in listed.split(",")}
        pieces = _VARIABLE.split(_QUERY.sub("", text))
        literals, operators, self._path, stars = (pieces[n::4] for n in range(4))
        self.variables = [*self._path, *self._query.values()]
        if re.search(r"[{}?#]", "".join(literals)):
            raise ValueError(
                "only {x}, {+x}, {x*}, {/x}, {/x*}, {?x,y} and ?key={x} are understood."
            )
        is_long = [sign == "+" or bool(star) for sign, star in zip(operators, stars, strict=True)]
        between = [
            literal + "/" * (sign == "/")
            for literal, sign in zip(literals[1:-1], operators[1:], strict=True)
        ]
        if sum(is_long) > 1 or "" in between:
            raise ValueError(
                "its variables cannot be told apart. Put text between them, and let only one of "
                "them hold slashes."
            )
        # What parts two variables within a step may stand in neither.
        stops = re.escape("".join(literal[0] for literal in between if "/" not in literal))
        pattern = re.escape(literals[0])
        for sign, long, literal in zip(operators, is_long, literals[1:], strict=True):
            value = f"([^{stops}?]*)" if long else f"([^{stops}/]+)"
            pattern += (f"(?:/{value})?" if sign == "/" else value) + re.escape(literal)
        self._pattern = re.compile(pattern, re.IGNORECASE | re.ASCII)

    def values_in(self, uri: str) -> list[tuple[str, str]] | None:
        """Each variable that `uri` gives, with its decoded value. `None` if it does not fit."""
        path, mark, query = uri.partition("?")
        if "#" in uri or not (found := self._pattern.fullmatch(path)):
            return None
        pairs = [pair.partition("=")[::2] for pair in query.split("&")] if mark else []
        if any(key not in self._query for key, _ in pairs):
            return None
        values = list(zip(self._path, found.groups(""), strict=True))
        values += [(self._query[key], value) for key, value in pairs]
        return [(name, unquote(value)) for name, value in values]


parsed = cache(Template)


def scheme_of(uri: str) -> str:
    """As the most lenient parser would read it."""
    return re.sub(r"[^a-z0-9+.-]", "", unquote(uri).partition(":")[0].lower())
