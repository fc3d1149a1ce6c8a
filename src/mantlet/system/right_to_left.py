"""Keeps Hebrew, Arabic and the like readable, without letting them move the text around them.

Each phrase in such a script is isolated: it is drawn from right to left, in the place where it is
stored. A phrase ends at a Latin letter, a quote, a slash, a bracket or a second space, so the parts
of a path, the members of an array and the columns of a listing all keep their order.
"""

import re

_LETTER = (
    "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
    "[\u0300-\u036f\u200c]?"
)
# What a sentence has between two words. A dot with no space after it is a file's or a host's.
_BETWEEN = r"(?:[0-9]|[%'-]|&#39;|[,.:;!?](?=[ 0-9])| (?! )){0,24}"
_PHRASE = f"{_LETTER}(?:{_BETWEEN}{_LETTER})*"
_FULL_STOP = r"""(?:[.!?](?=[ "<]|&#34;|$))?"""
_IN_TEXT = re.compile(_PHRASE + _FULL_STOP)

# A marked word belongs to its sentence. Tags, and the elements that can hold none, are passed over.
_WORD = f"(?:{_LETTER}|<(?:ins|del)>{_PHRASE}[,.:;!?]?</(?:ins|del)>)"
_IN_HTML = re.compile(
    f"(?P<phrase>{_WORD}(?:{_BETWEEN}{_WORD})*{_FULL_STOP})"
    r"|<(?P<name>title|option|textarea)\b.*?</(?P=name)>|<[^>]*>",
    re.DOTALL,
)


def isolated(text: str) -> str:
    """For a terminal. `text` has been made `printable`, so it has no isolates of its own."""
    return _IN_TEXT.sub("\u2067\\g<0>\u2069", text)


def isolated_html(page: str) -> str:
    """For a browser. Every value in `page` has been escaped, so each `<` starts a tag of ours."""
    if not _IN_TEXT.search(page):
        return page
    return _IN_HTML.sub(
        lambda found: f'<bdi dir="rtl">{found[0]}</bdi>' if found["phrase"] else found[0], page
    )
