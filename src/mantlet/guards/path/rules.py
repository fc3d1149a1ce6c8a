"""The path guard's rules, as tables. Nothing here touches the disk."""

import os
import re
import stat
import unicodedata
from collections.abc import Callable
from fnmatch import translate
from functools import cache
from itertools import pairwise
from urllib.parse import unquote

from mantlet.guards.path.resolve import ResolvedPath
from mantlet.model import Refused

MAX_PATH_BYTES = 4095
MAX_PATHS = 1000

# No message depends on what exists outside the roots. Only in a list is the path repeated.
MESSAGES = {
    "path.invalid": (
        f"a path must be non-empty text without NUL, of at most {MAX_PATH_BYTES} bytes and 255 "
        f"for each name. Send one such path, or a list of up to {MAX_PATHS}."
    ),
    "path.outside_root": (
        "the path leads outside the allowed folders. Use a path inside {roots}; a relative path "
        "starts at {anchor}."
    ),
    "path.root_missing": (
        "the allowed folder that holds this path is missing, perhaps on an unplugged drive. Ask "
        "the user to bring it back, or use a full path in another allowed folder."
    ),
    "path.unresolvable": (
        "the path does not lead to one definite file: its links form a loop, a folder is closed, "
        "or several names match. Use a name exactly as a listing shows it."
    ),
    "path.ambiguous": (
        "a server could take this path to mean another file. Send a plain path with / between "
        "its names: no URL, drive letter, variable, escape, control character or trailing space."
    ),
    "path.protected": (
        "the path is one of Mantlet's own files, or a folder that must stay in place because it "
        "holds one. Other files, also those beside it, are available."
    ),
    "path.credential": (
        "the path names a file or folder that holds credentials. Templates such as .env.example, "
        "public keys and certificates are available; ask the user for anything else."
    ),
    "path.git_internals": (
        "a Git repository's internals can be read but not changed. Edit files in the working "
        "tree instead."
    ),
    "path.special_file": (
        "the path is a device, pipe, socket or kernel interface. Use a regular file or a folder."
    ),
    "path.not_a_file": "the path is a folder. List it, or name a file inside it.",
    "path.too_large": "the file is larger than the limit of {limit} bytes. Use a smaller file.",
    "path.hard_link": "the file has other names, which a write would change too. Use a new file.",
    "path.changed": "the path changed while it was being opened. Try again.",
}
LIFTABLE = frozenset({"path.ambiguous", "path.credential", "path.git_internals"})


def refusal(rule: str, detail: str = "", **facts: object) -> Refused:
    return Refused(rule, MESSAGES[rule].format(**facts), ascii(detail) if detail else "")


def _any_of(*globs: str) -> Callable[[str], object]:
    """It is compiled on first use, since every start imports this module."""
    compiled = cache(lambda: re.compile("|".join(map(translate, globs))))
    return lambda name: compiled().match(name)


# All names below are compared after `fold`.
_CREDENTIAL_FILE = _any_of(
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".dev.vars"),
    *(".netrc", "_netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".my.cnf"),
    *(".htpasswd", ".vault-token", ".s3cfg", ".boto", ".dockercfg", ".credentials.json"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_*_sk", "ssh_host_*_key", "master.key"),
    *("*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.tfstate", "*.tfstate.backup"),
)
_PUBLIC_FILE = _any_of(
    *("*.pub", "*.example", "*.sample", "*.template", "*.tmpl", "*.dist", "*.schema"),
    *("example.env", "sample.env", "template.env", "*.example.env", "*.sample.env"),
    *(".env.example.*", ".env.sample.*", ".env[-_]example", ".env[-_]sample", ".env.d.ts"),
)
_PROJECT_SETTINGS = _any_of(".env", ".env.*", ".env-*", ".env_*", "*.env", ".dev.vars", ".npmrc")
"""Those that are made in the course of setting a project up."""
_TOOL_SETTINGS = _any_of(".npmrc", ".pypirc", ".my.cnf", ".s3cfg", ".boto")
"""Those that often have only options, and perhaps the name of a variable with a token."""
_LOGIN = re.compile(
    rb"(?im)(?:_auth\w{0,9}|pass\w{0,9}|pwd|token|key|secret)[ \t\"'\]\[]{0,99}[=:]"
    rb"(?![ \t\"']{0,9}\$\{\w{1,99}\}[ \t\r\"']{0,9}$)|://[^\s/]{1,999}@|\0"
)
_CREDENTIAL_FOLDERS = frozenset({".ssh", ".gnupg", ".aws", ".kube", ".password-store"})
CREDENTIALS_IN = {
    ".azure": ("msal_token_cache.json", "service_principal_entries.json"),
    ".cargo": ("credentials", "credentials.toml"),
    ".config": ("gcloud", "gh"),
    ".docker": ("config.json",),
    ".gem": ("credentials",),
    "etc": ("shadow", "shadow-", "gshadow", "gshadow-"),
}
"""Names that are credentials only in a folder of the given name."""
_IN_FOLDER = frozenset((folder, name) for folder, own in CREDENTIALS_IN.items() for name in own)

may_hold_key = _any_of(
    *("*.pem", "*.pem[.~]*", "*key", "*.key[.~]*", "*.p8", "*.pk8", "*.der", "*.asc", "*.crt"),
    *("*.priv", "id_*", "*_rsa", "*_dsa", "*_ecdsa", "*_ed25519"),
)
"""Names that public and private material share, so that the content decides."""
KEY_SEARCH_BYTES = 1024 * 1024  # a key may follow a long chain of certificates
_PEM_KEY = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY")
# A sequence that opens with version 0 or 1. A certificate opens with another sequence.
_DER_KEY = re.compile(rb"\x30(?:[\x00-\x7f]|\x81.|\x82..)\x02\x01[\x00\x01]", re.DOTALL)

GIT_NAMES = frozenset({".git", "git~1"})  # the second is its short name on NTFS and FAT

KERNEL_FOLDER = re.compile(r"/(?:proc|sys|dev(?!/shm(?:/|\Z)))(?:/|\Z)")

_NOT_PLAIN = [
    r"^[A-Za-z][A-Za-z0-9+.-]+://|^(?i:file):",
    r"^~[\w.-]+/",
    r"^\$[A-Z_][A-Z0-9_]*(?:/|\Z)|^\$[{(]|^%\w+%",
    r"[\x00-\x1f\x7f]",
    *([] if os.name == "nt" else [r"\\|^[A-Za-z]:(?:/|\Z)"]),
]
NOT_PLAIN = re.compile("|".join(_NOT_PLAIN))
"""Spellings that were hardly meant as file names, unless there is a file of just that name."""

_VARIABLE = re.compile(r"\$(?:\w+|\{[^{}$]*\})", re.ASCII)
REREADINGS: tuple[Callable[[str], str], ...] = (
    lambda text: text.rstrip().rstrip("\ufeff\"'"),
    lambda text: text.replace("\\", "/"),
    lambda text: _VARIABLE.sub("", text),
    lambda text: unicodedata.normalize("NFKC", text),
    unquote,
)
"""What servers do to a path before they open it. Each outcome must be acceptable too."""


def fold(name: str) -> str:
    """Reduce a name so that all spellings which some file system takes as one compare equal.

    That covers case, Unicode forms, the invisible characters that HFS+ skips, and the streams and
    trailing dots that Windows drops. Only rules that refuse compare this way.
    """
    if not name.isascii():
        visible = "".join(char for char in name if unicodedata.category(char) != "Cf")
        name = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).upper())
    return name.lower().partition(":")[0].rstrip(". ")


def folded(path: str) -> tuple[str, ...]:
    if path.isascii() and ":" not in path:  # as most are, and then this is all that `fold` does
        return tuple([name.rstrip(". ") for name in path.lower().split(os.sep) if name])
    return tuple([fold(name) for name in path.split(os.sep) if name])


def names_credential(names: tuple[str, ...], *, is_folder: bool) -> bool:
    # File patterns pass over folders: a virtual environment is often called `.env`.
    if names and not is_folder:
        if _PUBLIC_FILE(names[-1]):
            return False
        if _CREDENTIAL_FILE(names[-1]):
            return True
    return not (_CREDENTIAL_FOLDERS.isdisjoint(names) and _IN_FOLDER.isdisjoint(pairwise(names)))


def may_be_created(target: ResolvedPath) -> bool:
    """Whether it is a file such as `.env.local` that is not there yet, and so has no secret."""
    return target.info is None and _is_only(_PROJECT_SETTINGS, target)


def may_hold_login(target: ResolvedPath) -> bool:
    """Whether it is a file such as `.npmrc`, which is a credential only if it `has_login`."""
    is_file = target.info is not None and stat.S_ISREG(target.info.st_mode)
    return is_file and _is_only(_TOOL_SETTINGS, target)


def _is_only(kind: Callable[[str], object], target: ResolvedPath) -> bool:
    """Whether it has a name of this kind, and no other name or folder of a credential."""
    paths = (target.path, *target.aliases)
    if not any(kind(fold(os.path.basename(path))) for path in paths):
        return False
    return not any(
        names_credential(names, is_folder=bool(names and kind(names[-1])))
        for names in map(folded, paths)
    )


def has_login(content: bytes) -> bool:
    """What is too long to be read whole, or is not plain text, may have one."""
    return (
        len(content) >= KEY_SEARCH_BYTES or bool(_LOGIN.search(content)) or is_private_key(content)
    )


def is_private_key(content: bytes) -> bool:
    return bool(_DER_KEY.match(content) or _PEM_KEY.search(content))
