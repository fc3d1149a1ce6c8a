"""What a secret looks like: by its own shape, or by the name that it is assigned to.

Patterns are RE2 and ASCII. They are compiled at every start, and RE2 unrolls counted repeats, so
most lengths are checked by `accept`. No provider's checksum is required: a mistyped key still
gives away most of a real one.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple


class SecretRule(NamedTuple):
    """The shape of one kind of secret."""

    name: str
    pattern: str
    """Group 1, or else the whole match, is the value."""
    accept: Callable[[str], bool] | None = None
    may_be_wording: bool = False
    """Locale files put labels and messages in the same place."""


# Whether a value is a secret, or only stands for one.

_NOT_A_VALUE = re.compile(
    r"""
      none|null|nil|undefined|true|false|yes|no|on|off|n/a|empty|unset|default|required|optional
    | str|string|bytes|int|integer|bool|boolean|number|any|unknown|object|text|hidden|todo
    | dict|list|(?:uint8)?array|buffer|callable
    | (?:my|the|a|new|old|user)?[-_ ]?(?:pass(?:word|wd|phrase)?|pwd|secret|token|(?:api.?)?key):?
    | \W+ | x+ | \[?(?:redacted|masked|filtered)\]?
    | (?:your|insert|replace|enter)[-_ ].* | .*[-_ ]here | .*(?:\.\.\.|\*\*\*|xxxxx|<redacted_).*
    | <.*> | \{.*\} | \[[a-z_ -]*\] | %\w+% | %(?:\(\w+\))?[sv] | \$\d
    | .*(?:\$\{|\{\{|\#\{|\{\w*\}).* | \$\(.* | (?-i:\$[A-Z_][A-Z0-9_]*|\$[a-z_][A-Za-z_:]*)
    | (?:https?|file)://[^@?]* | (?:~|\.\.?|/(?:run|etc|var|home|path|usr|opt|tmp))/.*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_PLACEHOLDER = 200
_WORDS = re.compile(r"[-_.:/@$]*[A-Za-z]++(?:[-_.:/]++[A-Za-z]++|)*+[-_.:/]*")
_NAME_OF_A_SECRET = re.compile(r"pass(?:word|wd|phrase)|secret|token|key|credential", re.IGNORECASE)
_ONLY_IN_CODE = re.compile(r"[(\[]|(?:Private|Secret|Signing)Key$")
_MEMBER = r"(?:\??\.|::|->)[A-Za-z_#][A-Za-z_]*+\d?+"
_EXPRESSION = re.compile(
    r"[-!*&(\[{]*+(?:[A-Za-z_$][\w$]*+(?:\??\.|::|->)|)*+"
    r"(?:[A-Za-z_$][\w$]*+(?:[(\[<](?:.*[)\]>])?!?[,;]?|[,;)]+:?|[(\[][\"'].*)|[(\[{|>][-+]?)"
    rf"|[A-Za-z_$][\w$]*+{_MEMBER}(?:{_MEMBER}|)*+\W*"
)


def is_secret_value(text: str) -> bool:
    """Whether the whole of `text`, found under a secret's name, is more than a placeholder."""
    text = text.strip()
    return len(text) > _LONGEST_PLACEHOLDER or not (len(text) < 3 or _NOT_A_VALUE.fullmatch(text))


def _is_password(value: str) -> bool:
    """Quoted text may also be a label, a message or the name of a setting."""
    if _NAME_OF_A_SECRET.search(value) and (" " in value or _WORDS.fullmatch(value)):
        return _is_plain_word(value) and is_secret_value(value)
    return len(value) >= 4 and value[0] not in " ,)" and is_secret_value(value)


def _is_plain_word(value: str) -> bool:
    return value.isalpha() and value.islower()


def _is_bare_password(value: str) -> bool:
    return _is_password(value) and not _EXPRESSION.fullmatch(value)


def _is_yaml_password(value: str) -> bool:
    """After a colon, `SecretStr` is a type and `swordfish` is a password."""
    return _is_bare_password(value) and (_is_plain_word(value) or not _is_identifier(value))


def _is_assigned_password(value: str) -> bool:
    """After an equals sign, any word may be a variable."""
    return _is_bare_password(value) and not _is_identifier(value)


def _is_identifier(value: str) -> bool:
    return bool(_WORDS.fullmatch(value)) and "-" not in value and not _is_random(value)


def _is_random(value: str) -> bool:
    """Letters with digits, or letters that change case more often than words do."""
    if any(map(str.isdigit, value)):
        return any(map(str.isalpha, value))
    return len(value) >= 16 and len(re.findall("[a-z][A-Z]", value)) * 6 > len(value)


def _is_key(value: str) -> bool:
    """Parsers have tokens and maps have keys, so these must also look generated."""
    if len(value) < 8 or _ONLY_IN_CODE.search(value) or _EXPRESSION.fullmatch(value):
        return False
    return _is_random(value) and is_secret_value(value)


def _key_of(shortest: int) -> Callable[[str], bool]:
    return lambda value: len(value) >= shortest and not _is_words(value) and _is_varied(value)


def _is_words(value: str) -> bool:
    """Such as `hf_hub_download_with_progress_and_retries`."""
    parts = re.split(r"[-_./]", value)
    return all(len(part) < 16 and (part.isalpha() or len(part) < 5) for part in parts)


def _is_varied(value: str) -> bool:
    """Manuals write a key as its prefix and a row of one letter."""
    return len(set(value[-16:])) > 3


# Shapes.

_URL_SAFE = "[A-Za-z0-9_-]"
_PLAIN = "[A-Za-z0-9]"
_BASE64 = "[A-Za-z0-9+/=]"

_PROVIDERS = {
    "AWS": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    "AWS Bedrock": f"ABSK{_BASE64}+",
    "Age": f"AGE-SECRET-KEY-1{_PLAIN}+",
    "Atlassian": "ATATT3[A-Za-z0-9_=-]+",
    "Databricks": "dapi[0-9a-f]+",
    "DigitalOcean": "do[opr]_v1_[0-9a-f]+",
    "Docker": f"dckr_[po]at_{_URL_SAFE}+",
    "Doppler": rf"dp\.(?:pt|st|sa|ct)\.(?:[a-z0-9_-]+\.)?{_PLAIN}+",
    "GitHub": rf"gh[pousr]_{_PLAIN}+|github_pat_\w+",
    "GitLab": rf"gl(?:pat|dt|rt|ptt|cbt|oas|ft|agent)-{_URL_SAFE}+(?:\.[0-9a-z]{{2}}\.[0-9a-z]+)?",
    "Google": rf"(?:AIza|GOCSPX-|1//0){_URL_SAFE}+|ya29\.(?:c\.)?{_URL_SAFE}+",
    "Grafana": rf"glsa_\w+|glc_{_BASE64}+",
    "Groq, Perplexity, Replicate, xAI": f"(?:gsk_|pplx-|r8_|xai-){_PLAIN}+",
    "Hugging Face": f"hf_{_PLAIN}+",
    "Linear, Notion, Postman": f"(?:lin_api_|ntn_|PMAK-[0-9a-f]+-){_PLAIN}+",
    "Mantlet": "mantlet_[0-9a-f]{12}_[0-9a-f]+",
    "npm": f"npm_{_PLAIN}+",
    "OpenAI, Anthropic": f"sk-{_URL_SAFE}+",
    "PyPI": f"pypi-AgE{_URL_SAFE}+",
    "RubyGems": "rubygems_[0-9a-f]+",
    "SendGrid": rf"SG\.{_URL_SAFE}+\.{_URL_SAFE}+",
    "Sentry": "sntry[su]_[A-Za-z0-9+/=_]+",
    "Shopify": "shp(?:at|ca|pa|ss)_[0-9a-fA-F]+",
    "Slack": rf"(?:xoxe\.)?(?:xox[abeprs]|xapp)-\d{_URL_SAFE}+",
    "Stripe": f"[sr]k_(?:live|test|prod)_{_PLAIN}+|whsec_{_BASE64}+",
    "Supabase": f"(?:sbp_|sb_secret_){_URL_SAFE}+",
    "Tailscale": f"tskey-{_URL_SAFE}+",
    "Twilio": r"SK[0-9a-f]{32}\b",
    "Vault": rf"hv[sbr]\.{_URL_SAFE}+",
}

_BREAK = r"(?:[ \t]*(?:\r?\n|\\+[rn]))+[ \t]*"
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_HEADER = rf"(?:{_BREAK}(?:Proc-Type|DEK-Info|Version|Comment): [^\r\n\\]*)*"
_KEY_LINE = r"(?:[A-Za-z0-9+/=]|\\/)+"
# Between the lines of a whole block may stand quotes, comment marks or a diff's signs.
_WHOLE_KEY = r"""(?:[A-Za-z0-9+/=\s\\"',#*>|]|\n-[A-Za-z0-9+/= ]|\\n-[A-Za-z0-9+/])*-?-----END"""
_PRIVATE_KEY = (
    rf"-----BEGIN{_KEY_LABEL}{_KEY_HEADER}"
    rf"(?:{_WHOLE_KEY}{_KEY_LABEL}|(?:{_BREAK}| )?{_KEY_LINE}(?:{_BREAK}{_KEY_LINE})*)"
)
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{20}")

# Names.

_PASSWORD = r"(?i:pass(?:word|wd|phrase)|[_.]pass|[_.]pwd|secret(?:[_-]?key(?:_base)?)?)"  # noqa: S105
_KEY_USES = "api|access|secret|private|account|app|auth|client|encryption|license|master|signing"
_TOKEN_USES = "access|api|auth|bearer|bot|id|private|refresh|secret|security|session|vault"  # noqa: S105
_KEY = (
    rf"(?:(?i:(?:{_KEY_USES}|subscription)[_-]?key(?:-data)?|(?:{_TOKEN_USES})[_-]?token"
    r"|git(?:hub|lab)[_-]?token|\btoken|\b_auth)|_TOKEN)"
)
_GETS = r"""["']?\]?[ \t]*(?::[ \t]*(?:str|string)[ \t]*=|:=|=>|[:=])[ \t]*b?"""
_DOUBLE_QUOTED = r'"((?:[^"\\\r\n]|\\.)+)"'
_SINGLE_QUOTED = r"'((?:[^'\\\r\n]|\\.)+)'"
_REST_OF_LINE = r"""([^\s"'`]\S*)[ \t]*(?:[ \t]#[^\n]*)?\r?(?m:$)"""
_PARAMETER = r"""([^\s"'`;&=][^\s"'`;&]*)"""

RULES: tuple[SecretRule, ...] = (
    SecretRule("private key", _PRIVATE_KEY, lambda block: bool(_KEY_MATERIAL.search(block))),
    SecretRule("provider's key", rf"\b(?:{'|'.join(_PROVIDERS.values())})", _key_of(20)),
    SecretRule("Azure client secret", r"[\w~.-]{3}\dQ~[\w~.-]+", _key_of(37)),
    SecretRule("Telegram bot token", rf"\d+:AA{_URL_SAFE}+", _key_of(42)),
    SecretRule("JWT", rf"\beyJ{_URL_SAFE}+\.{_URL_SAFE}*(?:\.{_URL_SAFE}+)+", _key_of(30)),
    SecretRule(
        "webhook",
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks)"
        r"/([\w/-]+)",
        _key_of(30),
    ),
    SecretRule(
        "authorization header",
        rf"""(?i:authorization(?:{_GETS}|["'], ?)["']?(?:bearer|basic|token)|\bbearer) +"""
        r"([\w.~+/-]*[\w~+/-]=*)",
        lambda value: _is_key(value) or (value.endswith("=") and len(value) % 4 == 0),
    ),
    SecretRule(
        "password in a URL",
        r"""://[^\s:/?#"'<>]*:([^\s/?#"'<>]+)@[\w\[/$-]""",
        is_secret_value,
    ),
    SecretRule("signed URL", r"[?&;](?:sig|X-(?:Amz|Goog)-Signature)=([\w%+/=-]+)", _key_of(30)),
    SecretRule(
        "password in double quotes",
        _PASSWORD + _GETS + _DOUBLE_QUOTED,
        _is_password,
        may_be_wording=True,
    ),
    SecretRule(
        "password in single quotes",
        _PASSWORD + _GETS + _SINGLE_QUOTED,
        _is_password,
        may_be_wording=True,
    ),
    SecretRule(
        "password in the environment",
        r"""(?:PASS(?:WORD|WD|PHRASE)|_PASS|_PWD|SECRET(?:_KEY)?)=([^\s"'`=][^\s"'`]*)""",
        _is_bare_password,
    ),
    SecretRule(
        "password in YAML",
        rf"{_PASSWORD}:[ \t]+{_REST_OF_LINE}",
        _is_yaml_password,
        may_be_wording=True,
    ),
    SecretRule(
        "password in an INI file",
        rf"{_PASSWORD}[ \t]+=[ \t]*{_REST_OF_LINE}",
        _is_assigned_password,
        may_be_wording=True,
    ),
    SecretRule(
        "password in a connection string",
        rf"(?i:(?:; ?|[?&]|--|\w=[\w.-]+ |\.\w+\.|(?m:^))(?:password|passwd)|; ?pwd)={_PARAMETER}",
        _is_bare_password,
        may_be_wording=True,
    ),
    SecretRule(
        "password as a parameter",
        f"{_PASSWORD}={_PARAMETER}",
        _is_assigned_password,
        may_be_wording=True,
    ),
    SecretRule("password in XML", rf"{_PASSWORD}>([^<\s]+)</", _is_password, may_be_wording=True),
    SecretRule("named key", rf"""{_KEY}{_GETS}["']?([^\s"'`;&,\\]+)""", _is_key),
)

# Fields.

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_FIELD = re.compile(
    r"(?:pass(?:word|wd|phrase)s?|\bsecret|clientsecret|\w pwd|\b(?:db|smtp|user|admin) pass"
    rf"|\b(?:{_KEY_USES}|subscription) ?keys?|\b(?:{_TOKEN_USES}) ?token|\btoken|^authorization"
    r"|secret key base)(?: (?:hash|digest|value|plain|confirmation))?$"
)
_NOT_A_SECRET_FIELD = re.compile(
    r"^(?:is|has|use|show|needs?|requires?|max|min|num)\b"
    r"|\b(?:page|pagination|paging|next|prev|previous|continuation|continue|cursor|sync|delta"
    r"|resume|progress|idempotency|request|cancel|cancellation|start|end|stop|first|last"
    r"|bos|eos|pad|unk|sep|cls|mask|per) token$"
)


@lru_cache(maxsize=4096)
def _names_a_secret(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_SECRET_FIELD.search(words)) and not _NOT_A_SECRET_FIELD.search(words)


def is_secret_field(name: str) -> bool:
    """Whether a JSON key or a column of this name holds a secret. Its last words decide."""
    return _names_a_secret(name[-80:])
