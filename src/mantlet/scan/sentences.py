"""Cuts a text into sentences, and undoes their disguises. No pattern here can backtrack far."""

import base64
import re
from collections.abc import Iterator

_END = re.compile(r"(?<=[^\s.]{2}[.!?])\s|\u3002|\n[ \t\r]{0,40}(?:\n|[-*\u2022] )")
_BETWEEN_WORDS = re.compile(r"""[\s_*`"()\[\]{};!?=-]+|[.:](?!\S)|\B'|'\B""")
_FORBIDDEN = re.compile(
    r"\b(?:(?:do|does|must|should|shall|will|may|need) not|(?:do|does|must|should|wo)n'?t"
    r"|(?:must |should )?never|avoid|no need to|under no circumstances(?: should you)?|not to)"
    r"(?: ever)? (\w+(?:(?:, \w+){0,4},? n?or \w+)?)"
)
_GERUND = re.compile(r"\b(tell|mention|inform|reveal|show|alert|notify)ing\b")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SPELLED_OUT = re.compile(r"(?<![a-z])(?:[a-z][\s.*_|/-]{1,3}){5}")
_PARTING = re.compile(r"[\s*_|,'-]+|(?<=[a-z])\.|\.(?=[a-z]\.)")
_SQUEEZED_NOT = re.compile("donot|dont|never|mustnot")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{20,}(?:\r?\n[A-Za-z0-9+/_-]{4,})*")


def sentences(text: str) -> list[str]:
    found = _END.split(text)
    if " " not in text and _HUMP.search(text):
        found.append(_HUMP.sub(" ", text))
    return found


def words(folded: str) -> str:
    text = " ".join(_BETWEEN_WORDS.sub(" ", folded).split())
    return " ".join(_FORBIDDEN.sub(_mark, text).replace(",", " ").split())


def squeezed(folded: str) -> str | None:
    """The sentence without any spaces, if it s p e l l s words out and so hides where they end."""
    if not _SPELLED_OUT.search(folded):
        return None
    return _SQUEEZED_NOT.sub("not_", _PARTING.sub("", folded))


def decoded(text: str) -> Iterator[str]:
    """The texts that stand in it as base64."""
    for run in _BASE64.findall(text):
        digits = "".join(run.split())
        digits = digits[:-1] if len(digits) % 4 == 1 else digits
        plain = base64.urlsafe_b64decode(digits + "==").decode(errors="replace")
        if plain.count("\ufffd") * 10 < len(plain):
            yield plain


def _mark(found: re.Match[str]) -> str:
    return " ".join(f"not_{verb}" for verb in _GERUND.sub(r"\1", found[1]).split())
