"""Tells the wording of an interface from a password, under a key such as `password`.

A label or a message is made of words alone. So is a passphrase, which is told from them by having
neither the words that forms use nor the build of a sentence.
"""

import re
import unicodedata

from mantlet.dlp import fields, vocabulary

_LONGEST = 1000
_SHORT_WORD = 3
_LONGEST_IN_LOWER_CASE = 13
_FILLED_IN = re.compile(
    r"[$%#]?\{+[^{}]*\}+|%(?:\d\$|\(\w+\))?[-.\d]*l?[a-z]\b|%\d|</?\w+[^<>]*>|&\w+;|(?<!\S):\w+"
    r"|(?<!\S)&(?=\w)|\([_&]\w\)"
    r"|(?a:\b(?:2FA|MD5|SHA-?\d+|OAuth2|UTF-?8|[Bb]ase64|[A-Z]+v\d)\b)"
)
_MADE_UP = re.compile(
    r"[A-Za-z\xc0-\u052f]\d|\d[A-Za-z]{2}|[A-Za-z][!@#$%^*+=~|\\]+[A-Za-z\d]|\A\S*\d\W*\Z"
)
_WORD = re.compile(r"[^\s\d!-/:-@\[-`{-~¡¿«»\u2018-\u2026]+")
_ENDS_A_SENTENCE = tuple(".?!:…")
_KEY_OF_WORDING = re.compile(
    r"\b(?:reset|forgot|change|update|show|hide|toggle|(?:re)?enter|invalid|wrong|incorrect|weak"
    r"|missing|empty|label|(?:sub)?title|hint|placeholder|prompt|help|error|message|msg|validation"
    r"|button|btn|form)(?:s|d|ten)?(?:\b|pass|pwd)"
)
_KEY_OF_A_SETTING = re.compile(
    r"(?<![a-z])(?:db|pg)|database|datasource|sql|postgres|redis|smtp|wifi|store|ssl|root|admin"
    r"|master|gpg|ssh|wallet|backup|jwt|phrase"
)
_KEY_BEFORE = re.compile(rb"([\w.-]+)[\"'\]]* *(?:=>|:=|[:=>])[ \t]*([\"']?)\Z")
_COMMENT = re.compile(rb"\s(?:[#;]|//)")
_REST_OF_LINE = re.compile(rb"[^\r\n\"]{0,%d}" % _LONGEST)


def is_wording(value: str, key: str) -> bool:
    """Whether `value` is a label or a message, in any language."""
    if len(value) > _LONGEST:
        return False
    text = _FILLED_IN.sub(" ", value).strip() if " " in value or not value.isascii() else value
    if text.count("_") == 1:  # it marks a menu's shortcut
        text = text.replace("_", "")
    if _MADE_UP.search(text) or not (words := _WORD.findall(text.lower())):
        return False
    if any(unicodedata.category(letter) == "Lo" for letter in text):
        return True  # a script without capitals, which a password field hardly ever takes
    if " " in value.strip():
        return _names_wording(key) or _is_message(text, words, key.lower())
    return _is_label(text, words, key)


def stands_in_wording(data: bytes, start: int, end: int) -> bool:
    """The same for a value that a rule found after a key. It may be a message's first word."""
    ahead = data[max(0, start - 100) : start]
    if data.startswith(b"@", end) or not (key := _KEY_BEFORE.search(ahead)):
        return False
    name = key[1].decode()
    if is_wording(data[start:end].decode(errors="replace"), name):
        return True
    opens_line = ahead[: key.start()].rstrip(b" \t")[-1:] in (b"", b"\n")
    if key[2] or not opens_line or name.isupper() or not (rest := _REST_OF_LINE.match(data, start)):
        return False
    return not _COMMENT.search(rest[0]) and is_wording(rest[0].decode(errors="replace"), name)


def _names_wording(key: str) -> bool:
    """By whole words, since `exchange_password` has nothing to do with a change."""
    return bool(_KEY_OF_WORDING.search(fields.words_of(key)))


def _is_label(text: str, words: list[str], key: str) -> bool:
    """For one word, which may be a compound."""
    letters = text.rstrip(":?.…").replace("-", "")
    if not letters.isalpha():
        return False
    if all(map(vocabulary.is_of_forms, words)):  # but not `PasswordIsTaco` or `passwordsarefun`
        is_short = len(letters) <= _LONGEST_IN_LOWER_CASE
        return (
            is_short
            if letters.islower()
            else text.istitle() or letters[1:].islower() or letters.isupper()
        )
    if not text[0].isupper():
        return False
    if text.endswith(":") or (len(words) > 1 and vocabulary.names_a_secret(words[-1])):
        return True
    return letters[1:].islower() and (_names_wording(key) or not text.isascii())


def _is_message(text: str, words: list[str], key: str) -> bool:
    known = sum(map(vocabulary.is_of_forms, words))
    short = sum(len(word) <= _SHORT_WORD and not vocabulary.is_of_forms(word) for word in words)
    is_personal = not vocabulary.OF_PASSPHRASES.isdisjoint(words)
    is_capitalised = not text[0].islower()
    if is_capitalised and any(map(vocabulary.names_a_secret, words)):
        return True
    if is_personal:
        return 2 * known > len(words)
    if any(map(vocabulary.means_password, words)) or (known and 2 * (known + short) >= len(words)):
        return True
    if _KEY_OF_A_SETTING.search(key):
        return False
    is_sentence = is_capitalised and not text.istitle() and not text.isupper()
    if known:
        return is_sentence or text.endswith(_ENDS_A_SENTENCE) or not text.isascii()
    if not text.isascii():
        return is_capitalised or bool(short)
    return is_sentence and (text.endswith(_ENDS_A_SENTENCE) or min(map(len, words)) <= 2)
