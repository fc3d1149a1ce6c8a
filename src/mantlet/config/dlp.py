"""The `[dlp]` table."""

import re
from typing import Literal

from msgspec.structs import replace

from mantlet.config.errors import ConfigError, Key, unknown
from mantlet.config.expansion import existing, expand
from mantlet.config.section import Seconds, Section

Action = Literal["tokenize", "mask", "block", "allow"]

DEFAULT_ACTIONS: dict[str, Action] = {
    **dict.fromkeys(("email", "phone", "card", "iban", "ssn", "secret"), "tokenize"),
    **dict.fromkeys(("ip", "name", "place"), "allow"),
}
_KIND = re.compile(r"[a-z][a-z0-9_]{0,31}")


class DlpSettings(Section, frozen=True, kw_only=True):
    """What counts as private data, and what happens to it."""

    actions: dict[str, Action] = {}
    """What happens to each kind of private data, such as `{ email = "mask" }`. By default `ip`,
    `name` and `place` are allowed, and every other kind is replaced by a token."""
    patterns: dict[str, str] = {}
    """An RE2 pattern for each kind of private data that you add or extend. The pattern's first
    group, or else its whole match, is the private value."""
    fields: dict[str, tuple[str, ...]] = {}
    """The JSON keys and table headings whose values are private, listed for each kind that you add
    or extend."""
    exceptions: tuple[str, ...] = ()
    """The values that are never treated as private. `*` stands for any text."""
    allow_test_data: bool = False
    """Whether to leave well-known test data alone: addresses at reserved domains such as
    `example.com`, reserved phone numbers, published test cards, and default passwords such as
    `postgres`. `init` turns it on."""
    restore: tuple[str, ...] = ()
    """The kinds of token that may go into any argument of a tool that is not labelled `outward`,
    such as one that writes a file, once a person approves the call. `init` lists the personal
    kinds."""
    ttl_seconds: Seconds = 3600
    """How many seconds a token lives after its value was last seen."""
    vault: Literal["state", "memory", "hashicorp"] = "state"
    """Where the values behind tokens are kept: encrypted in the `"state"`, in one process's
    `"memory"`, or in a `"hashicorp"` Vault."""
    key_file: str | None = None
    """The path of a file with the key that encrypts the `"state"` vault. Without one, the
    vault uses the state's key. A vault from the first release keeps its key in the database."""
    vault_url: str | None = None
    """The address of the `"hashicorp"` vault."""
    vault_token: str | None = None
    """The token for the `"hashicorp"` vault. Write `${VARIABLE}` to keep it out of the file."""
    vault_mount: str = "secret"
    """The name of the KV version 2 mount in the `"hashicorp"` vault."""

    @property
    def all_actions(self) -> dict[str, Action]:
        own: dict[str, Action] = dict.fromkeys((*self.patterns, *self.fields), "tokenize")
        return {**own, **DEFAULT_ACTIONS, **self.actions}


def resolve(dlp: DlpSettings, folder: str) -> DlpSettings:
    for table in ("patterns", "fields"):
        for kind in getattr(dlp, table):
            if not _KIND.fullmatch(kind) or kind == "text":
                raise ConfigError(("dlp", table, kind), "not a legal kind. Use a-z, 0-9 and _.")
    check_kinds(replace(dlp, actions={}), dlp.actions, ("dlp", "actions"))
    check_kinds(dlp, dlp.restore, ("dlp", "restore"))
    for kind, pattern in dlp.patterns.items():
        _check_pattern(pattern, ("dlp", "patterns", kind))
    for word in ("vault_url", "vault_token"):
        if (getattr(dlp, word) is None) == (dlp.vault == "hashicorp"):
            raise ConfigError(("dlp", word), 'goes with vault = "hashicorp", which needs it.')
    return replace(
        dlp,
        key_file=dlp.key_file and existing("file", dlp.key_file, folder, ("dlp", "key_file")),
        vault_url=dlp.vault_url and expand(dlp.vault_url, ("dlp", "vault_url")),
        vault_token=dlp.vault_token and expand(dlp.vault_token, ("dlp", "vault_token")),
    )


def check_kinds(dlp: DlpSettings, kinds: object, key: Key) -> None:
    for kind in kinds if isinstance(kinds, dict | tuple) else ():
        if kind not in dlp.all_actions:
            raise unknown(
                (*key, kind) if isinstance(kinds, dict) else key, "kind", kind, dlp.all_actions
            )


def _check_pattern(pattern: str, key: Key) -> None:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        if re2.compile(pattern, options).search("") is not None:
            raise ConfigError(key, "matches empty text. Make it require a character.")
    except re2.error:
        raise ConfigError(
            key, "not an RE2 pattern. It has no look-around or back-references."
        ) from None
