"""HTML reduced to readable text, in linear time.

`html.parser` is not used: in Python versions that we support it takes quadratic time on
unfinished tags, and the page's author chooses the input.
"""

import html
import re

from mantlet.guards.url.guard import parse
from mantlet.model import Refused

_MAX_LINKS = 2000

# Whatever starts like markup matches, up to the end of the page if need be: nothing backtracks.
_MARKUP = re.compile(
    r"""<(?: !-- .*? (?:-->|\Z)
           | [!?] [^>]* >?
           | (/?) ([a-z][^\s/>]*) ((?: [^>=]+ | =\s*"[^"]*"? | =\s*'[^']*'? | = ){0,1000}) >? )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE | re.ASCII,
)
_ATTRIBUTE = re.compile(r"""([^\s=/]+)(?:\s*=\s*(?:"([^"]*)"?|'([^']*)'?|(\S*)))?""")
_OVERLONG_REFERENCE = re.compile(r"&#[0-9]{20,};?")  # `int` refuses thousands of digits
_BARE_AMPERSAND = re.compile(r"&(?!#|\w{1,32};)")  # in a link, "&copy=1" is a parameter
_SPACE = re.compile(r"[ \t\r\n\f]+")

_UNSEEN = {
    name: re.compile(rf"</{name}[\s/>]", re.IGNORECASE | re.ASCII)
    for name in ("script", "style", "template", "svg", "iframe")
}
_LINE_BREAKS = {
    **dict.fromkeys(("br", "div", "li", "tr", "dt", "dd", "option", "caption", "summary"), 1),
    **dict.fromkeys(("p", "pre", "blockquote", "ul", "ol", "dl", "table", "hr", "title"), 2),
    **dict.fromkeys(("article", "aside", "figure", "footer", "header", "nav", "section"), 2),
    **{f"h{level}": 2 for level in range(1, 7)},
}
_PREFIXES = {"li": "- ", "td": "| ", "th": "| "} | {f"h{n}": "#" * n + " " for n in range(1, 7)}


def readable(page: str, url: str) -> str:
    """Keep text, headings, lists, tables, links and preformatted blocks."""
    writer, position = _Writer(url), 0
    while markup := _MARKUP.search(page, position):
        writer.text(page[position : markup.start()])
        position = markup.end()
        closing, name, attributes = markup.groups("")
        name = name.lower()
        if name in _UNSEEN and not closing and not (name == "svg" and attributes.endswith("/")):
            end = _UNSEEN[name].search(page, position)
            position = end.start() if end else len(page)
        elif closing:
            writer.close(name)
        else:
            writer.open(name, attributes)
    writer.text(page[position:])
    return "".join(writer.parts)


class _Writer:
    """Separators and prefixes wait for text, so that empty elements leave nothing behind."""

    def __init__(self, url: str) -> None:
        self.parts: list[str] = []
        self._url = url
        self._breaks = 0
        self._space = False
        self._prefix = ""
        self._preformatted = False
        self._link: str | None = None
        self._link_has_text = False
        self._links = 0

    def open(self, name: str, attributes: str) -> None:
        self._breaks = max(self._breaks, _LINE_BREAKS.get(name, 0))
        self._prefix = _PREFIXES.get(name, self._prefix)
        if name == "pre":
            self._preformatted = True
        elif name in ("td", "th"):
            self._space = True
            if self.parts and not self._breaks:  # an empty cell still takes its column
                self.parts.append(" |")
                self._prefix = ""
        elif name == "img":
            self.text(_attribute(attributes, "alt"))
        elif name == "a":
            self.close("a")
            self._link = self._absolute(_attribute(attributes, "href"))

    def close(self, name: str) -> None:
        self._breaks = max(self._breaks, _LINE_BREAKS.get(name, 0))
        if name == "pre":
            self._preformatted = False
        elif name == "a":
            if self._link_has_text:
                self.parts.append(f"]({self._link})")
            self._link, self._link_has_text = None, False
        elif name in _PREFIXES and name not in ("td", "th"):
            self._prefix = ""

    def text(self, source: str) -> None:
        if not source:
            return
        spaced = _unescape(source if self._preformatted else _SPACE.sub(" ", source))
        words = spaced if self._preformatted else spaced.strip(" ")
        self._space |= spaced.startswith(" ") and not self._preformatted
        if not words:
            return
        gap = ("\n" * self._breaks or " " * self._space) if self.parts else ""
        bracket = "[" if self._link and not self._link_has_text else ""
        self.parts.append(gap + self._prefix + bracket + words)
        self._link_has_text = self._link is not None
        self._breaks, self._prefix = 0, ""
        self._space = spaced.endswith(" ") and not self._preformatted

    def _absolute(self, href: str) -> str | None:
        # Each link repeats the page's URL, so their number bounds how far the text can grow.
        if not href or href.startswith("#") or self._links >= _MAX_LINKS:
            return None
        self._links += 1
        try:
            url = parse(_unescape(_BARE_AMPERSAND.sub("&amp;", href)), self._url).href
        except Refused:
            return None
        return url if url.startswith(("http:", "https:", "mailto:")) else None


def _attribute(attributes: str, name: str) -> str:
    for match in _ATTRIBUTE.finditer(attributes):
        if match[1].lower() == name:
            return match[2] or match[3] or match[4] or ""
    return ""


def _unescape(text: str) -> str:
    return html.unescape(_OVERLONG_REFERENCE.sub("\ufffd", text))
