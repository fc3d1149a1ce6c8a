"""Finds where a config holds a secret in plain text. No value leaves this module."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from mantlet import dlp
from mantlet.config.errors import Key
from mantlet.known_clients import CLIENTS
from mantlet.system.text import words_in

_WORDLIKE = re.compile(r"(?s).{4,}")
_KEYLIKE = re.compile(r"(?s)(?=.*\d).{8,}|.{20,}")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{16,}")
# How a name ends -> what its value must look like to count.
_TELLING = (
    (re.compile(r"(?:password|passwd|passphrase|\bpass|\bpwd|secret)$"), _WORDLIKE),
    (re.compile(r"(?:token|\bpat|(?:api|access|secret|private|license) ?key)$"), _KEYLIKE),
    (re.compile(r"\b(?:auth|authorization|bearer|cookie|credentials?)$"), _KEYLIKE),
    (re.compile(r"(?<!public )\b(?:key|sig|signature)$"), _RANDOM),
)
_REFERENCE = re.compile(
    r"\$\{\w+:-(?P<default>[^}]*)\}|\$\{[^}]*\}|\{(?:env|file):[^}]*\}"
    r"|\$[A-Z_][A-Z0-9_]*\b|%[A-Z_]{3,}%|\benv:\w+|op://.+"
)
_NO_SECRET = re.compile(
    r"(?i)true|false|none|null|allow|mask|block|tokenize"  # settings
    r"|<.*>|(?:\w+[ _-])?your[ _-].*|.*[ _-]here|x+|\*+"  # placeholders
    r"|(?:~|\.\.?|[a-z]:)[/\\].*|/[\w./ -]+/[\w. -]+|https?://.*|[\w.-]+\.(?:json|pem|key|txt)"
)
_SCHEME = re.compile(r"(?i)^\s*(?:bearer|basic|token)\b")
_NAMED_VALUES = tuple(
    re.compile(pattern)
    for pattern in (
        r"^([\w-]+): *(?!//)(.+)",  # a header
        r"(?:^|[\s?&;=])(?=([\w.-]{1,64})=([^\s&;#]+))",  # an option, a variable or a query
        r'"([\w-]{1,64})" *: *"([^"]+)"',  # JSON in a string
        r"\s(--[\w-]{1,64}) +(?!-)(\S+)",  # in a line of shell
    )
)
_URL_PASSWORD = re.compile(r"(?:://|^(?=\S+@(?:tcp|unix)\())[^/\s:@]*:([^/\s]+)@")
"""Or in a connection string of Go's, as in `user:password@tcp(host)/database`."""
_NO_VALUES = {"tools", "actions", "patterns", "attributes"} | {
    row.variable_keys.headers for row in CLIENTS if row.variable_keys
}
"""Tables whose values are the names of other things."""
_LONGEST = 8192


def places(value: object, key: Key = (), name: str = "") -> Iterator[Key]:
    if isinstance(value, dict):
        for word, inner in value.items():
            if word not in _NO_VALUES or not isinstance(inner, dict | list):
                yield from places(inner, (*key, word), word)
    elif isinstance(value, list | tuple):
        for n, (before, item) in enumerate(zip(("", *value), value, strict=False)):
            is_value = re.fullmatch(r"-[\w-]+", str(before)) and not str(item).startswith("-")
            yield from places(item, (*key, n), before if is_value else "")
    elif type(value) in (str, int) and is_secret(name, str(value)[:_LONGEST]):
        yield key


def is_secret(name: str, written: str) -> bool:
    text = _REFERENCE.sub(lambda reference: reference["default"] or "", written)
    pairs = [(name, text), *(("password", unquote(word)) for word in _URL_PASSWORD.findall(text))]
    pairs += [pair for pattern in _NAMED_VALUES for pair in pattern.findall(text)]
    if any(_is_telling(*pair) for pair in pairs):
        return True
    return any(
        not _NO_SECRET.fullmatch(text[span.start : span.end]) for span in dlp.find(text, "secret")
    )


def _is_telling(name: str, value: str) -> bool:
    words, value = " ".join(words_in(name)), _SCHEME.sub("", value).strip()
    if _NO_SECRET.fullmatch(value) or words.startswith(("no ", "ask ", "max ")):
        return False
    return any(ending.search(words) and looks.fullmatch(value) for ending, looks in _TELLING)
