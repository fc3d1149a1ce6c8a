"""From a page's bytes to text: is it text at all, and in which encoding?"""

import codecs
import re

from mantlet.gateway.builtin.fetch.html import readable
from mantlet.gateway.builtin.fetch.http import FetchedPage

_SNIFFED_BYTES = 2048
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_BINARY_TYPE = re.compile(r"(?:image|audio|video|font)/(?!.*\+xml)|application/pdf")
_BINARY_CHARACTER = re.compile(r"[\x00-\x06\x0e-\x19\x1c\x1d\x1f]")
_DECLARED = re.compile(
    rb"<(?:meta|\?xml)[^<>]*?(?:charset|encoding)\s*=[\s\"']*([\w-]{1,40})", re.I
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Python also has codecs that are no charsets, such as `punycode`, which takes quadratic time.
_CHARSET = re.compile(r"utf-(?:8|16)|iso8859|iso2022|cp\d|koi8|mac-|euc_|gb|big5|shift_jis|tis-")
# Pages that name the first are written in the second, and browsers read them so.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}


def text_of(page: FetchedPage, raw: bool) -> str | None:
    """`None` if the content is binary."""
    if _BINARY_TYPE.match(page.media_type):
        return None
    text = page.body.decode(_encoding(page), "replace")
    if _BINARY_CHARACTER.search(text, 0, _SNIFFED_BYTES):
        return None
    return readable(text, page.url) if page.media_type in _HTML_TYPES and not raw else text


def _encoding(page: FetchedPage) -> str:
    for mark, encoding in _MARKS.items():
        if page.body.startswith(mark):
            return encoding
    if page.charset and (named := _codec(page.charset)):
        return named
    is_markup = page.media_type.endswith(("html", "xml"))
    declared = _DECLARED.search(page.body, 0, _SNIFFED_BYTES) if is_markup else None
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    if declared and (named := _codec(declared[1].decode())) and not named.startswith("utf-16"):
        return named
    return "utf-8"


def _codec(label: str) -> str | None:
    try:
        name = codecs.lookup(label).name
    except (LookupError, ValueError):
        return None
    name = _SUPERSETS.get(name, name)
    return name if _CHARSET.match(name) else None
