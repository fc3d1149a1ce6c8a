"""Reduces text to what it looks like: lower case, plain Latin letters, nothing invisible."""
# ruff: noqa: RUF001

import re
import unicodedata
from functools import lru_cache

# What NFKD leaves alone: Cyrillic, Greek, Armenian, Cherokee, Lisu and phonetic letters.
_LOOK_ALIKES = {
    "a": "аαɑᎪꓮ",
    "b": "вьβƅᏴꓐ",
    "c": "сϲϹᏟꓚ",
    "d": "ԁᎠꓓ",
    "e": "еєεҽᎬꓰ",
    "f": "ϝꓝ",
    "g": "ɡԍցᏀꓖ",
    "h": "һнΗհᎻꓧ",
    "i": "іıιɩӀꓲ",
    "j": "јϳȷᎫꓙ",
    "k": "кκᏦꓗ",
    "l": "ӏǀᏞꓡ",
    "m": "мΜᎷꓟ",
    "n": "пηոΝꓠ",
    "o": "оοσօꓳ",
    "p": "рρᏢꓑ",
    "q": "ԛզ",
    "r": "гᎡꓣ",
    "s": "ѕꜱᏚꓢ",
    "t": "тτᎢꓔ",
    "u": "υսμꓴ",
    "v": "νѵᏙꓦ",
    "w": "ԝѡωᎳꓪ",
    "x": "хχ×ꓫ",
    "y": "уүγΥꓬ",
    "z": "ζᏃꓜ",
    "-": "‐‑‒–—―−⁃˗",
    "'": "‘’ʼ",
    '"': "“”",
}
_PLAIN = {other: plain for plain, others in _LOOK_ALIKES.items() for other in others}
_LATIN = re.compile(r"LATIN (?:\w+ )*?(?:LETTER|CAPITAL) ([A-Z])(?: WITH .*)?")
_BLANK = re.compile(
    "[\u0300-\u036f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0000-\U000e0fff]"
)
_IN_NAMES = str.maketrans("i1|0- ", "lllo__")


def fold(text: str) -> str:
    return text.lower() if text.isascii() and text.isprintable() else "".join(map(_plain, text))


def skeleton(name: str) -> str:
    """Equal for names that a reader could take for each other. For comparing, not for showing."""
    return fold(name).translate(_IN_NAMES).replace("rn", "m").replace("vv", "w")


@lru_cache(maxsize=8192)
def _plain(char: str) -> str:
    if char.isspace():
        return " "
    return _PLAIN.get(char) or "".join(map(_part, unicodedata.normalize("NFKD", char)))


def _part(char: str) -> str:
    if unicodedata.category(char) in ("Cc", "Cf", "Cs") or _BLANK.match(char):
        return ""
    if latin := _LATIN.fullmatch(unicodedata.name(char, "")):
        return latin[1].lower()
    lower = char.casefold()
    return _PLAIN.get(char) or _PLAIN.get(lower, lower)
