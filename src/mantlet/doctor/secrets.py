"""Finds where a config holds a secret in plain text. No value leaves this module."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from mantlet import dlp
from mantlet.clients import Client
from mantlet.config.mistakes import Key, dotted
from mantlet.doctor.findings import Finding
from mantlet.doctor.names import words_in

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
    r"\$\{\w+:-(?P<default>[^}]*)\}|\$\{[^}]*\}|\$[A-Z_][A-Z0-9_]*\b|%[A-Z_]{3,}%|\benv:\w+|op://.+"
)
_NO_SECRET = re.compile(
    r"(?i)true|false|none|null|allow|mask|block|tokenize"  # settings
    r"|<.*>|(?:\w+[ _-])?your[ _-].*|.*[ _-]here|x+|\*+"  # placeholders
    r"|(?:~|\.\.?|[a-z]:)[/\\].*|/[\w./ -]+/[\w. -]+|https?://.*|[\w.-]+\.(?:json|pem|key|txt)"
)
_SCHEME = re.compile(r"(?i)^\s*(?:bearer|basic|token)\b")
_NAMED_VALUES = tuple(
    re.compile(it)
    for it in (
        r"^([\w-]+): *(?!//)(.+)",  # a header
        r"(?:^|[\s?&;=])(?=([\w.-]{1,64})=([^\s&;#]+))",  # an option, a variable or a query
        r'"([\w-]{1,64})" *: *"([^"]+)"',  # JSON in a string
        r"\s(--[\w-]{1,64}) +(?!-)(\S+)",  # in a line of shell
    )
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_NO_VALUES = frozenset({"tools", "actions", "patterns", "attributes", "env_http_headers"})
"""Tables whose values are the names of other things."""
_LONGEST = 8192

_FROM_THE_ENVIRONMENT = "Set it as a variable, and write {} in its place."
_REMEDIES: dict[Client | None, str] = {
    **dict.fromkeys(
        (None, Client.CLAUDE_CODE, Client.GEMINI, Client.OTHER),
        _FROM_THE_ENVIRONMENT.format("${NAME}"),
    ),
    **dict.fromkeys(
        (Client.CURSOR, Client.VS_CODE, Client.WINDSURF),
        _FROM_THE_ENVIRONMENT.format("${env:NAME}"),
    ),
    Client.CODEX: 'Set it as a variable, and name that in env_vars = ["NAME"] or, for a URL, in '
    'bearer_token_env_var = "NAME".',
    Client.CLAUDE_DESKTOP: "This client expands no variables, so start the server from a script "
    "that reads the secret from your keychain.",
}


def check_secrets(written: object, client: Client | None) -> Iterator[Finding]:
    """`written` is a table as it stands in the file. Mantlet's own config has no `client`."""
    for key in _places(written, (), ""):
        yield Finding(
            "fix",
            "secret.plaintext",
            f"{dotted(key)} holds a secret in plain text.",
            f"{_REMEDIES[client]} If the file was ever shared or committed, replace the secret.",
        )


def holds_secret(written: object) -> bool:
    return any(True for _ in _places(written, (), ""))


def _places(value: object, key: Key, name: str) -> Iterator[Key]:
    if isinstance(value, dict):
        for word, inner in value.items():
            if word not in _NO_VALUES or not isinstance(inner, dict | list):
                yield from _places(inner, (*key, word), word)
    elif isinstance(value, list | tuple):
        for n, (before, item) in enumerate(zip(("", *value), value, strict=False)):
            is_value = re.fullmatch(r"-[\w-]+", str(before)) and not str(item).startswith("-")
            yield from _places(item, (*key, n), before if is_value else "")
    elif type(value) in (str, int) and _is_secret(name, str(value)[:_LONGEST]):
        yield key


def _is_secret(name: str, written: str) -> bool:
    text = _REFERENCE.sub(lambda it: it["default"] or "", written)
    pairs = [(name, text), *(("password", unquote(it)) for it in _URL_PASSWORD.findall(text))]
    pairs += [pair for pattern in _NAMED_VALUES for pair in pattern.findall(text)]
    if any(_is_telling(*pair) for pair in pairs):
        return True
    return any(not _NO_SECRET.fullmatch(text[it.start : it.end]) for it in dlp.find(text, "secret"))


def _is_telling(name: str, value: str) -> bool:
    words, value = words_in(name), _SCHEME.sub("", value).strip()
    if _NO_SECRET.fullmatch(value) or words.startswith(("no ", "ask ", "max ")):
        return False
    return any(ending.search(words) and looks.fullmatch(value) for ending, looks in _TELLING)
